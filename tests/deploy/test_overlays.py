"""Each overlay's containers, run together from the image."""

import re
import socket
import ssl
import subprocess
from contextlib import ExitStack, closing
from functools import partial

import httpx
import pytest

from authz.demo.envoy import healthy_nodes
from authz.demo.upstream import EchoUpstream
from tests.deploy.image import uid_of
from tests.deploy.pods import Namespace
from tests.deploy.tools import OVERLAYS, alert_rules, dashboard_expressions, run, tool
from tests.support.postgres import Postgres, url_of
from tests.support.processes import wait_for


class Deployment:
    def __init__(self, image, overlay, directory, stack):
        self.namespace = namespace = Namespace(image, overlay, directory)
        self.is_production = overlay == "production"
        if self.is_production:
            primary = stack.enter_context(Postgres())
            stack.enter_context(Postgres(primary, "standby"))
            primary.wait_for_standbys(1)
            primary.configure("synchronous_standby_names", "ANY 1 (standby)")
            namespace.secrets["authz-database"] = {"url": url_of(primary)}
            stack.callback(EchoUpstream(address=("127.0.0.1", namespace.upstream_port)).close)
        stack.enter_context(closing(namespace))
        if not self.is_production:
            namespace.start("Deployment", "upstream")
        self.control = namespace.start("StatefulSet", "authz-control")
        self.node = namespace.start("StatefulSet", "authz-node")
        self.envoy = namespace.start("Deployment", "authz-envoy")
        self.canary = namespace.start("Deployment", "authz-canary")
        self.http = {port: stack.enter_context(self._client(port)) for port in namespace.ports}
        self.wait_for_envoy()

    def _client(self, port):
        scheme = "https" if port == 8700 and self.is_production else "http"
        trust = ssl.create_default_context()
        trust.check_hostname = False  # the pods check the name, which resolves only for them
        self.namespace.authority.configure_trust(trust)
        url = f"{scheme}://127.0.0.1:{self.namespace.ports[port]}"
        return httpx.Client(base_url=url, verify=trust, trust_env=False, timeout=60)

    def wait_for_envoy(self, count=1):
        self.envoy.wait_until(lambda: healthy_nodes(self.http[9901]) == count, f"{count} nodes")

    def post(self, path, body=None):
        headers = {"authorization": f"Bearer {self.namespace.secrets['authz']['admin-token']}"}
        answer = self.http[8700].post(path, json=body, params={"wait": True}, headers=headers)
        return answer.raise_for_status().json()

    def mint(self):
        return self.post("/v1/keys", {"project_id": "shop", "tenant_id": "acme"})

    def revoke(self, key):
        return self.post(f"/v1/keys/{key['id']}/revoke")

    def status_for(self, key):
        return self.http[8080].get("/whoami", headers={"x-api-key": key["key"]}).status_code

    def scrape(self):
        return [self.http[port].get("/metrics").text for port in (9002, 8700, 9003)]


@pytest.fixture(scope="module", params=OVERLAYS)
def deployment(request, image, tmp_path_factory):
    with ExitStack() as stack:
        yield Deployment(image, request.param, tmp_path_factory.mktemp(request.param), stack)


def test_a_key_works_through_envoy_until_it_is_revoked(deployment):
    key = deployment.mint()
    assert deployment.status_for(key) == 200
    receipt = deployment.revoke(key)
    assert [node["node_id"] for node in receipt["acked"]] == ["authz-node-0"]
    assert receipt["durability"] == ("quorum" if deployment.is_production else "local")
    assert deployment.status_for(key) == 401


def test_the_canary_measures_the_node(deployment):
    [first, *_] = deployment.canary.wait_until(lambda: deployment.canary.events("round"), "a round")
    assert (first["nodes"], first["refused"]) == (1, 1)


def test_only_production_has_tls_between_envoy_and_the_nodes(deployment):
    stats = deployment.http[9902].get("/stats/prometheus").text
    handshakes = re.search(r'^envoy_cluster_ssl_handshake{\S*"authz"} [1-9]', stats, re.MULTILINE)
    assert bool(handshakes) == deployment.is_production


def test_no_pod_runs_as_root_or_logs_a_token(deployment):
    secrets = deployment.namespace.secrets["authz"]
    for process in deployment.namespace.processes:
        assert not process.running or uid_of(process) == 10001
        assert not any(secrets[name] in process.log for name in secrets if "token" in name)


def test_promtool_passes_every_live_metrics_page(deployment):
    for page in deployment.scrape():
        assert "authz_" in page
        run(tool("promtool"), "check", "metrics", input=page)


def test_every_metric_and_label_value_in_the_alerts_and_the_dashboard_exists(deployment):
    deployment.revoke(deployment.mint())
    samples = [line for page in deployment.scrape() for line in page.splitlines()]
    expressions = [rule["expr"] for rule in alert_rules().values()] + dashboard_expressions()
    selectors = re.findall(r"\b((?:authz|process)_\w+)({[^}]*})?", "\n".join(expressions))
    assert len(selectors) > len(expressions)
    for name, matchers in selectors:
        # Prometheus adds `job` itself.
        wanted = [it for it in re.findall(r'\w+="[^"]*"', matchers) if not it.startswith("job=")]
        series = (line for line in samples if re.match(rf"{name}[ {{]", line))
        assert any(all(it in line for it in wanted) for line in series), name + matchers


@pytest.mark.parametrize("deployment", ["production"], indirect=True)
def test_renewed_certificates_are_used_without_a_restart(deployment):
    namespace = deployment.namespace
    envoy_had = envoy_serials(deployment)
    for name in ("authz-control", "authz-node", "authz-client"):
        namespace.issue(name)

    namespace.update_mounted_files()

    wait_for(lambda: envoy_serials(deployment) - envoy_had, "Envoy's new certificate")
    for port, name in ((8700, "authz-control-tls"), (9001, "authz-node-tls")):
        renewed = namespace.secrets[name]["tls.crt"]
        wait_for(partial(presents, deployment, port, renewed), f"the new {name}")
    assert deployment.status_for(deployment.mint()) == 200


def envoy_serials(deployment):
    contexts = deployment.http[9901].get("/certs").json()["certificates"]
    return {cert["serial_number"] for it in contexts for cert in it.get("cert_chain", [])}


def presents(deployment, port, certificate):
    context = ssl.create_default_context()
    context.check_hostname = False
    context.set_alpn_protocols(["h2", "http/1.1"])
    deployment.namespace.authority.configure_trust(context)
    deployment.namespace.authority.issue_cert("test").configure_cert(context)
    address = "127.0.0.1", deployment.namespace.ports[port]
    with context.wrap_socket(socket.create_connection(address, 30)) as connection:
        return connection.getpeercert(binary_form=True) == ssl.PEM_cert_to_DER_cert(certificate)


def test_a_replaced_node_pod_starts_warm_during_an_outage(deployment):
    namespace, kept, revoked = deployment.namespace, deployment.mint(), deployment.mint()
    assert deployment.revoke(revoked)["confirmed"]
    deployment.control.kill()
    deployment.node.kill()
    deployment.wait_for_envoy(0)

    deployment.node = namespace.start("StatefulSet", "authz-node")

    deployment.wait_for_envoy()
    status = deployment.http[9002].get("/status").json()
    assert (status["source"], status["complete"], status["failed_saves"]) == ("disk", True, 0)
    assert (deployment.status_for(kept), deployment.status_for(revoked)) == (200, 401)

    # The control plane's pod comes back too, on volumes that fsGroup has been through again.
    deployment.control = namespace.start("StatefulSet", "authz-control")
    assert deployment.revoke(kept)["confirmed"]
    assert deployment.status_for(kept) == 401


def test_envoys_pre_stop_hook_turns_it_unready_while_it_still_serves(deployment):
    namespace, key = deployment.namespace, deployment.mint()
    [container] = namespace.objects["Deployment", "authz-envoy"]["spec"]["template"]["spec"][
        "containers"
    ]
    command = list(map(namespace.localise, container["lifecycle"]["preStop"]["exec"]["command"]))
    with subprocess.Popen(command) as hook:
        try:
            wait_for(lambda: deployment.http[9902].get("/ready").status_code == 503, "unready")
            answer = deployment.http[8080].get("/whoami", headers={"x-api-key": key["key"]})
            assert (answer.status_code, answer.headers["connection"]) == (200, "close")
        finally:
            hook.kill()
            deployment.http[9901].post("/healthcheck/ok")
