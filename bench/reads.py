"""Reading many keys: cold nodes, export, import, a filter, and the start of a command.

The keys all have the same scopes and limits, so a walk gets them in groups. Keys that each have an
expiry or metadata of their own are slower to walk.
"""

import os
import statistics
import subprocess
import sys
import time
from functools import partial

import sqlalchemy as sa

from bench import datasets
from bench.report import Result
from bench.rig import (
    ALL_CORES,
    CLIENT_CORE,
    OURS,
    RELEASE,
    alternate,
    cpu_seconds,
    median_ratio,
    on_cores,
    programs,
    resident_bytes,
    timed,
)
from tests.support.control import ControlPlane
from tests.support.postgres import Postgres
from tests.support.processes import run_authz

_FLOOR = "Floor"
_READ_COLUMNS = "id, hash, tenant_id, epoch, scopes, rate_limits"
_RARE = 10  # keys in a rare state, which are the oldest


def run(rig):
    # A command that had to compile its modules at each start would not be what users run.
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    result = Result()
    with rig.part() as part:
        _measure(_Comparison(part, result, "SQLite", lambda: None))
    with on_cores(*ALL_CORES), Postgres() as server, rig.part() as part:
        _measure(_Comparison(part, result, "PostgreSQL", server.new_database))
    return result


def _measure(comparison):
    size = comparison.rig.size
    planes = {name: comparison.new_plane(name) for name in comparison.programs}
    _start_of_a_command(comparison, planes)
    _import(comparison, size.medium)
    for plane in planes.values():
        plane.fill(size.large // 5)
    _export(comparison, planes)
    fewer = _cold_node(comparison, planes, times=2)
    _cold_fleet(comparison, planes[OURS], min(20, size.fleet // 10))
    for plane in planes.values():
        plane.fill(size.large)
    more = _cold_node(comparison, planes, times=4)
    per_key = (more - fewer) / (size.large - size.large // 5)
    comparison.result.at_most(f"{comparison.database}: a node's memory a key", per_key, 300, " B")
    _rare_states(comparison, planes)
    comparison.finish()


class _Comparison:
    """The figures of one kind of database."""

    def __init__(self, rig, result, database, new_database):
        self.rig, self.result, self.database = rig, result, database
        self.programs = programs(rig)
        self._new_database = new_database
        self._rows = []

    def new_plane(self, name, rig=None):
        rig = rig or self.rig
        plane = _Plane(rig.path("control"), self._new_database(), self.programs[name])
        rig.cleanup.callback(plane.engine.dispose)
        return rig.start(plane)

    def add(self, what, times, seconds_of, floor, rounds=3):
        """`seconds_of` takes a program's name. `floor` is a description, and a function."""
        runs = {name: partial(seconds_of, name) for name in self.programs} | {_FLOOR: floor[1]}
        seconds = alternate(min(rounds, self.rig.size.rounds), runs)
        *medians, least = (f"{statistics.median(it) * 1000:,.1f} ms" for it in seconds.values())
        self._rows.append((what, *medians, f"{least} ({floor[0]})"))
        if self.rig.release:
            ratio = median_ratio(seconds[RELEASE], seconds[OURS])
            self.result.at_least(f"{self.database}: {what}", ratio, times, " times as fast")

    def finish(self):
        self.result.table((f"On {self.database}", *self.programs, _FLOOR), *self._rows)


class _Plane(ControlPlane):
    """A control plane of either version, with a way into its database."""

    def __init__(self, directory, database, program):
        super().__init__(directory, database, program=program)
        self.program, self.keys = program, 0
        url = self.database.replace("postgresql:", "postgresql+psycopg:")
        self.engine = sa.create_engine(url, isolation_level="AUTOCOMMIT")

    def authz(self, *arguments):
        done = run_authz(*arguments, env=self.cli_env, program=self.program)
        assert done.returncode == 0, done.stderr

    def sql(self, statement):
        with self.engine.connect() as connection:
            if self.engine.name == "sqlite":
                connection.exec_driver_sql("PRAGMA cache_size = -500000")
            connection.exec_driver_sql(statement)

    def refresh_statistics(self):
        """As autovacuum soon would."""
        if self.engine.name == "postgresql":
            self.sql("VACUUM ANALYZE")

    def fill(self, count):
        """Copy one imported key up to this many, as if one had been minted each second."""
        if not self.keys:
            datasets.load(self, range(1))
            self.keys = 1
        is_sqlite, each = self.engine.name == "sqlite", datasets.KEYS_PER_TENANT
        random = "randomblob(32)" if is_sqlite else "sha256(int8send(n))"
        letters = f"hex({random})" if is_sqlite else f"encode({random}, 'hex')"
        tenants = range(-(-self.keys // each), -(-count // each))
        self._copy("tenants", "id = 'tenant-000000'", tenants, id="'tenant-' || n")
        self._copy(
            "keys",
            "seq = 1",
            range(self.keys, count),
            id=f"'key_' || substr({letters}, 1, 16)",
            hash=random,
            tenant_id=f"CASE WHEN n < {each} THEN tenant_id ELSE 'tenant-' || (n / {each}) END",
            epoch="epoch + n",
            created_at=f"created_at - {count} + n",
        )
        self.keys = count
        self.refresh_statistics()

    def _copy(self, table, which, numbers, **changed):
        names = [it["name"] for it in sa.inspect(self.engine).get_columns(table)]
        values = {name: changed.get(name, name) for name in names if name != "seq"}
        self.sql(
            f"WITH RECURSIVE numbers(n) AS (SELECT {numbers.start} UNION ALL "
            f"SELECT n + 1 FROM numbers WHERE n < {numbers.stop - 1}) "
            f"INSERT INTO {table} ({', '.join(values)}) SELECT {', '.join(values.values())} "
            f"FROM numbers, (SELECT * FROM {table} WHERE {which}) AS model"
        )

    def read_bare(self, rest=""):
        with self.engine.connect() as connection:
            cursor = connection.connection.cursor()
            cursor.execute(f"SELECT {_READ_COLUMNS} FROM keys {rest}")
            while cursor.fetchmany(5000):
                pass

    def move_version(self):
        """So that no page that an earlier walk was given can be used again."""
        self.mint(wait=False)


def _bare_read(plane, rest=""):
    return "a bare read", partial(timed, plane.read_bare, rest)


def _start_of_a_command(comparison, planes):
    with comparison.rig.part() as rig:
        for plane in planes.values():
            rig.node(plane, program=plane.program)
            plane.authz("nodes", "list")
        comparison.add(
            "`authz nodes list`",
            2,
            lambda name: timed(planes[name].authz, "nodes", "list"),
            ("a bare Python", partial(timed, subprocess.run, [sys.executable, "-c", ""])),
            rounds=7,
        )


def _import(comparison, count):
    path = comparison.rig.path("keys.csv")
    datasets.write_csv(path, count)

    def into_a_new_plane(name, work):
        with comparison.rig.part() as rig:
            return timed(work, comparison.new_plane(name, rig))

    comparison.add(
        f"`keys import` of {count:,}",
        4,
        partial(into_a_new_plane, work=lambda plane: plane.authz("keys", "import", path)),
        ("a bare insert", partial(into_a_new_plane, OURS, lambda plane: plane.fill(count))),
        rounds=2,
    )


def _export(comparison, planes):
    path = comparison.rig.path("exported.csv")
    comparison.add(
        f"`keys export` of {planes[OURS].keys:,}",
        4,
        lambda name: timed(planes[name].authz, "keys", "export", path),
        _bare_read(planes[OURS]),
        rounds=2,
    )


def _start_cold(rig, plane, count):
    """Start that many nodes at once, and wait until all are ready."""
    settings = {"program": plane.program, "max_auto_cached_keys": 2 * rig.size.large}
    nodes = [rig.node(plane, CLIENT_CORE, ready=None, **settings) for _ in range(count)]
    for node in nodes:
        node.wait_until(partial(node.events, "walked"), "the walk")
        assert node.events("walked")[0]["keys"] >= plane.keys
    return nodes


def _cold_node(comparison, planes, times):
    """From the start of the process. Returns the memory of our node."""
    memory = {}

    def seconds_of(name):
        planes[name].move_version()
        with comparison.rig.part() as rig:
            started = time.perf_counter()
            (node,) = _start_cold(rig, planes[name], 1)
            memory[name] = resident_bytes(node)
            return time.perf_counter() - started

    what = f"A cold node, {planes[OURS].keys:,} keys"
    comparison.add(what, times, seconds_of, _bare_read(planes[OURS]), rounds=2)
    return memory[OURS]


def _cold_fleet(comparison, plane, count):
    def cpu_for(nodes):
        plane.move_version()
        with comparison.rig.part() as rig:
            before = cpu_seconds(plane)
            _start_cold(rig, plane, nodes)
            return cpu_seconds(plane) - before

    one, many = cpu_for(1), cpu_for(count)
    comparison.result.table(
        (f"Cold nodes, {plane.keys:,} keys, on {comparison.database}", "Control plane's CPU"),
        ("1", f"{one:.2f} s"),
        (f"{count} at once", f"{many:.2f} s"),
    )
    what = f"{comparison.database}: the control plane's CPU for {count} cold nodes"
    comparison.result.at_most(what, many / one, 3, " times that for one")


def _rare_states(comparison, planes):
    def seconds_of(state, name):
        started = time.perf_counter()
        found = planes[name].call("GET", "/v1/keys", state=state)["items"]
        assert len(found) == _RARE, (state, name, len(found))
        return time.perf_counter() - started

    # Each change is made on top of those before it.
    for state, change in (
        ("disabled", f"state = 'disabled' WHERE seq <= {_RARE}"),
        ("revoked", f"state = 'revoked', revoked_at = created_at WHERE seq <= {_RARE}"),
        ("expired", f"state = 'active', revoked_at = NULL, expires_at = 1 WHERE seq <= {_RARE}"),
        ("active", f"state = 'disabled' WHERE seq NOT BETWEEN {_RARE + 1} AND {2 * _RARE}"),
    ):
        for name, plane in planes.items():
            plane.sql(f"UPDATE keys SET {change}")
            plane.refresh_statistics()
            seconds_of(state, name)
        what = f"Listing the {_RARE} {state} keys of {planes[OURS].keys:,}"
        floor = _bare_read(planes[OURS], f"WHERE seq <= {_RARE}")
        comparison.add(what, 10, partial(seconds_of, state), floor, rounds=7)
