"""Envoy, three nodes, two control-plane replicas and PostgreSQL, on loopback.

Each node reaches the replicas through a relay of its own, which is where its feed is broken.
"""

import shutil
import sys
from contextlib import suppress

import httpx

from authz.demo.envoy import LOOPBACK
from chaos.checkers import no_plaintext_key_is_in_a_file
from chaos.database import Database
from tests.support.control import ControlPlane
from tests.support.envoy import Envoy
from tests.support.node import Node
from tests.support.processes import AUTHZ, free_port, wait_for
from tests.support.relay import Relay

# Scaled down from the defaults, so that a fault of a few seconds takes a store through every state.
POLL_SECONDS, REQUEST_SECONDS = 1, 3
_NODE_SETTINGS = {
    "poll_interval": f"{POLL_SECONDS}s",
    "request_timeout": f"{REQUEST_SECONDS}s",
    "max_staleness": "5s",
    "staleness_ceiling": "8s",
    "page_size": 200,
}
# Each node gives the key's id under its own name, which tells the upstream who admitted a request.
ADMITTED_BY = "x-admitted-by-"


class System:
    def __init__(self, directory, cleanup, sabotage=None):
        self.directory, self.upstream_port = directory, free_port()
        self.leaks_in_deleted_files = []
        program = [sys.executable, "-m", "chaos.sabotage", sabotage] if sabotage else [AUTHZ]
        self.database = Database(cleanup, self.inspect_before_deleting)

        settings = {"require_quorum": True, "quorum_timeout": "1s", "program": program}
        first = ControlPlane(directory / "replica-1", self.database.url, **settings)
        self.replicas = [first, ControlPlane(directory / "replica-2", replica_of=first, **settings)]
        self.relays = [cleanup.enter_context(Relay(*self.replicas)) for _ in range(3)]
        self.nodes = []
        for number, relay in enumerate(self.relays, 1):
            name = relay.name = f"node-{number}"
            own = {"key_id_header": ADMITTED_BY + name, "program": program}
            self.nodes.append(Node(directory, relay, name, **own, **_NODE_SETTINGS))
        for replica in self.replicas:
            replica.name = replica.directory.name
        for process in (*self.replicas, *self.nodes):
            cleanup.callback(process.kill)
            process.start()
        ports = [node.grpc_port for node in self.nodes]
        self.envoy = cleanup.enter_context(Envoy(directory, ports, self._use_our_upstream))
        self.envoy.name = "envoy"
        self.envoy.wait_for_healthy_nodes(len(ports))

    @property
    def directories(self):
        return [self.directory, *(server.directory for server in self.database.servers)]

    def inspect_before_deleting(self, directory):
        self.leaks_in_deleted_files += no_plaintext_key_is_in_a_file(None, [directory])

    def empty_volume_of(self, node):
        self.inspect_before_deleting(node.cache_dir)
        shutil.rmtree(node.cache_dir)

    def forget_lost_instances(self):
        """What the runbook asks after a node has lost its volume."""
        running = {node.status["instance_id"] for node in self.nodes}
        for listed in self.replicas[0].call("GET", "/v1/nodes")["items"]:
            if listed["instance_id"] not in running:
                path = f"/v1/nodes/{listed['node_id']}"
                self.replicas[0].call("DELETE", path, instance_id=listed["instance_id"])

    def write_through_each_replica(self):
        """The newest version, once both replicas take writes."""

        def write(replica):
            assert replica.running, replica.log[-4000:]
            body = {"project_id": replica.project_id, "stale_reads": "allow"}
            query = {"wait": True, "timeout": 0}
            with suppress(httpx.TransportError):
                answer = replica.api.patch("/v1/tenants/marker", json=body, params=query)
                return answer.is_success and answer.json()["receipt"]["version"]

        return max(
            wait_for(lambda it=it: write(it), f"a write on {it.name}") for it in self.replicas
        )

    def _use_our_upstream(self, config):
        clusters = config["static_resources"]["clusters"]
        upstream = next(cluster for cluster in clusters if cluster["name"] == "upstream")
        address = {"socket_address": {"address": LOOPBACK, "port_value": self.upstream_port}}
        upstream["load_assignment"]["endpoints"][0]["lb_endpoints"][0]["endpoint"]["address"] = (
            address
        )
