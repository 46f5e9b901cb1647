"""Nodes come and go under load, behind the shipped Envoy config."""

import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager

import httpx
import pytest

from tests.support.control import ControlPlane
from tests.support.envoy import Envoy, ext_authz_filter
from tests.support.node import Node
from tests.support.processes import wait_for

CLIENTS = 8


@pytest.fixture(scope="module")
def control(tmp_path_factory):
    with ControlPlane(tmp_path_factory.mktemp("control")) as control:
        yield control


@pytest.fixture(scope="module")
def key(control):
    return control.mint(scopes=["read:orders"])["key"]


@pytest.fixture
def nodes(control, key, tmp_path):
    # None leaves drain_delay at its default.
    nodes = [Node(tmp_path, control, name, drain_delay=None) for name in ("a", "b")]
    with ExitStack() as stack:
        for node in nodes:
            stack.callback(node.kill)
            node.start()
        yield nodes


@contextmanager
def load(envoy, key):
    """Yields the list of statuses so far. The clients send without a pause."""
    answers, stop = [], threading.Event()

    def send():
        with httpx.Client(headers={"x-api-key": key}, trust_env=False, timeout=30) as client:
            while not stop.is_set():
                answers.append(client.get(f"{envoy.url}/orders").status_code)

    envoy.wait_for_healthy_nodes(2)
    with ThreadPoolExecutor(CLIENTS) as pool:
        senders = [pool.submit(send) for _ in range(CLIENTS)]
        try:
            yield answers
        finally:
            stop.set()
    for sender in senders:
        sender.result()


def wait_for_traffic(node):
    before = node.metric("authz_checks_total", reason="ok")
    wait_for(lambda: node.metric("authz_checks_total", reason="ok") > before + 100, "traffic")


def replace(node, envoy, stop):
    wait_for_traffic(node)
    stop(node)
    envoy.wait_for_healthy_nodes(1)
    node.start()
    envoy.wait_for_healthy_nodes(2)
    wait_for_traffic(node)


def drain(node):
    assert node.terminate() == 0


@pytest.mark.parametrize("stop", [drain, Node.kill], ids=["rolling restart", "kill -9"])
def test_replacing_each_node_in_turn_fails_no_request(nodes, key, tmp_path, stop):
    with Envoy(tmp_path, [node.grpc_port for node in nodes]) as envoy, load(envoy, key) as answers:
        for node in nodes:
            replace(node, envoy, stop)
    assert Counter(answers).keys() == {200}, Counter(answers)


def test_without_the_retry_policy_a_killed_node_fails_requests(nodes, key, tmp_path):
    def remove_retries(config):
        del ext_authz_filter(config)["grpc_service"]["retry_policy"]

    ports = [node.grpc_port for node in nodes]
    with Envoy(tmp_path, ports, remove_retries) as envoy, load(envoy, key) as answers:
        replace(nodes[0], envoy, Node.kill)
    assert 503 in answers
