"""PostgreSQL: several replicas, and commits that wait for a quorum of standbys."""

import math
import secrets
import select
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from typing import Any, cast, get_args

import orjson
import psycopg
import sqlalchemy as sa
import structlog
from sqlalchemy.dialects import postgresql
from sqlalchemy.engine.interfaces import DBAPIConnection
from sqlalchemy.exc import InvalidatePoolError, SQLAlchemyError
from sqlalchemy.pool import ConnectionPoolEntry
from sqlalchemy.types import TypeEngine

from authz.api.errors import NoQuorum, OutcomeUnknown
from authz.control.db.database import (
    Database,
    Standing,
    Topic,
    Transaction,
    commit,
    rolled_back_on_error,
)
from authz.control.db.statement import run
from authz.control.settings import StorageSettings

log = structlog.get_logger()

_CHANNEL = "authz"
_SCHEMA_LOCK = 0x617574687A
_CONNECTION_DEFAULTS = {
    "application_name": "authz-control",
    "connect_timeout": 5,
    "keepalives_idle": 5,
    "keepalives_interval": 2,
    "keepalives_count": 3,
    "tcp_user_timeout": 15_000,
    # A plan made for an empty table would outlive the first import.
    "prepare_threshold": None,
}
# Whatever the URL says: a standby would answer "caught up" from the past.
_ONLY_THE_PRIMARY = {"target_session_attrs": "read-write"}
_STANDING = (
    "SELECT current_setting('transaction_read_only')::boolean,"
    " current_setting('synchronous_standby_names') <> ''"
)
_INCARNATION = (
    "SELECT concat(oid, '.', 'replicas'::regclass::oid, '/',"
    " extract(epoch FROM pg_postmaster_start_time()))"
    " FROM pg_database WHERE datname = current_database()"
)
_ROWS_WHEN_ANALYSED = "SELECT reltuples FROM pg_class WHERE oid = %s::regclass"
_BEGIN = (
    "BEGIN ISOLATION LEVEL READ COMMITTED;"
    " SET LOCAL synchronous_commit = {level};"
    " SET LOCAL lock_timeout = {patience_ms};"
    # A frozen replica must not keep a feed locked.
    " SET LOCAL idle_in_transaction_session_timeout = '10s';"
    # A commit whose wait for the standbys is cancelled says so only in a warning.
    " SET LOCAL client_min_messages = warning;"
    " SELECT current_setting('synchronous_standby_names') <> ''"
)
# A connection that has answered this lately, and that the server has not closed, needs no ping.
_FRESH_SECONDS = 1.0
_NOTIFY = "SELECT set_config('synchronous_commit', 'off', true), pg_notify(%s, %s)"


class PostgresDatabase(Database):
    _rows_in_a_statement = 5000
    _place = "%s"

    def __init__(self, url: Callable[[], sa.URL], settings: StorageSettings) -> None:
        self._url = url
        self._require_quorum = settings.require_quorum
        self._quorum_timeout = settings.quorum_timeout
        self._replicated_storage = settings.replicated_storage
        self._replica = secrets.token_hex(8)
        self._kinds: dict[sa.Column[Any], str] = {}
        self._notifier, self._unsent = ThreadPoolExecutor(1), set[Topic]()
        super().__init__(sa.URL.create("postgresql+psycopg"), creator=self._connect)
        sa.event.listen(self.engine, "checkin", self._note_use)
        sa.event.listen(self.engine, "checkout", self._ping_unless_fresh)

    @staticmethod
    def _note_use(connection: DBAPIConnection | None, entry: ConnectionPoolEntry) -> None:
        if connection is not None:
            entry.info["used_at"] = time.monotonic()

    def _ping_unless_fresh(
        self, connection: DBAPIConnection, entry: ConnectionPoolEntry, _: object
    ) -> None:
        unasked = select.poll()
        unasked.register(cast(psycopg.Connection[Any], connection), select.POLLIN)
        idle = time.monotonic() - entry.info.get("used_at", math.inf)
        if idle > _FRESH_SECONDS or unasked.poll(0):
            try:
                self.engine.dialect.do_ping(connection)
            except psycopg.Error as error:
                raise InvalidatePoolError from error  # the pool then gives a new connection

    def _connect(self) -> psycopg.Connection[Any]:
        _, given = self.engine.dialect.create_connect_args(self._url())
        options: dict[str, Any] = {**_CONNECTION_DEFAULTS, **given, **_ONLY_THE_PRIMARY}
        return psycopg.connect(autocommit=True, **options)

    @contextmanager
    def write(self, *, replicated: bool = True) -> Iterator[Transaction]:
        with self.engine.connect() as connection, rolled_back_on_error(connection):
            patience_ms = round((self._quorum_timeout + 10) * 1000)
            level = "on" if replicated else "local"
            ((has_standbys,),) = run(
                connection, _BEGIN.format(level=level, patience_ms=patience_ms)
            )
            awaits_quorum = replicated and has_standbys
            has_quorum = awaits_quorum or (replicated and self._replicated_storage)
            yield Transaction(self, connection, "quorum" if has_quorum else "local")
            if awaits_quorum:
                self._commit_to_quorum(connection)
            else:
                commit(connection)
        if replicated and self._require_quorum and not has_quorum:
            raise NoQuorum(
                "the write is on the primary only: require_quorum is set, but PostgreSQL's "
                "synchronous_standby_names is empty"
            )

    def _commit_to_quorum(self, connection: sa.Connection) -> None:
        """No timeout of the server's ends this wait, and a cancelled one reports success."""
        driver = cast(psycopg.Connection[Any], connection.connection.driver_connection)
        finished, doubtful = threading.Event(), threading.Event()

        def on_notice(notice: psycopg.errors.Diagnostic) -> None:
            if notice.severity_nonlocalized == "WARNING":
                doubtful.set()

        def cancel_when_late() -> None:
            while not finished.wait(self._quorum_timeout):
                doubtful.set()
                with suppress(psycopg.Error):
                    driver.cancel_safe(timeout=5)

        driver.add_notice_handler(on_notice)
        watchdog = threading.Thread(target=cancel_when_late, daemon=True)
        watchdog.start()
        try:
            commit(connection)
        finally:
            finished.set()
            watchdog.join()
            driver.remove_notice_handler(on_notice)
        if doubtful.is_set():
            raise NoQuorum(
                "the standbys did not confirm the write, so a failover could lose it. "
                "Send it again once they are back"
            )

    def insert(self, table: sa.Table) -> postgresql.Insert:
        return postgresql.insert(table)

    def json_rows(self, name: str, *kinds: type[TypeEngine[Any]]) -> list[sa.ColumnElement[Any]]:
        rows = sa.cast(sa.bindparam(name, type_=sa.Text), postgresql.JSONB)
        row = sa.func.jsonb_array_elements(rows).table_valued("value").c.value
        return [
            sa.cast(row.op("->>")(sa.literal_column(str(at))), kind)
            for at, kind in enumerate(kinds)
        ]

    def _query_giving(self, columns: Sequence[Sequence[object]]) -> tuple[str, list[object]]:
        lists = ", ".join(["json_array_elements_text(%s::json)"] * len(columns))
        texts = (orjson.dumps(it, default=lambda binary: "\\x" + binary.hex()) for it in columns)
        return f"SELECT * FROM ROWS FROM ({lists})", [text.decode() for text in texts]

    def _typed(self, term: str, column: sa.Column[Any]) -> str:
        if (kind := self._kinds.get(column)) is None:
            kind = self._kinds[column] = column.type.compile(self.engine.dialect)
        return f"{term}::{kind}"

    def note_growth(self, table: sa.Table, new_rows: int) -> None:
        # Autovacuum may take a minute to come. Until then, each page of a list sorts the table.
        with suppress(SQLAlchemyError, OutcomeUnknown):
            with self.read() as connection:
                ((rows_when_analysed,),) = run(connection, _ROWS_WHEN_ANALYSED, [table.name])
            if new_rows > max(rows_when_analysed, 0):
                with self.write(replicated=False) as transaction:
                    run(transaction.connection, f"ANALYZE (SKIP_LOCKED) {table.name}")

    def lock_schema(self, connection: sa.Connection) -> None:
        connection.exec_driver_sql("SET LOCAL lock_timeout = 0")
        connection.exec_driver_sql("SET LOCAL idle_in_transaction_session_timeout = 0")
        connection.execute(sa.select(sa.func.pg_advisory_xact_lock(_SCHEMA_LOCK)))

    def incarnation(self, connection: sa.Connection) -> str:
        return str(run(connection, _INCARNATION)[0][0])

    def standing(self, connection: sa.Connection) -> Standing:
        is_read_only, has_standbys = connection.exec_driver_sql(_STANDING).one()
        return Standing(is_read_only, has_standbys or self._replicated_storage)

    def notify(self, topic: Topic) -> None:
        # Not inside the write: NOTIFY holds a lock on the whole cluster until its commit returns.
        if topic not in self._unsent:
            self._unsent.add(topic)
            with suppress(RuntimeError):  # it has been closed
                self._notifier.submit(self._send_notice, topic)

    def _send_notice(self, topic: Topic) -> None:
        self._unsent.discard(topic)
        with suppress(SQLAlchemyError), self.read() as connection:
            run(connection, _NOTIFY, (_CHANNEL, f"{topic} {self._replica}"))

    def close(self) -> None:
        self._notifier.shutdown()
        super().close()

    def listen(self, wake: Callable[[Topic], None], stop: threading.Event) -> None:
        while not stop.is_set():
            try:
                with self._connect() as connection:
                    connection.execute(f"LISTEN {_CHANNEL}")
                    while not stop.is_set():
                        for notice in connection.notifies(timeout=0.5):
                            topic, _, sender = notice.payload.partition(" ")
                            if sender != self._replica and topic in get_args(Topic):
                                wake(cast(Topic, topic))
            except psycopg.Error as error:
                log.debug("listen_failed", error=str(error))
                stop.wait(1)
