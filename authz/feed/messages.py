"""The JSON that the control plane answers with. Times are Unix seconds.

A node ignores a field it does not know, except inside `restrictions`: whatever narrows what a key
may do goes there, so that an older node refuses the key instead of overlooking the rule.
"""

from typing import Literal, NotRequired, TypedDict

from authz.core.keys import Env


class RateLimitMessage(TypedDict):
    limit: int
    window_seconds: int


class KeyRestrictions(TypedDict, total=False):
    expires_at: float
    rate_limits: list[RateLimitMessage]
    allowed_cidrs: list[str]


class KeyMessage(TypedDict):
    id: str
    hash: str  # hex
    tenant_id: str
    state: Literal["active", "disabled", "revoked"]
    epoch: int
    scopes: list[str]
    revoked_at: NotRequired[float]
    restrictions: NotRequired[KeyRestrictions]
    metadata: NotRequired[dict[str, object]]


class TenantRestrictions(TypedDict, total=False):
    disabled: bool
    stale_reads: Literal["allow", "deny"]
    rate_limits: list[RateLimitMessage]


class TenantMessage(TypedDict):
    id: str
    epoch: int
    revoked_at: NotRequired[float]
    restrictions: NotRequired[TenantRestrictions]


class KeyChange(TypedDict):
    kind: Literal["key"]
    key: KeyMessage


class TenantChange(TypedDict):
    kind: Literal["tenant"]
    tenant: TenantMessage


class RemoveChange(TypedDict):
    kind: Literal["remove"]
    hash: str


Change = KeyChange | TenantChange | RemoveChange


class PageMessage(TypedDict):
    project_id: str
    env: Env
    version: int
    time: float
    tenants: list[TenantMessage]  # of the keys in this answer, unless all defaults


class SnapshotMessage(PageMessage):
    keys: list[KeyMessage]
    next_cursor: str | None


class FleetMessage(TypedDict):
    nodes: int  # live and project-wide
    narrowed: dict[str, int]  # live narrowed nodes, by each tenant they serve


class DeltaMessage(PageMessage):
    since: int
    changes: list[Change]
    more: bool
    ahead: list[Change]  # the newest revocations beyond this page, so that none waits in a backlog
    fleet: FleetMessage


class CountMessage(TypedDict):
    keys: int  # neither revoked nor expired
