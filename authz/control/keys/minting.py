"""Minting and rotating. The plaintext exists only in the answer."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import sqlalchemy as sa

from authz.api.errors import Conflict, Forbidden, Invalid, Problem, Recovering
from authz.api.keys import EXPIRING_SECONDS, MintedKey, NewKey, Rotation, refuse_reserved
from authz.control.accounts.access import OPERATORS, Caller
from authz.control.db import key_rows
from authz.control.db.statement import Row, Statement
from authz.control.db.tables import keys, projects
from authz.control.keys import fields, self_service
from authz.control.keys.idempotency import Attempt
from authz.control.keys.keys import feed_of, find_key, reread
from authz.control.log import replicas
from authz.control.log.feed_write import Commit, FeedWrite
from authz.control.log.storage import Storage
from authz.control.log.writing import Written, feed_write
from authz.control.usage import readings
from authz.core.fields import CANARY_TENANT
from authz.core.keys import display_prefix, lookup_hash, mint_key, new_id
from authz.core.scopes import CANARY_SCOPE
from authz.runtime.values import Json

MAX_CANARY_SECONDS = 3600

_PREFIX = Statement(sa.select(projects.c.key_prefix).where(projects.c.id == sa.bindparam("id")))


class Order(NamedTuple):
    """A request for one key."""

    caller: Caller
    request: NewKey
    attempt: Attempt | None = None


class _Made(NamedTuple):
    id: str
    hash: bytes
    plaintext: str


class _AllRefusedError(Exception):
    """Rolls the transaction back, so that it leaves no receipt."""


def mint(
    storage: Storage, caller: Caller, request: NewKey, attempt: Attempt | None = None
) -> Written[MintedKey]:
    order = Order(caller, request, attempt)
    check(storage, order)
    (outcome,) = mint_together(storage, [order])
    if isinstance(outcome, Problem):
        raise outcome
    return outcome


def check(storage: Storage, order: Order) -> None:
    """All that can be told without the database."""
    caller, request, _ = order
    caller.require(*OPERATORS, "tenant", "canary")
    caller.require_reach(request.project_id, request.env)
    self_service.check_new_key(caller, request)
    _check_reserved(caller, request, storage.clock())


def mint_together(storage: Storage, orders: Sequence[Order]) -> list[Written[MintedKey] | Problem]:
    """Checked orders for one feed, in one commit. Each has its own receipt, or its own refusal."""
    caller, request, _ = orders[0]
    made: dict[int, tuple[_Made, Commit]] = {}
    outcomes: dict[int, Written[MintedKey] | Problem] = {}
    try:
        with feed_write(storage, storage.feed(request.project_id, request.env), caller) as write:
            prefix = _key_prefix(write)
            write.tenant_rows({order.request.tenant_id for order in orders})  # in one read
            for index, order in enumerate(orders):
                write.begin(order.caller)
                try:
                    made[index] = _mint(write, prefix, order), write.give_receipt()
                except Problem as refusal:
                    outcomes[index] = refusal
            if not made:
                raise _AllRefusedError
            rows = write.key_rows([key.hash for key, _ in made.values()])
    except _AllRefusedError:
        return list(outcomes.values())
    for index, (key, commit) in made.items():
        outcomes[index] = Written(_shown(rows[key.hash], key, write.now), [commit])
    return [outcomes[index] for index in range(len(orders))]


def _mint(write: FeedWrite, prefix: str, order: Order) -> _Made:
    """Whatever can refuse comes before the first change, since other orders share the commit."""
    caller, request, attempt = order
    # A client that counts the expiry from now sends another one with each retry.
    asked = attempt and ("mint", request.model_dump(exclude={"expires_at"}))
    if minted := _repeat(write, attempt, asked):
        return minted
    _check_expiry(request.expires_at, write.now)
    _check_tenant(write, caller, request.tenant_id)
    own: Json = {"tenant_id": request.tenant_id, "state": "active"}
    own["is_self_service"] = bool(caller.tenant_id)
    minted = _add_key(write, prefix, fields.columns_of(request) | own, attempt, asked)
    write.audit("key.create", minted.id, tenant_id=request.tenant_id, scopes=request.scopes)
    return minted


def _shown(row: Row, key: _Made, now: float, quota_used: int = 0, **more: str) -> MintedKey:
    """Reads nothing, since a failure after the commit would cost the caller its key."""
    standing = row.quota and readings.Standing.of(readings.span_now(row.quota, now), quota_used)
    shown = fields.fields_of(row, now, standing) | more
    return MintedKey.model_validate(shown | {"key": key.plaintext})


def rotate(
    storage: Storage, caller: Caller, key_id: str, request: Rotation, attempt: Attempt | None = None
) -> Written[MintedKey]:
    """The new key inherits the record. The old one expires after the grace, or is revoked now."""
    caller.require(*OPERATORS, "tenant")
    found = find_key(storage, caller, key_id)
    refuse_reserved(found.tenant_id)
    grace = request.grace_seconds
    asked = "rotate", key_id, grace
    quota_used = found.quota and fields.views(storage, [found])[0].quota_used
    with feed_write(storage, feed_of(found), caller) as write:
        old = reread(write, key_id)
        if replicas.read(storage, write.connection).awaited:
            raise Recovering(
                "a replica's journal is awaited that may have restrictions which the new key "
                "should inherit. Send this again, or see `authz replicas`"
            )
        if minted := _repeat(write, attempt, asked):
            # The old key is logged again too, so that the receipt covers the whole rotation.
            write.log_key(old.tenant_id, old.hash, revocation=key_rows.is_revoked(old))
            write.describe("key.rotate", key_id)
        else:
            _check_rotatable(old, write.now)
            columns = _successor(write, caller, old, request)
            why = {"reason": "rotated", "rotated_from": key_id}
            minted = _add_key(write, _key_prefix(write), columns, attempt, asked, **why)
            changed: Json = {"rotated_to": minted.id}
            if grace:
                changed["expires_at"] = min(old.expires_at or math.inf, write.now + grace)
            write.change_key(old, changed)
            write.audit("key.rotate", key_id, to=minted.id, grace_seconds=grace)
            write.audit("key.create", minted.id, tenant_id=old.tenant_id, rotated_from=key_id)
        if not grace:  # which in a retry changes nothing, but waits as a revocation does
            write.revoke_keys([reread(write, key_id)], reason="rotated")
        row = write.key_rows([minted.hash])[minted.hash]
    shown = _shown(row, minted, write.now, quota_used or 0, rotated_from=key_id)
    return Written(shown, [write.commit])


def successor_expiry(
    created_at: float, expires_at: float | None, grace: float, now: float
) -> float | None:
    """When a rotation names none: the old key's, or if that is near, as long again as it had."""
    if expires_at is None or expires_at > now + max(grace, EXPIRING_SECONDS):
        return expires_at
    return now + expires_at - created_at


def _successor(write: FeedWrite, caller: Caller, old: Row, request: Rotation) -> Json:
    may_extend, expires_at = self_service.may_extend(caller, old), old.expires_at
    if "expires_at" in request.model_fields_set:
        expires_at = request.expires_at
    elif may_extend:
        expires_at = successor_expiry(old.created_at, expires_at, request.grace_seconds, write.now)
    _check_expiry(expires_at, write.now)
    if caller.tenant_id:
        self_service.check_rotation(caller, old, expires_at)
        _check_tenant(write, caller, old.tenant_id, spare=1 if request.grace_seconds else math.inf)
    return {name: getattr(old, name) for name in (*fields.NO_FIELDS, "tenant_id", "state")} | {
        "expires_at": expires_at,
        "counted_as": old.counted_as or old.id,
        "is_self_service": bool(caller.tenant_id) and may_extend,
    }


def _check_expiry(expires_at: float | None, now: float) -> None:
    if expires_at is not None and expires_at <= now:
        raise Invalid.field("expires_at", "this time has passed")


def _check_reserved(caller: Caller, request: NewKey, now: float) -> None:
    is_canary_key = request.tenant_id == CANARY_TENANT and request.scopes == [CANARY_SCOPE]
    if caller.role == "canary" and not is_canary_key:
        raise Forbidden(
            f"a canary token mints only for tenant {CANARY_TENANT}, with the scope {CANARY_SCOPE}"
        )
    if caller.role == "manager" or not is_canary_key:
        refuse_reserved(request.tenant_id, request.scopes)
    elif request.expires_at is None or request.expires_at > now + MAX_CANARY_SECONDS:
        raise Invalid.field("expires_at", "a canary key must expire within an hour")


def _check_tenant(write: FeedWrite, caller: Caller, tenant_id: str, spare: float = 0) -> None:
    """Whether the tenant may have another key, with `spare` more than its `max_keys` allowed."""
    if (tenant := write.tenant_rows([tenant_id]).get(tenant_id)) is None:
        return
    self_service.check_standing(caller, tenant)
    most = tenant.max_keys
    if most is None:
        if not caller.tenant_id:
            return
        most = self_service.DEFAULT_MAX_KEYS
    usable = key_rows.KEYS.with_only_columns(sa.func.count()).where(
        keys.c.feed_id == write.feed.id,
        keys.c.tenant_id == tenant_id,
        ~key_rows.IS_REVOKED,
        key_rows.is_unexpired(write.now),
    )
    if not caller.tenant_id:  # a tenant could otherwise pile up keys in their grace
        usable = usable.where(keys.c.rotated_to.is_(None))
    if (write.connection.scalar(usable) or 0) >= most + spare:
        raise Conflict(f"the tenant has its max_keys of {most:,}. Revoke one, or raise max_keys")


def _check_rotatable(row: Row, now: float) -> None:
    if key_rows.is_revoked(row):
        raise Conflict("the key is revoked, which is final. Mint a new one")
    if row.rotated_to:
        raise Conflict(f"the key has been rotated already. Its successor is {row.rotated_to}")
    if row.expires_at is not None and row.expires_at <= now:
        raise Conflict("the key has expired. Extend it first, or mint a new one")


def _key_prefix(write: FeedWrite) -> str:
    return str(_PREFIX.scalar(write.connection, id=write.feed.project_id))


def _add_key(
    write: FeedWrite,
    prefix: str,
    columns: Json,
    attempt: Attempt | None,
    asked: object,
    **details: str,
) -> _Made:
    key, key_id = mint_key(prefix, write.feed.env), new_id("key")
    if attempt:
        key = attempt.new_key(write, asked, key_id, key)
    made = _Made(key_id, lookup_hash(key.encode()), key)
    own = {"id": key_id, "hash": made.hash, "display_prefix": display_prefix(key)}
    write.add_keys([columns | own], minted=True, **details)
    return made


def _repeat(write: FeedWrite, attempt: Attempt | None, asked: object) -> _Made | None:
    """Logs the earlier key again, since its own write may have reached no journal or standby."""
    if not (earlier := attempt and attempt.earlier_key(write, asked)):
        return None
    row, key = earlier
    write.log_key(row.tenant_id, row.hash)
    write.describe("key.create", row.id)
    return _Made(row.id, row.hash, key)
