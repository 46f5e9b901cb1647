"""A key's row: how it is read and judged."""

from collections.abc import Collection

import sqlalchemy as sa

from authz.control.db.among import among
from authz.control.db.statement import Query, Row, Statement, row_maker
from authz.control.db.tables import feeds, keys, tenant_revocations, tenants
from authz.core.records import retention_seconds
from authz.runtime.values import Json

# Arithmetic hides the column from the planner, which might otherwise scan the feed's whole index.
UNINDEXED_FEED_ID = keys.c.feed_id + 0

# Or it might take a new feed to have few tenants, and read through them all for each key.
OWN_TENANT = (tenants.c.id == keys.c.tenant_id) & (tenants.c.feed_id == UNINDEXED_FEED_ID)
IS_REVOKED = (keys.c.state == "revoked") | (keys.c.epoch < tenants.c.epoch)

_KILLED_AT = (
    sa.select(tenant_revocations.c.revoked_at)
    .where(
        tenant_revocations.c.feed_id == keys.c.feed_id,
        tenant_revocations.c.tenant_id == keys.c.tenant_id,
        tenant_revocations.c.epoch > keys.c.epoch,
    )
    .order_by(tenant_revocations.c.epoch)
    .limit(1)
    .correlate(keys)
    .scalar_subquery()
)

# Outer joins, so that the database starts from the keys and their indexes.
KEYS: Query = sa.select(
    keys,
    feeds.c.project_id,
    feeds.c.env,
    tenants.c.epoch.label("tenant_epoch"),
    sa.case((keys.c.epoch < tenants.c.epoch, _KILLED_AT)).label("tenant_revoked_at"),
    tenants.c.disabled.label("tenant_disabled"),
).select_from(keys.outerjoin(tenants, OWN_TENANT).outerjoin(feeds, feeds.c.id == keys.c.feed_id))

# All that it takes to revoke a key, and to say which it was.
BRIEF = KEYS.with_only_columns(
    *(keys.c[name] for name in ("seq", "id", "hash", "tenant_id", "name", "display_prefix")),
    *(KEYS.selected_columns[name] for name in ("state", "epoch", "revoked_at")),
    *(KEYS.selected_columns[name] for name in ("tenant_epoch", "tenant_revoked_at")),
)
IS_IN_FEED = sa.bindparam("feed") == UNINDEXED_FEED_ID

BY_ID = Statement(KEYS.where(keys.c.id == sa.bindparam("id")))
_BY_HASH, _BRIEF_BY_HASH = (
    Statement(it.where(IS_IN_FEED, among(keys.c.hash, "hashes"))) for it in (KEYS, BRIEF)
)
_NAMES = KEYS.selected_columns.keys()
_make_row = row_maker(*_NAMES)


def in_feeds(*feed_ids: int) -> sa.ColumnElement[bool]:
    """For a query that has a better index than the feed's."""
    return UNINDEXED_FEED_ID.in_(feed_ids)


def by_hash(
    connection: sa.Connection, feed_id: int, hashes: Collection[bytes], *, brief: bool = False
) -> dict[bytes, Row]:
    statement = _BRIEF_BY_HASH if brief else _BY_HASH
    return {row.hash: row for row in statement.rows(connection, feed=feed_id, hashes=list(hashes))}


def changed(row: Row, columns: Json) -> Row:
    return _make_row(map(columns.get, _NAMES, row))


def is_revoked(row: Row) -> bool:
    return bool(row.state == "revoked" or row.epoch < row.tenant_epoch)


def revoked_at(row: Row) -> float | None:
    """By itself or with its tenant, whichever came first."""
    own, shared = row.revoked_at, row.tenant_revoked_at
    return min(own, shared) if own and shared else own or shared  # type: ignore[no-any-return]


def is_unexpired(now: float) -> sa.ColumnElement[bool]:
    return keys.c.expires_at.is_(None) | (keys.c.expires_at > now)


def prune_time(tenant_id: str, ended_at: float | None) -> float | None:
    return None if ended_at is None else ended_at + retention_seconds(tenant_id)
