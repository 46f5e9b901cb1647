import pytest

from authz.canary.objective import Outcome, Probe, missed_targets


def probes(*times):
    outcomes = (Outcome.UNREACHABLE if time is None else Outcome.REFUSED for time in times)
    return [Probe("node", "host:1", *pair) for pair in zip(outcomes, times, strict=True)]


@pytest.mark.parametrize(
    ("times", "missed"),
    [
        ([0.01], []),
        ([2, 10], []),
        ([0.01, 2.1, 2.1], ["p50"]),
        ([0.01] * 99 + [60], []),
        ([0.01] * 98 + [11, 11], ["p99"]),
        ([0.01] * 99 + [61], ["max"]),
        ([0.01] * 99 + [None], ["max"]),
        ([0.01, 0.01, None], ["p99", "max"]),
        ([], ["p50", "p99", "max"]),
    ],
)
def test_the_objective_is_2_10_and_60_seconds(times, missed):
    assert [target.name for target in missed_targets(probes(*times))] == missed
