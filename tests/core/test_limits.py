from concurrent.futures import ThreadPoolExecutor

import pytest

from authz.core.limits import Quota, RateCounters
from authz.core.records import Grant, RateLimit, Record


def key(name="k", *rules):
    return Record(name, "acme", grant=Grant(rate_limits=tuple(RateLimit(*rule) for rule in rules)))


def admitted(counters, record, tries, now=0.0, nodes=1, tenant_limits=()):
    return sum(not counters.take(record, tenant_limits, nodes, now).exceeded for _ in range(tries))


def test_a_limit_holds_until_its_window_ends():
    counters, record = RateCounters(), key("k", (2, 60))
    assert counters.take(record, (), 1, 10.5) == Quota(2, 1, 50)
    assert counters.take(record, (), 1, 20) == Quota(2, 0, 40)
    assert counters.take(record, (), 1, 59.9) == Quota(2, 0, 1, exceeded=True)
    assert counters.take(record, (), 1, 60) == Quota(2, 1, 60)


@pytest.mark.parametrize(("limit", "nodes", "share"), [(90, 3, 30), (100, 3, 34), (1, 3, 1)])
def test_each_node_takes_its_share(limit, nodes, share):
    assert admitted(RateCounters(), key("k", (limit, 60)), 200, nodes=nodes) == share


def test_a_refused_request_counts_against_no_rule():
    counters, record = RateCounters(), key("k", (1, 1), (3, 60))
    assert [admitted(counters, record, 10, now) for now in range(5)] == [1, 1, 1, 0, 0]


def test_retry_waits_for_the_longest_refusing_rule():
    counters, record = RateCounters(), key("k", (1, 1), (1, 60))
    counters.take(record, (), 1, 0)
    assert counters.take(record, (), 1, 0.5).reset_seconds == 60


def test_a_tenants_keys_share_its_limit():
    counters, limits = RateCounters(), (RateLimit(5, 60),)
    assert admitted(counters, key("acme", (3, 60)), 9, tenant_limits=limits) == 3
    assert admitted(counters, key("b"), 9, tenant_limits=limits) == 2


def test_a_late_reading_does_not_reopen_the_window():
    counters, record = RateCounters(), key("k", (1, 60))
    assert [admitted(counters, record, 1, now) for now in (60, 59.999, 60.001)] == [1, 0, 0]


def test_counters_are_bounded_and_the_oldest_are_kept():
    counters = RateCounters(max_counters=10)
    for number in range(100):
        admitted(counters, key(f"k{number}", (1, 60)), 1)
    assert (counters.size, counters.dropped) == (10, 90)
    assert admitted(counters, key("k0", (1, 60)), 1) == 0
    admitted(counters, key("k0", (1, 1)), 1, now=60)
    assert counters.size == 1


def test_threads_together_admit_exactly_the_limit():
    counters, record = RateCounters(), key("k", (5000, 60))
    with ThreadPoolExecutor(4) as pool:
        assert sum(pool.map(lambda _: admitted(counters, record, 2500), range(4))) == 5000
