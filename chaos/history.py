"""What happened in a campaign, on one monotonic clock. The checkers read nothing else."""

import json
from dataclasses import dataclass, field
from typing import NamedTuple


@dataclass(eq=False)
class Key:
    secret: str = field(repr=False)
    id: str | None = None  # None: forged
    tenant_id: str | None = None
    minted: "Write | None" = None
    writes: list = field(default_factory=list)  # later ones that name it, or its tenant


@dataclass(eq=False)
class Write:
    kind: str
    target: str
    started: float
    ended: float = float("inf")
    status: int | None = None  # None: no answer, so it may yet take effect
    version: int | None = None
    confirmed: bool = False
    acked: tuple = ()


class Request(NamedTuple):
    started: float
    ended: float
    key: Key
    status: int
    reason: str
    admitted_by: str | None  # None unless a node verified the key


@dataclass(eq=False)
class Fault:
    kind: str
    target: str
    started: float
    ended: float = float("inf")
    backup_started: float | None = None  # of a restore


class Recovery(NamedTuple):
    """How one node caught up once the faults had stopped."""

    started: float
    node: str
    seconds: float | None  # None: it never did
    bound: float
    walked: bool
    detail: str = ""


class Mismatch(NamedTuple):
    """A node's answer for a key, at rest, where the database implies another."""

    started: float
    node: str
    key: Key
    reason: str
    state: str | None


@dataclass
class History:
    keys: list = field(default_factory=list)
    writes: list = field(default_factory=list)
    requests: list = field(default_factory=list)
    faults: list = field(default_factory=list)
    recoveries: list = field(default_factory=list)
    mismatches: list = field(default_factory=list)

    def events(self):
        kinds = self.writes, self.requests, self.faults, self.recoveries, self.mismatches
        return sorted((event for kind in kinds for event in kind), key=lambda it: it.started)

    def save(self, path):
        with path.open("w") as file:
            file.writelines(describe(event) + "\n" for event in self.events())


def describe(event):
    """A line of JSON, with a key's id in place of the key."""
    fields = event._asdict() if isinstance(event, tuple) else vars(event)
    shown = {"event": type(event).__name__.lower()}
    for name, value in fields.items():
        if isinstance(value, Key):
            value = value.id or "forged"
        elif isinstance(value, float):
            value = None if value == float("inf") else round(value, 3)
        shown[name] = value
    return json.dumps(shown)
