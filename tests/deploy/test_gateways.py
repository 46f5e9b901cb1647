"""What the gateway examples tell a node, given to a real one."""

import pytest
import yaml

from tests.deploy.tools import DEPLOY
from tests.support.control import ControlPlane
from tests.support.node import Node

GATEWAYS = DEPLOY / "gateways"


@pytest.fixture(scope="module")
def control(tmp_path_factory):
    with ControlPlane(tmp_path_factory.mktemp("control")) as control:
        yield control


@pytest.fixture(scope="module")
def reader(control):
    return control.mint(scopes=["read:orders"])["key"]


@pytest.fixture(scope="module")
def node(control, reader):
    node = Node(control.directory, control, config=GATEWAYS / "istio/node-config.yaml")
    try:
        yield node.start()
    finally:
        node.kill()


def specs(path, kind):
    documents = yaml.safe_load_all((GATEWAYS / path).read_text())
    return [document["spec"] for document in documents if document["kind"] == kind]


@pytest.mark.parametrize(
    ("method", "path", "reason"),
    [
        ("GET", "/orders", "ok"),
        ("POST", "/orders/7", "insufficient_scope"),
        ("GET", "/public/docs", "public"),
        ("GET", "/whoami", "ok"),
        ("GET", "/publications", "no_route"),
        ("GET", "/public/..%2Forders", "ambiguous_path"),
    ],
)
def test_istios_routes_decide_without_a_context(node, reader, method, path, reason):
    assert node.check(reader, method=method, path=path).reason == reason


def test_envoy_gateways_contexts_are_understood(node, reader):
    contexts = [
        {it["name"]: it["value"] for it in policy["extAuth"]["contextExtensions"]}
        for policy in specs("envoy-gateway/orders.yaml", "SecurityPolicy")
    ]
    assert [node.check(reader, **it).reason for it in contexts] == ["insufficient_scope", "ok"]


def test_contours_contexts_are_understood(node, reader):
    [proxy] = specs("contour/orders.yaml", "HTTPProxy")
    reasons = [node.check(reader, **it["authPolicy"]["context"]).reason for it in proxy["routes"]]
    assert reasons == ["ok", "insufficient_scope", "public"]
