"""The one way to write: in a transaction, then to the journal, before the caller is answered."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Generic, NamedTuple

from sqlalchemy.exc import SQLAlchemyError

from authz.api.errors import NoQuorum, OutcomeUnknown, Problem
from authz.api.operation import AnswerT
from authz.control.db.tables import receipts
from authz.control.log import records, replay
from authz.control.log.account_write import AccountWrite
from authz.control.log.audit import Actor
from authz.control.log.entries import Entry
from authz.control.log.feed_write import Commit, FeedWrite, logged_versions
from authz.control.log.storage import Feed, Storage


class Written(NamedTuple, Generic[AnswerT]):
    """A write's answer, and the commits that a receipt for it must cover."""

    body: AnswerT
    commits: Sequence[Commit]


@contextmanager
def feed_write(
    storage: Storage, feed: Feed, actor: Actor, *, upkeep: bool = False
) -> Iterator[FeedWrite]:
    """A transaction on a feed that lacks nothing which this replica's journal has.

    `upkeep` is the control plane's own work: it has no receipt and waits for no standby.
    """
    entries: list[Entry] | None = None
    try:
        while entries is None:
            with storage.db.write(replicated=not upkeep) as transaction:
                write = FeedWrite(transaction, feed, actor, storage.clock)
                witnesses = storage.journal.position(feed.name).witnesses
                if logged_versions(write.connection, feed, witnesses) == witnesses:
                    yield write
                    write.finish(with_receipt=not upkeep)
                    entries = records.outcomes(
                        write.connection, feed, write.log, write.key_rows, write.revocations
                    )
            if entries is None:
                replay.repair(storage, feed)
    except OutcomeUnknown as error:
        # If the commit did not happen, its version is in no log, and the journal replays it.
        if entries is not None:
            _publish(storage, write, entries, witnesses)
            if isinstance(error, NoQuorum):
                _note_no_quorum(storage, write)
        raise
    _publish(storage, write, entries, witnesses)


def _publish(
    storage: Storage, write: FeedWrite, entries: list[Entry], witnesses: frozenset[int]
) -> None:
    if write.log:
        storage.own_heads[write.feed] = write.version
        storage.announce("changes")
    name, began = write.feed.name, write.began_at_version
    start, end = storage.own_runs.get(name, (began, began))
    start = start if end == began else began
    # The hashes of a revoked tenant's keys are copied later, by the mirror if the caller fails to.
    is_whole = not any(entry.kind == "tenant_revocation" for entry in entries)
    if entries:
        has_no_gap = is_whole and start <= storage.journal.position(name).copied <= began
        storage.journal.advance(name, write.version, witnesses, entries, write.version * has_no_gap)
    if is_whole:
        storage.own_runs[name] = start, write.version


def _note_no_quorum(storage: Storage, write: FeedWrite) -> None:
    versions = receipts.c.version.between(write.began_at_version + 1, write.version)
    own = receipts.c.feed_id == write.feed.id, versions
    with suppress(SQLAlchemyError, Problem), storage.db.write(replicated=False) as transaction:
        transaction.connection.execute(receipts.update().where(*own), {"durability": "local"})


@contextmanager
def account_write(
    storage: Storage, actor: Actor, *, replicated: bool = True
) -> Iterator[AccountWrite]:
    """A transaction on projects, tokens and webhooks."""
    entries: list[Entry] = []
    try:
        with storage.db.write(replicated=replicated) as transaction:
            write = AccountWrite(storage.db, transaction, actor, storage.clock())
            yield write
            entries = records.account_entries(write.connection, write.changed_ids)
    finally:
        if entries:
            storage.journal.add(entries)
            storage.announce("accounts")
            storage.announce("changes")  # which closes the streams of a revoked token
