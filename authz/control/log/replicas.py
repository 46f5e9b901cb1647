"""Which journals there are, and which of them the database may still lack something from.

A replica checks in by saying that the database, in its present incarnation, has all that its
journal has. After a restart, a failover or a restore, each is awaited until it says so again.
"""

import socket
from typing import NamedTuple

import sqlalchemy as sa

from authz.control.db.statement import Row, Statement
from authz.control.db.tables import replicas
from authz.control.log import records
from authz.control.log.entries import NO_FEED, Entry
from authz.control.log.storage import Storage

HEARTBEAT_SECONDS = 5.0

_ALL = Statement(sa.select(replicas))
_KNOWN = Statement(
    sa.select(replicas).where(~replicas.c.forgotten).order_by(replicas.c.name, replicas.c.id)
)


class Journals(NamedTuple):
    incarnation: str
    known: list[Row]

    @property
    def awaited(self) -> list[Row]:
        """While there is one, no receipt is confirmed and no node gets a new lease.

        That holds after a mere restart too, since a restore of the server's files looks the same.
        """
        return [row for row in self.known if row.checked_on != self.incarnation]

    def has_checked_in(self, journal_id: str) -> bool:
        return any((row.id, row.checked_on) == (journal_id, self.incarnation) for row in self.known)


def lineage_of(incarnation: str) -> str:
    """The part that a restart or a failover leaves alone."""
    return incarnation.partition("/")[0]


def read(storage: Storage, connection: sa.Connection) -> Journals:
    return Journals(storage.db.incarnation(connection), _KNOWN.rows(connection))


def note_loss(storage: Storage, connection: sa.Connection) -> None:
    """A version that once was in the log is not. SQLite has no other sign of a restore."""
    update = replicas.update().values(checked_on=None)
    if storage.db.incarnation(connection):
        update = update.where(replicas.c.id == storage.journal.id)
    connection.execute(update)


def reconcile(storage: Storage) -> None:
    """A replica that started after a backup is known only from the journals of the others."""
    journaled = {entry.id: entry.record for entry in storage.journal.entries("replica")}
    with storage.db.read() as connection:
        stored = {row.id: row for row in _ALL.rows(connection)}
        origin = records.origin_of(connection)
    if news := [
        row
        for row in stored.values()
        if journaled.get(row.id, {}).get("rank", []) < [row.changed_at]
    ]:
        storage.journal.add(_entry(row, origin) for row in news)
    for replica_id, record in journaled.items():
        row = stored.get(replica_id)
        if record["origin"] == origin and (row is None or [row.changed_at] < record["rank"]):
            columns = {name: record[name] for name in ("name", "forgotten", "changed_at")}
            insert = storage.db.insert(replicas).values(
                id=replica_id, last_seen_at=record["changed_at"], **columns
            )
            is_older = replicas.c.changed_at < record["changed_at"]
            with storage.db.write(replicated=False) as transaction:
                transaction.connection.execute(
                    insert.on_conflict_do_update(
                        index_elements=["id"], set_=columns, where=is_older
                    )
                )


def check_in(storage: Storage, incarnation: str) -> None:
    """`incarnation` was read before the journal was compared with the database."""
    journal, now = storage.journal, storage.clock()
    name = f"{socket.gethostname()}:{journal.directory.absolute()}"
    with storage.db.write(replicated=False) as transaction:
        connection, changed = transaction.connection, []
        rows = {row.id: row for row in _ALL.rows(connection)}
        own = rows.pop(journal.id, None)
        columns = {"name": name, "checked_on": incarnation, "last_seen_at": now}
        if storage.db.standing(connection).is_replicated:
            columns["saw_standbys_on"] = lineage_of(incarnation)
        if own is None or own.forgotten:
            columns |= {"forgotten": False, "changed_at": _next_change(own, now)}
        write = replicas.update().where(replicas.c.id == own.id) if own else replicas.insert()
        row = connection.execute(write.values(id=journal.id, **columns).returning(replicas)).one()
        if "changed_at" in columns:
            # This journal has taken the place of one that the database lacks nothing of.
            replaced = (
                it for it in rows.values() if (it.name, it.checked_on) == (name, incarnation)
            )
            changed = [row, *(forget(connection, it, now) for it in replaced)]
    publish(storage, changed)
    if own is None or own.checked_on != incarnation:
        storage.announce("acks")
        storage.announce("changes")


def forget(connection: sa.Connection, row: Row, now: float) -> Row:
    update = replicas.update().where(replicas.c.id == row.id).returning(replicas)
    return connection.execute(
        update, {"forgotten": True, "changed_at": _next_change(row, now)}
    ).one()


def publish(storage: Storage, changed: list[Row]) -> None:
    if changed:
        with storage.db.read() as connection:
            origin = records.origin_of(connection)
        storage.journal.add(_entry(row, origin) for row in changed)
        storage.announce("accounts")


def _next_change(row: Row | None, now: float) -> float:
    return max(now, row.changed_at + 0.001 if row else 0)


def _entry(row: Row, origin: str) -> Entry:
    record = records.record_of(row, ("name", "forgotten", "changed_at"))
    return Entry("replica", NO_FEED, row.id, record | {"origin": origin, "rank": [row.changed_at]})
