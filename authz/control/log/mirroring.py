"""Brings what other replicas wrote into this one's journal, so that any one journal will do."""

from collections.abc import Iterator
from functools import partial

import sqlalchemy as sa

from authz.control.db import key_rows
from authz.control.db.database import SLICE, slices
from authz.control.db.statement import Query, Row, fetch
from authz.control.db.tables import IS_JOURNALED, changes, keys, tenants
from authz.control.log import records
from authz.control.log.entries import Entry
from authz.control.log.feed_write import HEAD, logged_versions
from authz.control.log.storage import Feed, Storage

_IS_NO_MERE_IMPORT = keys.c.stamps.is_not(None) | key_rows.IS_REVOKED


def mirror(storage: Storage, feed: Feed) -> None:
    """One connection reads it all, so it all comes from one history of the database."""
    journal = storage.journal
    with storage.db.read() as connection:
        head = _head(connection, feed)
        if head <= (copied := journal.position(feed.name).copied):
            return

        def keep(entries: list[Entry], copied: int = 0) -> None:
            # Rows can be newer than `head`, and a restore that lost only those must be noticed too.
            witnesses, witness = journal.position(feed.name).witnesses, _head(connection, feed)
            seen = logged_versions(connection, feed, witnesses)
            journal.advance(
                feed.name, witness, {it for it in seen if it <= witness}, entries, copied
            )

        reaches_back = logged_versions(connection, feed, [copied])
        batches = _since(connection, feed, copied, head) if reaches_back else _all(connection, feed)
        for entries in batches:
            if storage.stopping.is_set():
                return
            keep(entries)
        keep([], head)


def copy_dead_keys(storage: Storage, feed: Feed, tenant_id: str) -> None:
    """A restore may lose a revoked tenant's keys, and an import must not then bring them back."""
    with storage.db.read() as connection:
        for entries in _dead_keys(connection, feed, tenant_id):
            storage.journal.add(entries)


def _head(connection: sa.Connection, feed: Feed) -> int:
    return int(HEAD.scalar(connection, feed=feed.id))


def _since(connection: sa.Connection, feed: Feed, after: int, head: int) -> Iterator[list[Entry]]:
    query = (
        sa.select(changes)
        .where(changes.c.feed_id == feed.id, changes.c.version <= head, IS_JOURNALED)
        .order_by(changes.c.version)
        .limit(SLICE)
    )
    while log := connection.execute(query.where(changes.c.version > after)).mappings().all():
        yield records.outcomes(
            connection,
            feed,
            log,
            partial(key_rows.by_hash, connection, feed.id),
            lambda hashes: records.revocations(connection, feed, hashes).values(),
        )
        revoked = {it["tenant_id"] for it in log if it["kind"] == "tenant" and it["is_revocation"]}
        for tenant_id in revoked:
            yield from _dead_keys(connection, feed, tenant_id)
        after = log[-1]["version"]


def _all(connection: sa.Connection, feed: Feed) -> Iterator[list[Entry]]:
    yield records.plan_entries(connection, feed, records.origin_of(connection))
    changed = tenants.c.stamps.is_not(None) | tenants.c.revoked_at.is_not(None)
    ids = connection.scalars(sa.select(tenants.c.id).where(tenants.c.feed_id == feed.id, changed))
    for some in slices(ids.all()):
        yield records.tenant_entries(connection, feed, some, records.origin_of(connection))
    origin, query = records.origin_of(connection), key_rows.KEYS.where(_IS_NO_MERE_IMPORT)
    for rows in _pages(connection, feed, query):
        yield records.key_entries(feed, rows, origin)


def _dead_keys(connection: sa.Connection, feed: Feed, tenant_id: str) -> Iterator[list[Entry]]:
    query = key_rows.BRIEF.where(keys.c.tenant_id == tenant_id, key_rows.IS_REVOKED)
    for rows in _pages(connection, feed, query):
        if len(rows) >= records.BULK:
            yield [records.bulk_entry(feed, records.revocations_of(rows).values())]
        else:
            whole = key_rows.by_hash(connection, feed.id, [row.hash for row in rows])
            yield records.key_entries(feed, whole.values(), records.origin_of(connection))


def _pages(connection: sa.Connection, feed: Feed, query: Query) -> Iterator[list[Row]]:
    query, after = query.where(keys.c.feed_id == feed.id).order_by(keys.c.seq).limit(SLICE), 0
    while rows := fetch(connection, query.where(keys.c.seq > after)):
        yield rows
        after = rows[-1].seq
