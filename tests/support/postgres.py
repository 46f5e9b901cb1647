"""Throw-away PostgreSQL clusters on loopback."""

import os
import pwd
import secrets
import shutil
import signal
import subprocess
import tempfile
from contextlib import suppress
from pathlib import Path

from tests.support.processes import free_port, missing_part, wait_for


def _binaries():
    debian = sorted(
        Path("/usr/lib/postgresql").glob("*/bin/initdb"), key=lambda p: float(p.parts[4])
    )
    initdb = debian[-1] if debian else shutil.which("initdb")
    if not initdb:
        missing_part("PostgreSQL is not installed (Debian: apt-get install postgresql)")
    return Path(initdb).resolve().parent


def _unprivileged():
    """PostgreSQL refuses to run as root."""
    if os.geteuid():
        return {}
    nobody = pwd.getpwnam("nobody")
    return {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}


def url_of(*servers, database="postgres"):
    """A URL that finds whichever of the servers is the primary."""
    hosts = "&".join(f"host=127.0.0.1:{server.port}" for server in servers)
    return f"postgresql://authz@/{database}?{hosts}"


class Postgres:
    """A primary or, with `standby_of`, a streaming standby. Use it in a `with`."""

    fsync = True

    def __init__(self, standby_of=None, name="primary", port=None):
        self._binaries = _binaries()
        self._user = _unprivileged()
        self.port = port or free_port()
        # Not under pytest's directory, which the unprivileged user cannot enter.
        self.directory = Path(tempfile.mkdtemp(prefix="authz-postgres-"))
        if self._user:
            os.chown(self.directory, self._user["user"], self._user["group"])
        self.data = self.directory / "data"
        if standby_of:
            source = f"host=127.0.0.1 port={standby_of.port} user=authz application_name={name}"
            self.run("pg_basebackup", "-D", self.data, "-d", source, "-R", "-N", "-c", "fast")
        else:
            options = "-U authz -A trust -N -E UTF8 --wal-segsize=1"
            self.run("initdb", "-D", self.data, *options.split())
        self._write_config()

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.close()

    def close(self):
        self.stop()
        shutil.rmtree(self.directory)

    def run(self, program, *arguments):
        return self._run_on_bytes(program, *arguments).decode()

    def _run_on_bytes(self, program, *arguments):
        done = subprocess.run(
            [self._binaries / program, *map(str, arguments)],
            cwd=self.directory,
            env={"LC_ALL": "C", "PGHOST": "127.0.0.1", "PGPORT": str(self.port), "PGUSER": "authz"},
            capture_output=True,
            timeout=120,
            **self._user,
        )
        assert done.returncode == 0, f"{program}: {done.stdout[-4000:]}{done.stderr}"
        return done.stdout

    def start(self):
        self.run("pg_ctl", "start", "-w", "-D", self.data, "-l", self.directory / "log")
        return self

    def stop(self):
        """As a crash would: no checkpoint, and no waiting for clients or standbys."""
        if (self.data / "postmaster.pid").exists():
            self.run("pg_ctl", "stop", "-w", "-m", "immediate", "-D", self.data)

    def signal(self, number):
        """Send it to the server and all of its children, and return their ids."""
        server = int((self.data / "postmaster.pid").read_text().split()[0])
        os.kill(server, signal.SIGSTOP)  # so that it starts no more
        listed = subprocess.run(["pgrep", "-P", str(server)], capture_output=True, text=True)
        pids = [*map(int, listed.stdout.split()), server]
        for pid in pids:
            with suppress(ProcessLookupError):
                os.kill(pid, number)
        return pids

    def kill(self):
        """`kill -9` of the server and its children."""
        pids = ",".join(map(str, self.signal(signal.SIGKILL)))
        states = ["ps", "-o", "state=", "-p", pids]
        wait_for(lambda: not subprocess.run(states, capture_output=True).stdout.strip(b"Z \n"))
        (self.data / "postmaster.pid").unlink()

    def promote(self):
        self.run("pg_ctl", "promote", "-w", "-D", self.data)

    def sql(self, statement, database="postgres"):
        return self.run("psql", "-XAt", "-d", database, "-c", statement).strip()

    def configure(self, setting, value):
        self.sql(f"ALTER SYSTEM SET {setting} = '{value}'")
        self.sql("SELECT pg_reload_conf()")
        wait_for(lambda: self.sql(f"SHOW {setting}") == value, f"{setting} to change")

    def follow(self, primary, name):
        source = f"host=127.0.0.1 port={primary.port} user=authz application_name={name}"
        self.configure("primary_conninfo", source)

    def wait_for_standbys(self, count):
        query = "SELECT count(*) FROM pg_stat_replication WHERE state = 'streaming'"
        wait_for(lambda: int(self.sql(query)) == count, f"{count} standbys")

    def new_database(self, copy_of="/template1"):
        """The URL of an empty database, or of a copy of the one at a URL."""
        name = f"authz_{secrets.token_hex(6)}"
        self.sql(f"CREATE DATABASE {name} TEMPLATE {copy_of.rpartition('/')[2]}")
        return f"postgresql://authz@127.0.0.1:{self.port}/{name}"

    def back_up(self, url):
        dump = self.directory / f"{secrets.token_hex(6)}.dump"
        self.run("pg_dump", "--format=custom", "--file", dump, "--dbname", url)
        return dump

    def restore(self, url, dump):
        name = url.rpartition("/")[2]
        self.sql(f"DROP DATABASE IF EXISTS {name}_restored")
        self.sql(f"CREATE DATABASE {name}_restored")
        self.run("pg_restore", "--dbname", f"{name}_restored", dump)
        self.sql(f"DROP DATABASE {name} WITH (FORCE)")
        self.sql(f"ALTER DATABASE {name}_restored RENAME TO {name}")

    def back_up_files(self):
        """A physical backup, such as a managed service takes. Any server can restore it."""
        return self._run_on_bytes("pg_basebackup", "-D", "-", "-Ft", "-Xfetch", "-c", "fast")

    def restore_files(self, backup):
        """To its clients, this looks just like a restart."""
        self.stop()
        shutil.rmtree(self.data)
        unpack = ["sh", "-c", "mkdir -m 700 data && tar -xC data"]
        subprocess.run(unpack, input=backup, cwd=self.directory, check=True, **self._user)
        self._write_config()
        self.start()

    def _write_config(self):
        with (self.data / "postgresql.conf").open("a") as config:
            config.write(
                f"port = {self.port}\nlisten_addresses = '127.0.0.1'\n"
                "unix_socket_directories = ''\nshared_buffers = 32MB\n"
                "wal_retrieve_retry_interval = 100ms\nwal_keep_size = 128MB\n"
                f"fsync = {self.fsync}\n"
            )
