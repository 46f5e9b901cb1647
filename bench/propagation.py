"""From the revoke call to each node's first refusal. Three nodes and all else share every core."""

import multiprocessing
import os
import random
import statistics
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from types import SimpleNamespace

import httpx

from authz.node.fronts.envoy.pb import check_pb2 as pb
from bench import datasets
from bench.report import Result
from bench.rig import ALL_CORES, percentile
from tests.support.checks import CHECK_METHOD, check_request
from tests.support.relay import Relay

_POLL_INTERVAL = 5
_SAMPLES_FOR_P99 = 300


def run(rig):
    os.sched_setaffinity(0, ALL_CORES)
    size, times = rig.size, {}
    control = datasets.control_with(rig, 0, cores=ALL_CORES)

    relay = rig.cleanup.enter_context(Relay(control))
    relay.fault, relay.only = "hang", b"/stream"
    fleet = _Fleet(rig, control, relay)
    times["Push blocked"] = fleet.revoke_keys(size.revocations // 20 + 1, pause=_POLL_INTERVAL)
    fleet.stop()

    fleet = _Fleet(rig, control, control)
    times["Idle"] = fleet.revoke_keys(size.revocations)
    one_key, whole_tenant, first = [], [], size.large
    for number in range(min(size.rounds, 3)):
        numbers = range(first + number * size.medium, first + (number + 1) * size.medium)
        datasets.load(control, numbers, tenant_id=f"large-{number}")
        fleet.rest()
        one_key += fleet.revoke_keys(10)
        revoke = partial(control.revoke_tenant, f"large-{number}", wait=False)
        whole_tenant += fleet.time_refusals(datasets.key(numbers[-1]), revoke)
    times[f"A tenant of {size.medium:,} keys"] = whole_tenant

    numbers = range(2 * size.large, 2 * size.large + size.medium)
    ids = datasets.load(control, numbers)
    fleet.rest()
    by_id = fleet.time_refusals(datasets.key(numbers[-1]), partial(_revoke_ids, control, ids))
    times[f"{size.medium:,} keys by id, to the last"] = by_id
    fleet.stop()

    control = datasets.control_with(rig, 0, cores=ALL_CORES)
    fleet = _Fleet(rig, control, control)
    during_import, import_seconds = _during_import(fleet, control, size)
    times[f"During an import of {size.large:,} keys ({import_seconds:.0f} s)"] = during_import

    result = Result()
    result.table(
        ("Revoke call to a node's first refusal", "Samples", "p50", "p99", "Slowest"),
        *((name, len(values), *_summary(values)) for name, values in times.items()),
    )
    idle_p99 = percentile(times["Idle"], 0.99)
    result.at_most("With push, p99", idle_p99 * 1000, 100, " ms")
    # The bound is the interval and a round trip, for which an idle revocation stands in.
    bound = round(_POLL_INTERVAL + idle_p99, 2)
    result.at_most("Push blocked, slowest", max(times["Push blocked"]), bound, " s")
    ratio = statistics.median(whole_tenant) / statistics.median(one_key)
    result.at_most("A tenant to one key", ratio, 2, "×")
    result.at_most("Revoked by id, slowest", max(by_id), 30, " s")
    result.at_most("During an import, p99", percentile(during_import, 0.99), 2, " s")
    return result


def _summary(values):
    median, p99, slowest = (f"{percentile(values, p) * 1000:,.0f} ms" for p in (0.5, 0.99, 1))
    return median, p99 if len(values) >= _SAMPLES_FOR_P99 else "", slowest


def _revoke_ids(control, ids):
    for start in range(0, len(ids), datasets.BATCH):
        control.call("POST", "/v1/keys/revoke", {"ids": ids[start : start + datasets.BATCH]})


def _import(url, project_id, token, count):
    api = httpx.Client(base_url=url, headers={"authorization": f"Bearer {token}"}, timeout=600)
    datasets.load(SimpleNamespace(api=api, project_id=project_id), range(count))


def _during_import(fleet, control, size):
    victims = [control.mint() for _ in range(2 * size.revocations)]
    arguments = (control.url, control.project_id, control.admin_token, size.large)
    importer = multiprocessing.get_context("spawn").Process(target=_import, args=arguments)
    started, times = time.monotonic(), []
    importer.start()
    while importer.is_alive() and victims:
        time.sleep(random.uniform(0.3, 0.7))
        victim = victims.pop()
        times += fleet.time_refusals(
            victim["key"], partial(control.revoke, victim["id"], wait=False)
        )
    importer.join()
    assert importer.exitcode == 0
    return times, time.monotonic() - started


class _Fleet:
    def __init__(self, rig, control, followed):
        self._control = control
        room = {"max_auto_cached_keys": 2 * rig.size.large}
        self._nodes = [rig.node(followed, *ALL_CORES, **room) for _ in range(3)]
        self._checks = [node.channel().unary_unary(CHECK_METHOD) for node in self._nodes]
        self._caller = rig.cleanup.enter_context(ThreadPoolExecutor(1))

    def stop(self):
        for node in self._nodes:
            node.terminate()

    def rest(self):
        assert self._control.mint()["receipt"]["confirmed"]
        time.sleep(3)

    def revoke_keys(self, count, pause=0.05):
        times = []
        for _ in range(count):
            minted = self._control.mint()
            time.sleep(random.uniform(0.03, pause))
            revoke = partial(self._control.revoke, minted["id"], wait=False)
            times += self.time_refusals(minted["key"], revoke)
        return times

    def time_refusals(self, key, revoke):
        message = check_request(key)

        def reason(check):
            return pb.CheckResponse.FromString(check(message, 30)).dynamic_metadata["reason"]

        assert [reason(check) for check in self._checks] == ["ok"] * len(self._checks)
        admitting, times, started = list(self._checks), [], time.monotonic()
        call = self._caller.submit(revoke)
        while admitting:
            elapsed = time.monotonic() - started
            assert elapsed < 120, call
            time.sleep(max(0.002, elapsed / 200))  # probing must not starve what it measures
            for check in list(admitting):
                if reason(check) == "revoked":
                    times.append(time.monotonic() - started)
                    admitting.remove(check)
        call.result()
        return times
