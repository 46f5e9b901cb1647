"""The bulk commands on the usual number of keys, and on ten times as many."""

import csv
import os
import subprocess
import time
from typing import NamedTuple

from bench import datasets
from bench.report import Result
from bench.rig import ALL_CORES, on_cores, resident_bytes
from tests.support.control import ControlPlane
from tests.support.postgres import Postgres
from tests.support.processes import AUTHZ, clean_env

_MOST_GROWTH = 12


class _Cost(NamedTuple):
    seconds: float
    command_bytes: int
    server_bytes: int  # the most that the control plane has held so far

    def __str__(self):
        command, server = (f"{it / 2**20:,.0f} MiB" for it in self[1:])
        return f"{self.seconds:.1f} s, {command}, {server}"


def run(rig):
    result, rows, counts = Result(), [], (rig.size.medium, rig.size.large)
    with on_cores(*ALL_CORES), Postgres() as server:
        for database, new_url in (("SQLite", lambda: None), ("PostgreSQL", server.new_database)):
            usual, large = (_costs(rig, new_url(), count) for count in counts)
            for command, few in usual.items():
                what, many = f"{database}: `{command}`", large[command]
                rows.append((what, str(few), str(many)))
                memory = sum(many[1:]) / sum(few[1:])
                result.at_most(f"{what}, its time", many.seconds / few.seconds, _MOST_GROWTH, "×")
                result.at_most(f"{what}, its memory", memory, _MOST_GROWTH, "×")
    head = "Time, and the peak memory of the command and of the control plane"
    result.table((head, *(f"{count:,} keys" for count in counts)), *rows)
    return result


def _costs(rig, database, count):
    source, exported, ids = map(rig.path, ("keys.csv", "exported.csv", "ids.txt"))
    datasets.write_csv(source, count)
    with rig.part() as part:
        control = part.start(ControlPlane(part.path("control"), database))
        costs = {
            "keys import": _cost(control, "import", source),
            "keys export": _cost(control, "export", exported),
        }
        with exported.open(encoding="utf-8-sig", newline="") as rows, ids.open("w") as listed:
            listed.writelines(f"{row['id']}\n" for row in csv.DictReader(rows))
        costs["keys revoke --ids-from"] = _cost(control, "revoke", "--ids-from", ids)
        assert not control.call("GET", "/v1/keys", state="active")["items"]
    return costs


def _cost(control, *arguments):
    started, env = time.perf_counter(), clean_env(**control.cli_env)
    command = subprocess.Popen([AUTHZ, "keys", *arguments], env=env, stdout=subprocess.DEVNULL)
    _, status, used = os.wait4(command.pid, 0)
    command.returncode = os.waitstatus_to_exitcode(status)
    assert command.returncode == 0
    seconds = time.perf_counter() - started
    return _Cost(seconds, used.ru_maxrss * 1024, resident_bytes(control, "VmHWM"))
