"""Puts back into a feed what this replica's journal has and the database has lost.

The journal remembers versions of each feed, its witnesses. A log that lacks one has been restored
or has failed over, and this replica neither serves nor writes that feed until it has been replayed.
A replay changes only what is older in the database, so it is safe to repeat and in any order.
"""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import sqlalchemy as sa
import structlog

from authz.control import metrics
from authz.control.db import key_rows
from authz.control.db.database import to_json
from authz.control.db.tables import plans, tenant_revocations
from authz.control.log import records, replicas
from authz.control.log.audit import Actor
from authz.control.log.entries import Entry, Revocation, lost_columns, only_revocation
from authz.control.log.feed_write import SECOND, FeedWrite, logged_versions
from authz.control.log.storage import Feed, Storage
from authz.runtime.values import Json

log = structlog.get_logger()

JOURNAL = Actor("journal")

_BULK_ENTRIES_A_COMMIT = 10


def repair(storage: Storage, feed: Feed) -> bool:
    """Replay the journal if the feed has lost anything. Says whether it had."""
    if _is_intact(storage, feed):
        return False
    with storage.replaying:
        while not _is_intact(storage, feed):
            _replay(storage, feed)
    storage.wake("accounts")
    return True


def step_past_the_lost_history(storage: Storage, feed: Feed) -> None:
    """A key that is minted now must outlive a revocation of its tenant in the same second."""
    with _writing(storage, feed) as write:
        _skip_a_second(write)


def storable(columns: Json) -> Json:
    return columns | {"stamps": to_json(columns["stamps"])} if "stamps" in columns else columns


def trusted(entry: Entry, origin: str) -> Json:
    """A journal that is given another installation's database grants nothing in it."""
    return entry.record if entry.record.get("origin") == origin else only_revocation(entry.record)


def _is_intact(storage: Storage, feed: Feed) -> bool:
    witnesses = storage.journal.position(feed.name).witnesses
    with storage.db.read() as connection:
        return logged_versions(connection, feed, witnesses) == witnesses


def _replay(storage: Storage, feed: Feed) -> None:
    journal, keys, tenants = storage.journal, 0, 0
    witnesses = journal.position(feed.name).witnesses
    with _writing(storage, feed) as first:
        _skip_a_second(first, *witnesses)
        replicas.note_loss(storage, first.connection)
    for page in journal.pages("plan", feed.name):
        with _writing(storage, feed) as write:
            metrics.reapplied.labels("plan").inc(_put_back_plans(write, page))
    for page in journal.pages("tenant", feed.name):
        with _writing(storage, feed) as write:
            tenants += _put_back_tenants(write, page)
    for page in journal.pages("tenant_revocation", feed.name):
        with _writing(storage, feed) as write:
            tenants += _put_back_revocations(write, page)
    for page in journal.pages("key", feed.name):
        with _writing(storage, feed) as write:
            keys += _put_back_keys(write, page)
    # Last, so that a key which was minted after the backup comes back whole, and then dies.
    for page in journal.pages("bulk_revocation", feed.name, _BULK_ENTRIES_A_COMMIT):
        with _writing(storage, feed) as write:
            keys += _revoke_again(write, [key for entry in page for key in entry.record["keys"]])
    with _writing(storage, feed) as write:
        write.mark()
        write.audit("journal.apply", None, keys=keys, tenants=tenants)
        is_one_history = logged_versions(write.connection, feed, [first.version])
    if is_one_history:  # else there has been another restore meanwhile
        journal.advance(feed.name, write.version, witnesses)
    metrics.reapplied.labels("key").inc(keys)
    metrics.reapplied.labels("tenant").inc(tenants)
    log.warning("journal_applied", feed=feed.name, keys=keys, tenants=tenants)


def _skip_a_second(write: FeedWrite, *lost_versions: int) -> None:
    """So that no epoch of the lost history is given out again."""
    write.mark(above=max([write.next_version, *lost_versions]) + SECOND)


@contextmanager
def _writing(storage: Storage, feed: Feed) -> Iterator[FeedWrite]:
    # These writes wait for no standby, and are not journaled: the journal stands behind them.
    with storage.db.write(replicated=False) as transaction:
        write = FeedWrite(transaction, feed, JOURNAL, storage.clock)
        yield write
        write.finish(with_receipt=False)
    if write.log:
        storage.announce("changes")


def _put_back_plans(write: FeedWrite, entries: Sequence[Entry]) -> int:
    origin, count = records.origin_of(write.connection), 0
    rows = write.connection.execute(sa.select(plans).where(plans.c.feed_id == write.feed.id))
    held = {row.id: row for row in rows}
    for entry in entries:
        row, record = held.get(entry.id), trusted(entry, origin)
        if lost := lost_columns(
            records.record_of(row, records.PLAN_COLUMNS) if row else {}, record
        ):
            write.put_plan(entry.id, row, storable(lost))
            write.audit("plan.restore", entry.id)
            count += 1
    return count


def _put_back_tenants(write: FeedWrite, entries: Sequence[Entry]) -> int:
    origin, count = records.origin_of(write.connection), 0
    journaled = {entry.id: record for entry in entries if (record := trusted(entry, origin))}
    write.tenant_epochs(journaled)
    for row in write.tenant_rows(journaled).values():
        if lost := lost_columns(records.record_of(row, records.TENANT_COLUMNS), journaled[row.id]):
            write.update_tenant(row.id, storable(lost))
            write.audit("tenant.restore", row.id, fields=_names(lost))
            count += 1
    return count


def _put_back_revocations(write: FeedWrite, entries: Sequence[Entry]) -> int:
    epochs = write.tenant_epochs({entry.record["tenant_id"] for entry in entries})
    past = tenant_revocations.c
    query = sa.select(past.tenant_id, past.epoch).where(
        past.feed_id == write.feed.id, past.tenant_id.in_(epochs)
    )
    held = {f"{tenant_id}/{epoch}" for tenant_id, epoch in write.connection.execute(query)}
    lost = [entry.record for entry in entries if entry.id not in held]
    for revocation in sorted(lost, key=lambda it: it["epoch"]):
        write.add_tenant_revocation(revocation, epochs[revocation["tenant_id"]])
    return len(lost)


def _put_back_keys(write: FeedWrite, entries: Sequence[Entry]) -> int:
    origin = records.origin_of(write.connection)
    journaled = {bytes.fromhex(it.id): record for it in entries if (record := trusted(it, origin))}
    held = write.key_rows(journaled)
    missing: list[Json] = []
    revoked, count = [], 0
    for key_hash, record in journaled.items():
        if (row := held.get(key_hash)) is None:
            missing.append(_whole_key(record, write.now) | {"hash": key_hash})
        elif lost := lost_columns(records.key_record(row), record):
            count += 1
            if lost.keys() == {"state", "revoked_at"}:
                revoked.append((row, lost["revoked_at"]))
            else:
                write.update_key(row, storable(lost))
                action = "key.revoke" if "revoked_at" in lost else "key.restore"
                write.audit(action, row.id, fields=_names(lost))
                if "revoked_at" in lost:
                    write.tell("key.revoked", [(row.id, row.tenant_id)], reason="restored")
    write.revoke_keys_as_of(revoked, reason="restored")
    _insert_missing(write, missing)
    return count + len(missing)


def _revoke_again(write: FeedWrite, revocations: Sequence[Revocation]) -> int:
    journaled = {bytes.fromhex(it[0]): it for it in revocations}
    held = key_rows.by_hash(write.connection, write.feed.id, journaled, brief=True)
    lost, missing = [], []
    for key_hash, (_, key_id, tenant_id, at) in journaled.items():
        if (row := held.get(key_hash)) is None:
            record = {"id": key_id, "tenant_id": tenant_id, "state": "revoked", "revoked_at": at}
            missing.append(_whole_key(record, write.now) | {"hash": key_hash})
        elif at < (key_rows.revoked_at(row) or math.inf):
            lost.append((row, at))
    write.revoke_keys_as_of(lost, reason="restored")
    _insert_missing(write, missing)
    return len(lost) + len(missing)


def _insert_missing(write: FeedWrite, missing: Sequence[Json]) -> None:
    if missing:
        write.tenant_epochs({key["tenant_id"] for key in missing})
        write.insert_keys(missing, reason="restored")
        write.audit("key.restore", *(key["id"] for key in missing if not key["revoked_at"]))
        write.audit("key.revoke", *(key["id"] for key in missing if key["revoked_at"]))


def _whole_key(record: Json, now: float) -> Json:
    """Of a revocation, the journal may know no more than the key's id and tenant."""
    blank = {"epoch": 0, "scopes": "[]", "created_at": now, "updated_at": now}
    return storable({name: record.get(name, blank.get(name)) for name in records.KEY_COLUMNS})


def _names(columns: Json) -> list[str]:
    return sorted(columns.keys() - {"stamps", "folded_name"})
