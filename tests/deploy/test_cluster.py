"""The overlays, applied to a real API server."""

import pytest

from tests.deploy.cluster import Cluster
from tests.deploy.tools import DEPLOY, OVERLAYS, render_overlay
from tests.support.processes import wait_for


@pytest.fixture(scope="module", params=OVERLAYS)
def overlay(request):
    return request.param


@pytest.fixture(scope="module")
def cluster(overlay, tmp_path_factory):
    cluster = Cluster(tmp_path_factory.mktemp("cluster"))
    try:
        cluster.start()
        cluster.kubectl("create", "namespace", "authz")
        labels = (f"pod-security.kubernetes.io/{mode}=restricted" for mode in ("enforce", "warn"))
        cluster.kubectl("label", "namespace", "authz", *labels)
        wait_for(lambda: cluster.objects("serviceaccounts"), "the controllers run")
        apply(cluster, overlay)
        yield cluster
    finally:
        cluster.stop()


def apply(cluster, overlay):
    return cluster.kubectl("apply", "--warnings-as-errors", "-k", DEPLOY / "k8s/overlays" / overlay)


def pod_named(cluster, name):
    return wait_for(lambda: cluster.objects("pods").get(name), f"the pod {name}")


def claims_of(pod):
    volumes = pod["spec"]["volumes"]
    return [
        v["persistentVolumeClaim"]["claimName"] for v in volumes if "persistentVolumeClaim" in v
    ]


def test_every_pod_is_admitted_under_the_restricted_profile(cluster, overlay):
    wanted = sum(
        item["spec"].get("replicas", 1)
        for (kind, _), item in render_overlay(overlay).items()
        if kind in ("Deployment", "StatefulSet")
    )
    # None of them ever turns ready here, so this also shows that no node waits for another.
    wait_for(lambda: len(cluster.objects("pods")) == wanted, f"{wanted} pods")


def test_the_namespace_refuses_an_unrestricted_pod(cluster):
    result = cluster.attempt("run", "plain", "--image=none", "--namespace=authz")
    assert result.returncode != 0
    assert "violates PodSecurity" in result.stderr


def test_applying_again_rolls_no_pod(cluster, overlay):
    def generations():
        workloads = cluster.objects("statefulsets,deployments")
        return {name: item["metadata"]["generation"] for name, item in workloads.items()}

    before = generations()
    apply(cluster, overlay)
    assert generations() == before


@pytest.mark.parametrize(
    ("name", "volume"), [("authz-node-1", "snapshot"), ("authz-control-0", "journal")]
)
def test_a_deleted_pods_replacement_gets_the_same_claim(cluster, name, volume):
    claim = f"{volume}-{name}"
    old = pod_named(cluster, name)
    claim_uid = cluster.objects("persistentvolumeclaims")[claim]["metadata"]["uid"]

    cluster.kubectl("delete", "pod", name, "--namespace=authz")

    new = pod_named(cluster, name)
    assert new["metadata"]["uid"] != old["metadata"]["uid"]
    assert claim in claims_of(old)
    assert claim in claims_of(new)
    assert cluster.objects("persistentvolumeclaims")[claim]["metadata"]["uid"] == claim_uid
