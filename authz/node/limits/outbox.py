"""Counts that the control plane has not taken yet, and the fleet's counts as last heard. It blocks.

A report that may have been sent is kept exactly as it was, so that sending it again counts nothing
twice. What is counted behind it is added up by key and hour, so an outage needs room for the keys
in use and not for their requests. It is a SQLite file in `cache_dir`, or in memory while that
fails.
"""

import contextlib
import sqlite3
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import orjson

from authz.core.quotas import Span
from authz.feed.counts import MAX_REPORT_ROWS
from authz.runtime.files import PrivateFile

T = TypeVar("T")

_SCHEMA = """
PRAGMA locking_mode = EXCLUSIVE;
PRAGMA journal_mode = WAL;
PRAGMA synchronous = FULL;
BEGIN;
CREATE TABLE IF NOT EXISTS reports (place INTEGER PRIMARY KEY, report BLOB);
CREATE TABLE IF NOT EXISTS unsealed (run, number, since, until);
CREATE TABLE IF NOT EXISTS usage (hour, key_id, tenant_id, allowed, denied, cost, allowed_at,
    denied_at, PRIMARY KEY (hour, key_id));
CREATE TABLE IF NOT EXISTS meters (span, subject, tenant_id, amount, "limit",
    PRIMARY KEY (span, subject));
CREATE TABLE IF NOT EXISTS known (span, subject, used, PRIMARY KEY (span, subject)) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS stopped (time);
COMMIT;
"""
_ADD_USAGE = """INSERT INTO usage VALUES (?, ?, ?, ?, ?, ?, ?, ?)
ON CONFLICT (hour, key_id) DO UPDATE SET
    allowed = allowed + excluded.allowed, denied = denied + excluded.denied,
    cost = cost + excluded.cost, allowed_at = max(allowed_at, excluded.allowed_at),
    denied_at = max(denied_at, excluded.denied_at)"""
_ADD_METERS = """INSERT INTO meters VALUES (?, ?, ?, ?, ?) ON CONFLICT (span, subject) DO UPDATE
SET amount = amount + excluded.amount, "limit" = excluded."limit" """


class Report(NamedTuple):
    """A `feed.counts.Report`, which the node builds too often to check."""

    run: str
    number: int
    since: float
    until: float
    usage: list[Any]
    meters: list[Any]
    final: bool = False


class Inheritance(NamedTuple):
    """What an earlier process left."""

    known: list[tuple[str, str, int]]
    owed: list[Any]  # the meters of its reports
    stopped_at: float | None  # if it stopped cleanly, so that nothing is missing up to then
    has_reports: bool


class Outbox:
    def __init__(self, place: PrivateFile | None, on_change: Callable[[str | None], None]) -> None:
        """`on_change` is told why the file cannot be used, and None once it can again."""
        self._place, self._on_change = place, on_change
        self._is_displaced = False
        try:
            self._file = self._connect(place)
        except (sqlite3.Error, OSError) as error:
            self._file = self._connect(None)
            self._give_up_file(error)

    @property
    def _path(self) -> Path | None:
        return self._place.path if self._place else None

    def inherit(self, now: float, is_new_instance: bool) -> Inheritance:
        def read() -> Inheritance:
            execute = self._file.execute
            stopped_at = execute("SELECT max(time) FROM stopped").fetchone()[0]
            if is_new_instance and stopped_at is None:
                # This may be a copy. Its original would send these and more under the same number.
                for table in ("unsealed", "usage", "meters"):
                    execute(f"DELETE FROM {table}")
            while self._seal():
                pass
            execute("DELETE FROM stopped")
            self._drop_ended(now)
            reports = [_decoded(blob) for (blob,) in execute("SELECT report FROM reports")]
            owed = [row for report in reports for row in report.meters]
            return Inheritance(
                execute("SELECT * FROM known").fetchall(), owed, stopped_at, bool(reports)
            )

        return self._do(read)

    def keep(self, report: Report) -> None:
        """One that may have been sent."""
        self._do(lambda: self._insert(report))

    def add(self, counted: Report) -> None:
        """Counts that are in no report yet. `number` is the last that the process has used."""

        def write() -> None:
            self._file.executemany(_ADD_USAGE, counted.usage)
            self._file.executemany(_ADD_METERS, counted.meters)
            if not self._file.execute("UPDATE unsealed SET until = ?", [counted.until]).rowcount:
                self._file.execute("INSERT INTO unsealed VALUES (?, ?, ?, ?)", counted[:4])

        self._do(write)

    def oldest(self) -> Report | None:
        def read() -> Report | None:
            query = "SELECT report FROM reports ORDER BY place LIMIT 1"
            row = self._file.execute(query).fetchone()
            return _decoded(row[0]) if row else self._seal()

        return self._do(read)

    def drop_oldest(self) -> None:
        oldest = "DELETE FROM reports WHERE place = (SELECT min(place) FROM reports)"
        self._do(lambda: self._file.execute(oldest))

    def remember(self, totals: Iterable[tuple[str, str, int]]) -> None:
        self._do(lambda: self._file.executemany("REPLACE INTO known VALUES (?, ?, ?)", totals))

    def forget_ended(self, now: float) -> None:
        self._do(lambda: self._drop_ended(now))

    def mark_stopped(self, at: float) -> None:
        self._do(lambda: self._file.execute("INSERT INTO stopped VALUES (?)", [at]))

    def close(self) -> None:
        self._file.close()

    def _seal(self) -> Report | None:
        """Makes the next report. Only the last one that is needed says that the time is covered."""
        execute = self._file.execute
        if (head := execute("SELECT * FROM unsealed").fetchone()) is None:
            return None
        run, number, since, until = head
        usage, meters = self._take("usage"), []
        if len(usage) < MAX_REPORT_ROWS:
            meters = self._take("meters")
        if MAX_REPORT_ROWS in (len(usage), len(meters)):
            execute("UPDATE unsealed SET number = number + 1")
            until = since
        else:
            execute("DELETE FROM unsealed")
        self._insert(report := Report(run, number + 1, since, until, usage, meters))
        return report

    def _take(self, table: str) -> list[Any]:
        first = f"FROM {table} ORDER BY rowid LIMIT {MAX_REPORT_ROWS}"
        rows = self._file.execute(f"SELECT * {first}").fetchall()
        self._file.execute(f"DELETE FROM {table} WHERE rowid IN (SELECT rowid {first})")
        return rows

    def _insert(self, report: Report) -> None:
        self._file.execute("INSERT INTO reports VALUES (NULL, ?)", [orjson.dumps(tuple(report))])

    def _drop_ended(self, now: float) -> None:
        for (name,) in self._file.execute("SELECT DISTINCT span FROM known").fetchall():
            if Span.named(name).ends_at <= now:
                self._file.execute("DELETE FROM known WHERE span = ?", [name])

    def _do(self, work: Callable[[], T]) -> T:
        try:
            with self._file:
                result = work()
        except (sqlite3.Error, ValueError, TypeError) as error:
            if self._place is None or self._is_displaced:
                raise
            self._move_to_memory(error)
            with self._file:
                return work()
        if self._is_displaced:
            self._try_the_disk_again()
        return result

    def _move_to_memory(self, error: Exception) -> None:
        on_disk, self._file = self._file, self._connect(None)
        if isinstance(error, sqlite3.OperationalError):  # a full disk, where it can still be read
            with contextlib.suppress(sqlite3.Error):
                on_disk.backup(self._file)
        on_disk.close()
        self._give_up_file(error)

    def _try_the_disk_again(self) -> None:
        on_disk = None
        try:
            self._file.backup(on_disk := self._connect(self._place))
        except (sqlite3.Error, OSError):
            if on_disk:
                on_disk.close()
            self._remove_file()
            return
        self._file.close()
        self._file, self._is_displaced = on_disk, False
        self._on_change(None)

    def _give_up_file(self, error: Exception) -> None:
        self._remove_file()
        self._is_displaced = True
        self._on_change(f"{self._path} cannot be used, so counts wait in memory: {error}")

    def _remove_file(self) -> None:
        for suffix in ("", "-wal"):
            with contextlib.suppress(OSError):
                Path(f"{self._path}{suffix}").unlink()

    @staticmethod
    def _connect(place: PrivateFile | None) -> sqlite3.Connection:
        file = sqlite3.connect(place.ensure() if place else ":memory:", check_same_thread=False)
        try:
            file.executescript(_SCHEMA)
        except sqlite3.Error:
            file.close()
            raise
        return file


def _decoded(blob: bytes) -> Report:
    return Report(*orjson.loads(blob))
