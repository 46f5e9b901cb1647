"""What happened in a campaign, on one monotonic clock. The checkers read nothing else.

A new kind of event is a record with `started`, and a list of them in `History`.
"""

import json
import math
from dataclasses import dataclass, field, fields
from typing import NamedTuple

RESTORES = ("restore_database", "restore_database_files", "restore_without_a_journal")
WRONG_STARTS = ("restart_node_at_wrong_time", "restart_replica_at_wrong_time")


@dataclass(eq=False)
class Life:
    """One process of a node, from its start to its end."""

    name: str
    instances: set = field(default_factory=set)  # the ids that it has had
    lineage: set = field(default_factory=set)  # those of the processes that it replaces, and these
    killed_at: float = math.inf
    lost_its_volume: bool = False  # or could not write to it


class Receipt(NamedTuple):
    """One reading of a write's receipt. Nodes are given by their instance ids."""

    started: float
    ended: float
    confirmed: bool
    acked: frozenset
    forgotten: frozenset
    stops: dict  # for each awaited node, when it stops admitting a POST and a GET
    content: dict | None  # None: the control plane said that there is no such receipt


@dataclass(eq=False)
class Write:
    kind: str
    target: str
    started: float
    ended: float = math.inf  # it cannot take effect after this
    status: int | None = None  # None: no answer
    refused: bool = False  # it surely changed nothing
    version: int | None = None
    receipts: list = field(default_factory=list)

    @property
    def is_acknowledged(self):
        return self.status is not None and self.status < 300

    @property
    def confirmation(self):
        return next((receipt for receipt in self.receipts if receipt.confirmed), None)


@dataclass(eq=False)
class Effect:
    """What a write makes of one of the aspects on which a key's access depends.

    The aspect allows the key before `allows_until`, and denies it after `denies_from`.
    """

    write: Write
    aspect: str
    allows_until: float
    denies_from: float


ALLOWS, DENIES, UNSURE = (math.inf, math.inf), (-math.inf, -math.inf), (-math.inf, math.inf)


@dataclass(eq=False)
class Key:
    secret: str = field(repr=False)
    id: str | None = None  # None: forged
    tenant_id: str | None = None
    minted: Write | None = None
    effects: list = field(default_factory=list)  # its tenant's too


@dataclass(eq=False)
class Token:
    secret: str = field(repr=False)
    id: str
    role: str
    minted: Write
    revocations: list = field(default_factory=list)


class Request(NamedTuple):
    started: float
    ended: float
    key: Key
    method: str
    status: int
    reason: str
    node: Life | None  # Envoy's answers name a node only if it verified the key


class Unanswered(NamedTuple):
    """A request that a node may have counted, although its client saw no answer from it."""

    started: float
    key: Key


class UsageReading(NamedTuple):
    """What the API said of a key's usage, from its minting until `until`."""

    started: float
    ended: float
    key: Key
    until: float
    allowed: int
    complete: bool
    is_final: bool  # the key is no longer used, and every running node has reported since


class TokenUse(NamedTuple):
    started: float
    token: Token
    replica: str
    status: int


@dataclass(eq=False)
class Fault:
    kind: str
    target: str
    started: float
    ended: float = math.inf
    settled: float = math.inf  # when the recovery after it ended
    backup_started: float | None = None  # of a restore
    clock_error: int = 0  # of its target, in seconds ahead

    def overlaps(self, started, ended):
        return self.started < ended and started < self.settled


class Recovery(NamedTuple):
    """How one node, or the receipts, caught up once the faults had stopped."""

    started: float
    node: str
    seconds: float | None  # None: it never did
    bound: float
    walked: bool
    detail: str = ""


class Calm(NamedTuple):
    """By its end, every node had secured every write that was acknowledged before its start."""

    started: float
    ended: float


class Mismatch(NamedTuple):
    """A node's answer for a key, at rest, where the database implies another."""

    started: float
    node: str
    key: Key
    reason: str
    expected: list


@dataclass
class History:
    keys: list = field(default_factory=list)
    writes: list = field(default_factory=list)
    requests: list = field(default_factory=list)
    unanswered: list = field(default_factory=list)
    usage_readings: list = field(default_factory=list)
    token_uses: list = field(default_factory=list)
    faults: list = field(default_factory=list)
    recoveries: list = field(default_factory=list)
    calms: list = field(default_factory=list)
    mismatches: list = field(default_factory=list)

    def faults_of(self, kinds):
        return [fault for fault in self.faults if fault.kind in kinds]

    def events(self):
        kinds = (getattr(self, it.name) for it in fields(self) if it.name != "keys")
        return sorted((event for kind in kinds for event in kind), key=lambda it: it.started)

    def save(self, path):
        with path.open("w") as file:
            file.writelines(describe(event) + "\n" for event in self.events())


def describe(event):
    """A line of JSON, with an id in place of each key and token."""
    own = event._asdict() if isinstance(event, tuple) else vars(event)
    shown = {name: _shown(value) for name, value in own.items()}
    return json.dumps({"event": type(event).__name__.lower(), **shown})


def _shown(value):
    match value:
        case Key() | Token():
            return value.id or "forged"
        case Life():
            return f"{value.name} {_short(value.instances)}"
        case Receipt():
            state = (
                "confirmed" if value.confirmed else "unconfirmed" if value.content else "missing"
            )
            nodes = f"acked {_short(value.acked)}, forgotten {_short(value.forgotten)}"
            return f"{value.ended:.3f} {state}: {nodes}, awaited {_short(value.stops)}"
        case float():
            return None if math.isinf(value) else round(value, 3)
        case list():
            return [_shown(item) for item in value]
    return value


def _short(instances):
    return f"[{' '.join(sorted(instance[:6] for instance in instances))}]"
