"""Dropping what is no longer needed, a slice at a time. Any replica may do it."""

from collections.abc import Sequence

import sqlalchemy as sa

from authz.control import fleet, key_rows, registry
from authz.control.access import system
from authz.control.changes import microseconds
from authz.control.context import Control, Feed
from authz.control.db.database import SLICE, Row
from authz.control.db.tables import changes, idempotency, keys, nodes, tenants
from authz.control.minting import IDEMPOTENCY_SECONDS
from authz.control.recovery import feed_write
from authz.core.fields import CANARY_TENANT
from authz.core.records import retention_seconds

DEPARTED_NODE_SECONDS = 86_400

_PRUNING = system("pruning")


def prune(control: Control, log_retention: float) -> None:
    now = control.clock()
    for feed in control.feeds():
        _prune_ended_keys(control, feed, now)
        _prune_revoked_tenants(control, feed, now)
        _prune_log(control, feed, now - log_retention)
        _retire_old_nodes(control, feed, now)
    with control.db.write(replicated=False) as transaction:
        execute = transaction.connection.execute
        execute(idempotency.delete().where(idempotency.c.created_at < now - IDEMPOTENCY_SECONDS))
        execute(nodes.delete().where(nodes.c.left_at < now - DEPARTED_NODE_SECONDS))
    control.journal.prune(now - retention_seconds(CANARY_TENANT), now - DEPARTED_NODE_SECONDS)


def _prune_ended_keys(control: Control, feed: Feed, now: float) -> None:
    due = keys.c.prune_at <= now
    query = sa.select(keys.c.seq).where(due, key_rows.in_feeds(feed.id)).limit(SLICE)
    while not control.stopping.is_set() and (rows := control.db.rows(query)):
        _remove_keys(control, feed, rows, due)


def _prune_revoked_tenants(control: Control, feed: Feed, now: float) -> None:
    due = sa.select(tenants).where(
        tenants.c.revoked_at <= now - retention_seconds(),
        tenants.c.pruned_epoch < tenants.c.epoch,
        tenants.c.feed_id == feed.id,
    )
    for tenant in control.db.rows(due):
        killed = (keys.c.epoch < tenant.epoch) & keys.c.in_feed
        own = (keys.c.tenant_id == tenant.id) & (keys.c.feed_id == feed.id)
        query = sa.select(keys.c.seq).where(own, killed).order_by(keys.c.seq).limit(SLICE)
        after = 0
        while rows := control.db.rows(query.where(keys.c.seq > after)):
            if control.stopping.is_set():
                return
            _remove_keys(control, feed, rows, killed)
            after = rows[-1].seq
        with feed_write(control, feed, _PRUNING, replicated=False) as write:
            write.change_tenant(tenant.id, {"pruned_epoch": tenant.epoch})


def _remove_keys(
    control: Control, feed: Feed, rows: Sequence[Row], still_due: sa.ColumnElement[bool]
) -> None:
    chosen = keys.c.seq.in_([row.seq for row in rows])
    with feed_write(control, feed, _PRUNING, replicated=False) as write:
        removed = write.connection.execute(
            keys.update()
            .where(chosen, still_due)
            .values(in_feed=False, prune_at=None)
            .returning(keys.c.seq, keys.c.tenant_id, keys.c.hash)
        ).all()
        for key in removed:
            write.log_key(key.tenant_id, key.hash)
        # The canary's keys never opened anything, and there is no end to them.
        if canaries := [key.seq for key in removed if key.tenant_id == CANARY_TENANT]:
            write.connection.execute(keys.delete().where(keys.c.seq.in_(canaries)))


def _prune_log(control: Control, feed: Feed, before: float) -> None:
    """The version that was current at `before` stays, since a node may still be at it."""
    own = changes.c.feed_id == feed.id
    limit = min(microseconds(before), control.journal.position(feed.name).copied)
    oldest = (
        sa.select(changes.c.version)
        .where(own, changes.c.version <= limit)
        .order_by(changes.c.version)
        .limit(10 * SLICE)
    )
    while not control.stopping.is_set() and len(rows := control.db.rows(oldest)) > 1:
        with control.db.write(replicated=False) as transaction:
            transaction.connection.execute(
                changes.delete().where(own, changes.c.version < rows[-1].version)
            )


def _retire_old_nodes(control: Control, feed: Feed, now: float) -> None:
    lapsed = nodes.c.left_at.is_(None) & (nodes.c.lease_until < now)
    if not control.db.row(sa.select(nodes).where(nodes.c.feed_id == feed.id, lapsed).limit(1)):
        return
    with registry.fleet_write(control, feed) as write:
        silent = registry.read_nodes(write.connection, feed, lapsed)
        if too_old := [node for node in silent if fleet.is_too_old(node, now)]:
            write.remove(too_old)
