"""What the rest of the control plane may assume of a database.

Each statement of a reader sees all that was committed before it began. A write that returns is
durable, and one that raises `OutcomeUnknown` may or may not have happened.
"""

import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass
from operator import itemgetter
from typing import Any, Literal, NamedTuple, TypeVar

import orjson
import sqlalchemy as sa
from sqlalchemy.dialects import postgresql, sqlite
from sqlalchemy.exc import DBAPIError, SQLAlchemyError
from sqlalchemy.types import TypeEngine

from authz.api.errors import OutcomeUnknown
from authz.api.values import Durability
from authz.control.db.statement import Query, Row, Statement, run
from authz.runtime.errors import UserError
from authz.runtime.values import Json

Topic = Literal["changes", "acks", "accounts", "counts"]
T = TypeVar("T")

# A bulk write gives up the lock after this many records, so that a revocation can get in.
SLICE = 500
MAX_CONNECTIONS = 24


@dataclass
class Transaction:
    db: "Database"
    connection: sa.Connection
    durability: Durability


class Standing(NamedTuple):
    is_read_only: bool
    is_replicated: bool  # a commit waits for a copy elsewhere


class _Given(NamedTuple):
    """Rows as the parts of a statement, since SQLAlchemy is slower to bind one than to store it."""

    prefix: str
    terms: dict[str, str]  # what gives each column
    source: str
    values: list[object]


class Database(ABC):
    _rows_in_a_statement: int
    _place: str  # of a parameter
    _on_error = ""

    def __init__(self, url: sa.URL, **options: Any) -> None:
        self.engine = sa.create_engine(
            url,
            isolation_level="AUTOCOMMIT",  # `write` begins and commits by itself
            pool_size=MAX_CONNECTIONS,
            max_overflow=0,
            pool_timeout=10,
            pool_use_lifo=True,
            pool_reset_on_return=None,  # and rolls back by itself
            skip_autocommit_rollback=True,
            hide_parameters=True,
            **options,
        )

    def read(self) -> sa.Connection:
        return self.engine.connect()

    def rows(self, query: Query | Statement, **values: object) -> Sequence[Row]:
        with self.read() as connection:
            if isinstance(query, Statement):
                return query.rows(connection, **values)
            return connection.execute(query, values).all()

    def row(self, query: Query | Statement, **values: object) -> Row | None:
        with self.read() as connection:
            if isinstance(query, Statement):
                return query.first(connection, **values)
            return connection.execute(query, values).first()

    def scalar(self, query: Query | Statement, **values: object) -> Any:
        """Of a query that gives exactly one value."""
        ((value,),) = self.rows(query, **values)
        return value

    def insert_rows(
        self,
        connection: sa.Connection,
        table: sa.Table,
        rows: Sequence[Json],
        *,
        replace: bool = False,
    ) -> None:
        """All rows name the same columns. With `replace`, one takes the place of its namesake."""
        for some in slices(rows, self._rows_in_a_statement):
            given = self._given(table, some, without_nulls=not replace)
            sql = f"{given.prefix}INSERT {self._on_error} INTO {table.name}"
            sql += f" ({', '.join(given.terms)}) SELECT {', '.join(given.terms.values())}"
            sql += given.source
            if replace:
                key = ", ".join(table.primary_key.columns.keys())
                changes = ", ".join(f"{name} = excluded.{name}" for name in given.terms)
                sql += f" WHERE true ON CONFLICT ({key}) DO UPDATE SET {changes}"
            run(connection, sql, given.values)

    def update_rows(self, connection: sa.Connection, table: sa.Table, rows: Sequence[Json]) -> None:
        """Each changes the row that has the value of its last column."""
        for some in slices(rows, self._rows_in_a_statement):
            given = self._given(table, some)
            *changes, same_row = (f"{name} = {term}" for name, term in given.terms.items())
            sql = f"{given.prefix}UPDATE {self._on_error} {table.name} SET {', '.join(changes)}"
            run(connection, f"{sql}{given.source} WHERE {table.name}.{same_row}", given.values)

    def _given(self, table: sa.Table, rows: Sequence[Json], without_nulls: bool = False) -> _Given:
        """Most columns have one value in all the rows, which is then sent once."""
        columns = dict(zip(rows[0], zip(*map(itemgetter(*rows[0]), rows)), strict=True))  # noqa: B905
        varying = {name: it for name, it in columns.items() if it.count(it[0]) < len(it)}
        if len(rows) > 1 and not varying:
            varying = columns
        terms, shared = {}, []
        for name, column in columns.items():
            if name in varying:
                terms[name] = self._typed(f"given.{name}", table.c[name])
            elif column[0] is not None or not without_nulls:
                terms[name] = self._typed(self._place, table.c[name])
                shared.append(column[0])
        if not varying:
            return _Given("", terms, "", shared)
        query, values = self._query_giving(list(varying.values()))
        prefix = f"WITH given ({', '.join(varying)}) AS ({query}) "
        return _Given(prefix, terms, " FROM given", values + shared)

    def _typed(self, term: str, column: sa.Column[Any]) -> str:
        return term

    @abstractmethod
    def _query_giving(self, columns: Sequence[Sequence[object]]) -> tuple[str, list[object]]:
        """SQL that gives the rows which these columns make, and its parameters."""

    @abstractmethod
    def write(self, *, replicated: bool = True) -> AbstractContextManager[Transaction]:
        """A transaction. Unless `replicated`, its commit does not wait for standbys."""

    @abstractmethod
    def insert(self, table: sa.Table) -> sqlite.Insert | postgresql.Insert:
        """An INSERT that can take ON CONFLICT."""

    @abstractmethod
    def json_rows(self, name: str, *kinds: type[TypeEngine[Any]]) -> list[sa.ColumnElement[Any]]:
        """The columns of a parameter that holds rows as JSON, which the database takes apart.

        That is several times as quick as binding each row, and leaves the interpreter free.
        """

    @abstractmethod
    def note_growth(self, table: sa.Table, new_rows: int) -> None:
        """After a bulk write, so that the next query is not planned for an empty table."""

    @abstractmethod
    def lock_schema(self, connection: sa.Connection) -> None:
        """Keep out any other `init` until the transaction ends."""

    @abstractmethod
    def incarnation(self, connection: sa.Connection) -> str:
        """`LINEAGE/RUN`. A restore from a dump changes the first, and a start or a failover the
        second, so the database cannot go back in time under one name. Empty if it cannot tell."""

    @abstractmethod
    def standing(self, connection: sa.Connection) -> Standing:
        """How the server is configured, whichever of its standbys are up."""

    @abstractmethod
    def notify(self, topic: Topic) -> None:
        """Wake the other replicas, if that is possible. They poll as well."""

    @abstractmethod
    def listen(self, wake: Callable[[Topic], None], stop: threading.Event) -> None:
        """Pass on what other replicas `notify`, until `stop` is set."""

    def close(self) -> None:
        self.engine.dispose()


@contextmanager
def rolled_back_on_error(connection: sa.Connection) -> Iterator[None]:
    try:
        yield
    except BaseException:
        if not connection.invalidated:
            with suppress(SQLAlchemyError):
                run(connection, "ROLLBACK")
        raise


def commit(connection: sa.Connection) -> None:
    try:
        run(connection, "COMMIT")
    except DBAPIError as error:
        raise OutcomeUnknown(
            "the database failed during the commit, so the write may or may not have happened. "
            "Send it again"
        ) from error


def slices(items: Sequence[T], size: int = SLICE) -> Iterator[Sequence[T]]:
    return (items[start : start + size] for start in range(0, len(items), size))


def starts_with(column: sa.ColumnElement[str], prefix: str) -> sa.ColumnElement[bool]:
    return (column >= prefix) & (column < prefix + "\U0010ffff")


def to_json(value: object) -> str | None:
    """An empty list or object is stored as NULL."""
    return orjson.dumps(value).decode() if value else None


def cause_of(error: SQLAlchemyError) -> str:
    """The driver's first line, without the statement."""
    return str(getattr(error, "orig", None) or error).strip().partition("\n")[0]


@contextmanager
def explained_database_errors() -> Iterator[None]:
    try:
        yield
    except DBAPIError as error:
        raise UserError(f"cannot use the database: {cause_of(error)}") from None
