"""Copying into the journal the revocations that the database has, whoever wrote them."""

from collections.abc import Sequence

import sqlalchemy as sa

from authz.control import key_rows
from authz.control.changes import logged_versions
from authz.control.context import Control, Feed
from authz.control.db.database import SLICE, Query, Row
from authz.control.db.tables import IS_REVOCATION, changes, keys, tenants
from authz.control.journal import RevokedKey, RevokedTenant

_REVOKED_KEYS: Query = key_rows.KEYS.where(key_rows.IS_REVOKED).with_only_columns(
    keys.c.hash,
    keys.c.id,
    keys.c.tenant_id,
    sa.func.coalesce(keys.c.revoked_at, tenants.c.revoked_at),
    keys.c.seq,
)


def copy_revocations(control: Control, feed: Feed, head: int) -> None:
    """Ends early if the replica is stopping."""
    copied = control.journal.position(feed.name).copied
    with control.db.read() as connection:
        log_reaches_back = logged_versions(connection, feed, [copied])
    if log_reaches_back:
        _copy_from_log(control, feed, copied, head)
    else:
        _copy_tenants(control, feed, tenants.c.revoked_at.is_not(None))
        _copy_keys(control, feed)


def _copy_from_log(control: Control, feed: Feed, after: int, head: int) -> None:
    query = (
        sa.select(changes)
        .where(changes.c.feed_id == feed.id, changes.c.version <= head, IS_REVOCATION)
        .order_by(changes.c.version)
        .limit(SLICE)
    )
    while not control.stopping.is_set() and (
        entries := control.db.rows(query.where(changes.c.version > after))
    ):
        if hashes := [entry.hash for entry in entries if entry.kind == "key"]:
            named = _REVOKED_KEYS.where(keys.c.hash.in_(hashes), key_rows.in_feeds(feed.id))
            _add_keys(control, feed, control.db.rows(named))
        if tenant_ids := {entry.tenant_id for entry in entries if entry.kind == "tenant"}:
            _copy_tenants(control, feed, tenants.c.id.in_(tenant_ids))
        for tenant_id in tenant_ids:
            # A restore may lose these keys, and an import must not then bring them back.
            _copy_keys(control, feed, keys.c.tenant_id == tenant_id)
        after = entries[-1].version


def _copy_tenants(control: Control, feed: Feed, condition: sa.ColumnElement[bool]) -> None:
    query = sa.select(tenants.c.id, tenants.c.epoch, tenants.c.revoked_at)
    if rows := control.db.rows(query.where(tenants.c.feed_id == feed.id, condition)):
        control.journal.add(feed.name, tenants=[RevokedTenant(*row) for row in rows])


def _copy_keys(control: Control, feed: Feed, *conditions: sa.ColumnElement[bool]) -> None:
    query = _REVOKED_KEYS.where(keys.c.feed_id == feed.id, *conditions).order_by(keys.c.seq)
    after = 0
    while not control.stopping.is_set() and (
        rows := control.db.rows(query.where(keys.c.seq > after).limit(SLICE))
    ):
        _add_keys(control, feed, rows)
        after = rows[-1].seq


def _add_keys(control: Control, feed: Feed, rows: Sequence[Row]) -> None:
    control.journal.add(feed.name, [RevokedKey(*row[:-1]) for row in rows])
