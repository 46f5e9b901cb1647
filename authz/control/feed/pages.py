"""Snapshot and delta pages, as JSON.

Keys are read before their tenants and after the page's version, so no record is older than what
the page claims.
"""

import base64
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import NamedTuple

import orjson
import sqlalchemy as sa
from orjson import Fragment
from pydantic import TypeAdapter

from authz.control import key_rows
from authz.control.changes import logged_versions
from authz.control.context import Control, Feed, Json
from authz.control.db.database import Query, Row, slices
from authz.control.db.tables import IS_REVOCATION, changes, keys, tenants
from authz.control.errors import Invalid, TooLarge
from authz.core.fields import CANARY_TENANT
from authz.feed.requests import MAX_ANSWER_BYTES, MAX_PAGE_KEYS, Version

MAX_AHEAD = 100
# The rest of an answer's limit is for its tenants, `ahead` and `fleet`.
MAX_RECORD_BYTES = MAX_ANSWER_BYTES // 2

_KEY_COLUMNS = [
    keys.c[name]
    for name in (
        *("id", "hash", "tenant_id", "state", "epoch", "scopes", "revoked_at", "expires_at"),
        *("rate_limits", "allowed_cidrs", "metadata"),
    )
]
_TENANT_ID = 2
_LOG: Query = sa.select(
    changes.c.version, changes.c.kind, changes.c.tenant_id, changes.c.hash, keys.c.in_feed
).add_columns(*_KEY_COLUMNS)
_LOG = _LOG.select_from(
    changes.outerjoin(
        keys, (keys.c.hash == changes.c.hash) & (changes.c.feed_id == key_rows.UNINDEXED_FEED_ID)
    )
)


class Cursor(NamedTuple):
    version: Version
    tenant_id: str  # empty in a project-wide walk
    seq: Version

    def encode(self) -> str:
        return base64.urlsafe_b64encode(orjson.dumps(tuple(self))).decode()


_CURSOR = TypeAdapter(Cursor)


def decode_cursor(text: str) -> Cursor:
    try:
        return _CURSOR.validate_json(base64.urlsafe_b64decode(text))
    except ValueError:
        raise Invalid.field("cursor", "this is not a next_cursor of this feed") from None


def with_canary(tenant_ids: Collection[str]) -> tuple[str, ...]:
    return tuple(sorted({*tenant_ids, CANARY_TENANT})) if tenant_ids else ()


def snapshot_page(
    control: Control, feed: Feed, tenant_ids: Sequence[str], start: Cursor, max_keys: int | None
) -> Json:
    limit = min(max_keys or MAX_PAGE_KEYS, MAX_PAGE_KEYS)
    with control.db.read() as connection:
        rows = _keys_after(connection, feed, tenant_ids, start, limit + 1)
        records = _within_size(_key_json(*row[:-1]) for row in rows[:limit])
        more = len(records) < len(rows)
        if more and max_keys is None:
            raise TooLarge(
                "the snapshot does not fit one page. Send max_keys and follow the cursor"
            )
        rows = rows[: len(records)]
        owners = _read_tenants(connection, feed, {row[_TENANT_ID] for row in rows})
    next_cursor = None
    if more:
        last = rows[-1]
        next_cursor = Cursor(start.version, last.tenant_id if tenant_ids else "", last.seq).encode()
    return {
        "version": start.version,
        "tenants": list(owners.values()),
        "keys": _array(records),
        "next_cursor": next_cursor,
    }


def _keys_after(
    connection: sa.Connection, feed: Feed, tenant_ids: Sequence[str], start: Cursor, limit: int
) -> Sequence[Row]:
    query = (
        sa.select(*_KEY_COLUMNS, keys.c.seq)
        .where(keys.c.feed_id == feed.id, keys.c.in_feed)
        .order_by(keys.c.seq)
    )
    if not tenant_ids:
        return connection.execute(query.where(keys.c.seq > start.seq).limit(limit)).all()
    rows: list[Row] = []
    for tenant_id in tenant_ids:
        if tenant_id >= start.tenant_id and len(rows) < limit:
            after = start.seq if tenant_id == start.tenant_id else 0
            own = query.where(keys.c.tenant_id == tenant_id, keys.c.seq > after)
            rows += connection.execute(own.limit(limit - len(rows))).all()
    return rows


def empty_delta(version: int) -> Json:
    return {"version": version, "more": False, "tenants": [], "changes": [], "ahead": []}


def delta_page(
    control: Control, feed: Feed, tenant_ids: Sequence[str], since: int, head: int, limit: int
) -> Json | None:
    """None if the log does not have `since`."""
    log = _LOG.where(changes.c.feed_id == feed.id, changes.c.version <= head)
    log = log.where(changes.c.tenant_id.in_(tenant_ids) if tenant_ids else changes.c.kind != "mark")
    with control.db.read() as connection:
        oldest = log.where(changes.c.version > since).order_by(changes.c.version)
        rows = connection.execute(oldest.limit(limit + 1)).all()
        # Asked afterwards, because pruning may have been at work meanwhile.
        if not logged_versions(connection, feed, [since]):
            return None
        owners = _read_tenants(connection, feed, {row[_TENANT_ID] for row in rows})
        records = _within_size(_changes_json(rows[:limit], owners))
        more = len(records) < len(rows)
        version = rows[len(records) - 1].version if more else head
        ahead: list[Row] = []
        if more:
            newest = log.where(changes.c.version > version, IS_REVOCATION)
            found = connection.execute(newest.order_by(changes.c.version.desc()).limit(MAX_AHEAD))
            ahead = [row for row in found if row.kind == "tenant" or row.in_feed]
            owners |= _read_tenants(connection, feed, {row[_TENANT_ID] for row in ahead})
    return {
        "version": version,
        "more": more,
        "tenants": list(owners.values()),
        "changes": _array(records),
        "ahead": _array(_changes_json(ahead, owners)),
    }


def count_keys(control: Control, feed: Feed, tenant_ids: Sequence[str]) -> int:
    query = (
        sa.select(sa.func.count())
        .select_from(keys.outerjoin(tenants, key_rows.OWN_TENANT))
        .where(
            keys.c.feed_id == feed.id, ~key_rows.IS_REVOKED, key_rows.is_unexpired(control.clock())
        )
    )
    if tenant_ids:
        query = query.where(keys.c.tenant_id.in_(tenant_ids))
    return int(control.db.rows(query)[0][0])


def _changes_json(rows: Iterable[Row], owners: dict[str, Json]) -> Iterator[bytes]:
    for _, kind, tenant_id, key_hash, in_feed, *key in rows:
        if kind == "tenant":
            tenant = owners.get(tenant_id, {"id": tenant_id, "epoch": 0})
            yield orjson.dumps({"kind": "tenant", "tenant": tenant})
        elif in_feed:
            yield b'{"kind":"key","key":%b}' % _key_json(*key)
        else:
            yield orjson.dumps({"kind": "remove", "hash": key_hash.hex()})


def _key_json(
    key_id: str,
    key_hash: bytes,
    tenant_id: str,
    state: str,
    epoch: int,
    scopes: str,
    revoked_at: float | None,
    expires_at: float | None,
    rate_limits: str | None,
    allowed_cidrs: str | None,
    metadata: str | None,
) -> bytes:
    record: Json = {
        "id": key_id,
        "hash": key_hash.hex(),
        "tenant_id": tenant_id,
        "state": state,
        "epoch": epoch,
        "scopes": Fragment(scopes),
    }
    restrictions: Json = {}
    if expires_at is not None:
        restrictions["expires_at"] = expires_at
    if rate_limits:
        restrictions["rate_limits"] = Fragment(rate_limits)
    if allowed_cidrs:
        restrictions["allowed_cidrs"] = Fragment(allowed_cidrs)
    if restrictions:
        record["restrictions"] = restrictions
    if revoked_at is not None:
        record["revoked_at"] = revoked_at
    if metadata:
        record["metadata"] = Fragment(metadata)
    return orjson.dumps(record)


def _read_tenants(connection: sa.Connection, feed: Feed, ids: Collection[str]) -> dict[str, Json]:
    """Those that differ from the default."""
    query = sa.select(tenants).where(
        tenants.c.feed_id == feed.id,
        (tenants.c.epoch > 0)
        | tenants.c.disabled
        | (tenants.c.stale_reads != "allow")
        | tenants.c.rate_limits.is_not(None),
    )
    return {
        row.id: _tenant_message(row)
        for some in slices(list(ids), MAX_PAGE_KEYS)
        for row in connection.execute(query.where(tenants.c.id.in_(some)))
    }


def _tenant_message(row: Row) -> Json:
    restrictions: Json = {}
    if row.disabled:
        restrictions["disabled"] = True
    if row.stale_reads != "allow":
        restrictions["stale_reads"] = row.stale_reads
    if row.rate_limits:
        restrictions["rate_limits"] = Fragment(row.rate_limits)
    optional = {"revoked_at": row.revoked_at, "restrictions": restrictions}
    return {"id": row.id, "epoch": row.epoch} | {name: v for name, v in optional.items() if v}


def _within_size(records: Iterable[bytes]) -> list[bytes]:
    kept, size = [], 0
    for record in records:
        size += len(record)
        if size > MAX_RECORD_BYTES:
            break
        kept.append(record)
    return kept


def _array(records: Iterable[bytes]) -> Fragment:
    return Fragment(b"[%b]" % b",".join(records))
