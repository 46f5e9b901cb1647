"""What a continuous canary exports."""

from collections.abc import Sequence

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram

from authz.canary.objective import OBJECTIVE, Outcome, Probe

_BUCKETS = (0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2, 5, 10, 30, 60)


class CanaryMetrics:
    def __init__(self) -> None:
        self.registry = registry = CollectorRegistry()
        self._propagation = Histogram(
            "authz_canary_propagation_seconds",
            "Time from the revoke call to a node's first refusal, for the nodes that refused.",
            buckets=_BUCKETS,
            registry=registry,
        )
        self._probes = Counter(
            "authz_canary_probes_total",
            "Nodes probed, one for each node in each round.",
            ["outcome"],
            registry=registry,
        )
        self._misses = Counter(
            "authz_canary_objective_misses_total",
            "Probes with no refusal within a target's time: p50 2 s, p99 10 s, max 60 s.",
            ["target"],
            registry=registry,
        )
        self._rounds = Counter(
            "authz_canary_rounds_total",
            "Rounds. One fails if no node is known, or its key cannot be minted or revoked.",
            ["result"],
            registry=registry,
        )
        self._last_round = Gauge(
            "authz_canary_last_round_timestamp_seconds",
            "When the last measured round ended, or 0.",
            registry=registry,
        )
        for outcome in Outcome:
            self._probes.labels(outcome)
        for target in OBJECTIVE:
            self._misses.labels(target.name)
        for result in ("measured", "failed"):
            self._rounds.labels(result)

    def record_round(self, probes: Sequence[Probe]) -> None:
        for probe in probes:
            self._probes.labels(probe.outcome).inc()
            if probe.seconds is not None:
                self._propagation.observe(probe.seconds)
            for target in OBJECTIVE:
                self._misses.labels(target.name).inc(target.is_missed_by(probe))
        self._last_round.set_to_current_time()
        self._rounds.labels("measured").inc()

    def record_failed_round(self) -> None:
        self._rounds.labels("failed").inc()
