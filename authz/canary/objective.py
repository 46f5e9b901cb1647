"""What a round found at each node, and whether that meets the objective."""

from collections.abc import Sequence
from enum import StrEnum
from typing import NamedTuple


class Outcome(StrEnum):
    REFUSED = "refused"  # admitted the key, then refused it as revoked
    UNREACHABLE = "unreachable"
    NOT_ADMITTED = "not_admitted"
    NOT_REFUSED = "not_refused"


class Probe(NamedTuple):
    node_id: str
    address: str
    outcome: Outcome
    seconds: float | None = None  # from the revoke call to the first refusal
    detail: str = ""


class Target(NamedTuple):
    name: str
    percent: int
    seconds: int

    def is_missed_by(self, probe: Probe) -> bool:
        """A node that was not seen to refuse misses every target."""
        return probe.seconds is None or probe.seconds > self.seconds

    def is_met(self, probes: Sequence[Probe]) -> bool:
        in_time = sum(not self.is_missed_by(probe) for probe in probes)
        return bool(probes) and in_time * 100 >= len(probes) * self.percent


OBJECTIVE = (Target("p50", 50, 2), Target("p99", 99, 10), Target("max", 100, 60))


def missed_targets(probes: Sequence[Probe]) -> list[Target]:
    return [target for target in OBJECTIVE if not target.is_met(probes)]
