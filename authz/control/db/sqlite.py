"""SQLite: one replica, one writer at a time, and an fsync at every commit."""

import sqlite3
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from typing import Any

import sqlalchemy as sa
from sqlalchemy.dialects import sqlite
from sqlalchemy.types import TypeEngine

from authz.control.db.database import (
    Database,
    Standing,
    Topic,
    Transaction,
    commit,
    rolled_back_on_error,
)
from authz.control.db.locks import FairLock
from authz.control.db.statement import run

BUSY_SECONDS = 30


def make_durable(connection: sqlite3.Connection) -> None:
    connection.execute("PRAGMA journal_mode=WAL")
    connection.execute("PRAGMA synchronous=FULL")
    connection.execute("PRAGMA fullfsync=ON")  # on macOS, fsync alone stops at the drive's cache
    connection.execute(f"PRAGMA journal_size_limit={64 * 2**20}")
    # A bulk write changes hundreds of pages, and the next one many of the same.
    connection.execute("PRAGMA cache_size=-16000")
    connection.execute("PRAGMA wal_autocheckpoint=8000")


class SqliteDatabase(Database):
    _rows_in_a_statement = 100  # a connection keeps a compiled statement for each number of rows
    _place = "?"
    # An error ends the transaction, so SQLite need not copy pages in order to undo one statement.
    _on_error = "OR FAIL"

    def __init__(self, path: Path) -> None:
        url = sa.URL.create("sqlite", database=str(path))
        super().__init__(url, connect_args={"timeout": BUSY_SECONDS, "cached_statements": 512})
        sa.event.listen(self.engine, "connect", lambda connection, _: make_durable(connection))
        # SQLite's own busy handler sleeps and retries, so a busy writer can starve the others.
        self._writer = FairLock()

    @contextmanager
    def write(self, *, replicated: bool = True) -> Iterator[Transaction]:
        with self._writer, self.engine.connect() as connection, rolled_back_on_error(connection):
            run(connection, "BEGIN IMMEDIATE")
            yield Transaction(self, connection, "local")
            commit(connection)

    def insert(self, table: sa.Table) -> sqlite.Insert:
        return sqlite.insert(table)

    def json_rows(self, name: str, *kinds: type[TypeEngine[Any]]) -> list[sa.ColumnElement[Any]]:
        row = sa.func.json_each(sa.bindparam(name, type_=sa.Text)).table_valued("value").c.value
        paths = (sa.literal_column(f"'$[{at}]'", sa.Text) for at in range(len(kinds)))
        return [
            sa.func.json_extract(row, path, type_=kind)
            for path, kind in zip(paths, kinds, strict=True)
        ]

    def _query_giving(self, columns: Sequence[Sequence[object]]) -> tuple[str, list[object]]:
        places = [f"({','.join('?' * len(columns))})"] * len(columns[0])
        return f"VALUES {','.join(places)}", list(chain.from_iterable(zip(*columns, strict=True)))

    def note_growth(self, table: sa.Table, new_rows: int) -> None:
        """Its plans do not depend on a table's size."""

    def lock_schema(self, connection: sa.Connection) -> None:
        """Every write already excludes every other."""

    def incarnation(self, connection: sa.Connection) -> str:
        return ""

    def standing(self, connection: sa.Connection) -> Standing:
        connection.exec_driver_sql("SELECT 1")
        return Standing(is_read_only=False, is_replicated=False)

    def notify(self, topic: Topic) -> None:
        """There is no other replica."""

    def listen(self, wake: Callable[[Topic], None], stop: threading.Event) -> None:
        """There is no other replica."""
