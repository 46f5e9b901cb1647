import contextlib

import pytest

from tests.support.control import ControlPlane
from tests.support.envoy import Envoy
from tests.support.node import Node


@pytest.fixture
def cleanup():
    with contextlib.ExitStack() as stack:
        yield stack


@pytest.fixture
def control(tmp_path, cleanup):
    return cleanup.enter_context(ControlPlane(tmp_path / "control"))


@pytest.fixture
def new_node(tmp_path, cleanup):
    """A node that has not been started, and is killed when the test ends."""

    def new(control, name="node", **settings):
        node = Node(tmp_path, control, name, **settings)
        cleanup.callback(node.kill)
        return node

    return new


@pytest.fixture
def start_envoy(tmp_path, cleanup):
    def start(*nodes, edit=None):
        envoy = cleanup.enter_context(Envoy(tmp_path, [node.grpc_port for node in nodes], edit))
        envoy.wait_for_healthy_nodes(len(nodes))
        return envoy

    return start
