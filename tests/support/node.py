"""A real `authz serve` process."""

import grpc
import httpx
from grpc_health.v1 import health_pb2, health_pb2_grpc
from prometheus_client.parser import text_string_to_metric_families

from tests.support.checks import CHECK_METHOD, check_request, read_answer
from tests.support.processes import AUTHZ, Process, flags, free_port

_HTTP = httpx.Client(trust_env=False, timeout=30)


class Node(Process):
    """`control` gives `url`, `project_id` and `node_token`. Keywords are settings."""

    def __init__(self, directory, control, name="node", program=(AUTHZ,), **settings):
        directory.mkdir(parents=True, exist_ok=True)
        self.name, self.program = name, program
        self.grpc_port, self.metrics_port = free_port(), free_port()
        self.settings = {
            "control_url": control.url,
            "project_id": control.project_id,
            "node_token": control.node_token,
            "node_id": name,
            "grpc_listen": self.grpc_port,
            "metrics_listen": self.metrics_port,
            "cache_dir": directory / f"{name}-cache",
            "drain_delay": "0s",
        } | settings
        self.cache_dir = self.settings["cache_dir"]
        super().__init__([], directory / f"{name}.log")

    def start(self, ready=True, **changed_settings):
        """Wait until it is ready; with `ready=False`, until it listens; with None, not at all."""
        self.settings |= changed_settings
        self.command = [*self.program, "serve", *flags(**self.settings)]
        started_before = len(self.events("listening")) if self.log_path.exists() else 0
        super().start()
        if ready is not None:
            self.wait_until(lambda: len(self.events("listening")) > started_before, "listening")
        if ready:
            self.wait_until(lambda: self.ready, "readiness")
        return self

    def get(self, path):
        return _HTTP.get(f"http://127.0.0.1:{self.metrics_port}{path}")

    @property
    def ready(self):
        return self.get("/readyz").status_code == 200

    @property
    def status(self):
        return self.get("/status").json()

    def wait_for_status(self, **expected):
        self.wait_until(lambda: expected.items() <= self.status.items(), f"status {expected}")

    def metric(self, name, **labels):
        families = text_string_to_metric_families(self.get("/metrics").text)
        samples = (sample for family in families for sample in family.samples)
        values = [s.value for s in samples if s.name == name and labels.items() <= s.labels.items()]
        assert values, f"no metric {name} {labels}"
        return sum(values)

    def channel(self):
        # Its own connection, so that a back-off from before a restart is not shared.
        options = [("grpc.use_local_subchannel_pool", 1), ("grpc.enable_http_proxy", 0)]
        return grpc.insecure_channel(f"127.0.0.1:{self.grpc_port}", options)

    def check_bytes(self, message, **call_options):
        with self.channel() as channel:
            return read_answer(channel.unary_unary(CHECK_METHOD)(message, 30, **call_options))

    def check(self, key=None, **request):
        return self.check_bytes(check_request(key, **request))

    def wait_for_reason(self, key, reason, **request):
        self.wait_until(lambda: self.check(key, **request).reason == reason, f"reason {reason}")

    @property
    def serving(self):
        """By gRPC health."""
        with self.channel() as channel:
            answer = health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest(), 30)
        return answer.status == health_pb2.HealthCheckResponse.SERVING
