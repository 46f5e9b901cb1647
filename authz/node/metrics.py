"""The node's Prometheus metrics, gathered from its state at each scrape."""

import typing
from collections.abc import Iterator, Mapping
from itertools import accumulate

from prometheus_client import CollectorRegistry, ProcessCollector
from prometheus_client.core import (
    CounterMetricFamily,
    GaugeMetricFamily,
    HistogramMetricFamily,
    Metric,
)
from prometheus_client.registry import Collector
from prometheus_client.utils import floatToGoString

from authz.node.check import DURATION_BUCKETS
from authz.node.disk.format import Cause
from authz.node.status import NodeStatus
from authz.node.store import Source
from authz.node.sync.client import CAUSES
from authz.node.sync.walker import WALK_RESULTS

_FEED_PARTS = ("poll", "walk", "push")


def node_registry(status: NodeStatus) -> CollectorRegistry:
    registry = CollectorRegistry()
    registry.register(_NodeCollector(status))
    ProcessCollector(registry=registry)
    return registry


class _NodeCollector(Collector):
    def __init__(self, status: NodeStatus) -> None:
        self._status = status

    def collect(self) -> Iterator[Metric]:
        yield from _checks(self._status)
        yield from _store(self._status)
        yield from _background(self._status)


def _checks(status: NodeStatus) -> Iterator[Metric]:
    tally, checker = status.tally, status.checker
    checks = CounterMetricFamily(
        "authz_checks",
        "Checks answered. On a shadow route, the reason is the one that was not enforced.",
        labels=["reason", "shadow"],
    )
    for shadow, counts in (("false", tally.enforced), ("true", tally.shadowed)):
        for reason, count in counts.items():
            checks.add_metric([reason.value, shadow], count)
    yield checks
    yield HistogramMetricFamily(
        "authz_check_duration_seconds",
        "Time in the Check handler, without gRPC and its queue.",
        list(zip(map(floatToGoString, DURATION_BUCKETS), accumulate(tally.durations), strict=True)),
        tally.seconds,
    )
    yield _gauge("ready", "1 while the node is ready.", status.unready_because is None)
    yield _gauge("rate_limit_counters", "Rate limit counters in use.", checker.counters.size)
    yield _counter(
        "rate_limit_counters_dropped",
        "Rate limit counters dropped for lack of room.",
        checker.counters.dropped,
    )
    yield _counter(
        "decision_log_dropped",
        "Decisions not logged because of the rate cap.",
        checker.decision_log.dropped,
    )


def _store(status: NodeStatus) -> Iterator[Metric]:
    follower = status.follower
    store, capacity = follower.live.store, follower.live.capacity
    yield _gauge("store_keys", "Records held, revoked and expired ones included.", store.size)
    yield _gauge(
        "store_live_keys",
        "Records held, less the revoked and expired ones, which are counted every five minutes.",
        max(store.size - follower.dead_keys, 0),
    )
    yield _gauge("store_bound_keys", "The present bound on records.", capacity.bound)
    yield _gauge("store_max_keys", "The most that the bound can rise to.", capacity.top)
    yield _gauge("store_bound_raised", "1 once the bound has been raised.", capacity.raised)
    yield _gauge("store_complete", "1 while every key of the project is held.", store.complete)
    yield _gauge(
        "store_scope_too_large", "1 while keys are missing for lack of room.", store.too_large
    )
    yield _gauge(
        "store_age_seconds", "Time since the last good poll was sent. +Inf while cold.", status.age
    )
    yield _gauge(
        "store_staleness_ceiling_seconds",
        "The age past which writes are refused. +Inf if off.",
        follower.settings.staleness_ceiling,
    )
    yield _gauge("store_version", "The feed version that the store has reached.", store.version)
    source = GaugeMetricFamily("authz_store_source", "1 for the store's source.", labels=["source"])
    for name in typing.get_args(Source):
        source.add_metric([name], name == store.source)
    yield source
    yield _counter("store_evictions", "Live keys dropped for lack of room.", capacity.evictions)


def _background(status: NodeStatus) -> Iterator[Metric]:
    health, events = status.health, status.health.events
    problems = health.problems.copy()
    yield _counters(
        "feed_errors",
        "Failed requests to the control plane.",
        "cause",
        {cause: sum(events[part, cause] for part in _FEED_PARTS) for cause in CAUSES},
    )
    yield _gauge(
        "feed_token_rejected",
        "1 while the control plane rejects the node token.",
        any(problem.cause == "token_rejected" for problem in problems.values()),
    )
    connected = status.follower.push.connected
    yield _gauge("feed_push_connected", "1 while the push stream is open.", connected)
    walks = {result: events["walked", result] for result in WALK_RESULTS}
    yield _counters("walks", "Walks that ended in a swap.", "result", walks)
    refusals = {cause: events["snapshot", cause] for cause in typing.get_args(Cause)}
    yield _counters("snapshot_refused", "Snapshots refused at start-up.", "cause", refusals)
    yield _counter("snapshot_saves", "Snapshots saved.", events["save", "ok"])
    failed_saves = sum(health.failures("save").values())
    yield _counter("snapshot_save_failures", "Saves that failed.", failed_saves)
    reloads = {result: events["reload", result] for result in ("ok", "invalid")}
    yield _counters("config_reloads", "Reloads of the settings.", "result", reloads)


def _gauge(name: str, help_text: str, value: float) -> Metric:
    return GaugeMetricFamily(f"authz_{name}", help_text, float(value))


def _counter(name: str, help_text: str, value: float) -> Metric:
    return CounterMetricFamily(f"authz_{name}", help_text, value)


def _counters(name: str, help_text: str, label: str, values: Mapping[str, int]) -> Metric:
    family = CounterMetricFamily(f"authz_{name}", help_text, labels=[label])
    for label_value, value in values.items():
        family.add_metric([label_value], value)
    return family
