"""A PostgreSQL primary and two standbys, either of which completes a commit."""

import time

from tests.support.postgres import Postgres, url_of
from tests.support.processes import wait_for

_NAME = "authz"


class Database:
    name = "postgresql"

    def __init__(self, cleanup, on_retire):
        """`on_retire` is shown a server's directory before it is deleted."""
        self._on_retire = on_retire
        self.primary, self.standbys = Postgres(), []
        cleanup.callback(self._close)
        self.primary.start().sql(f"CREATE DATABASE {_NAME}")
        for _ in range(2):
            self._add_standby()
        self.primary.configure("synchronous_standby_names", "ANY 1 (*)")
        self.url = url_of(*self.servers, database=_NAME)

    @property
    def servers(self):
        return [self.primary, *self.standbys]

    def back_up(self):
        self.backup_started = time.monotonic()
        self._backup = self.primary.back_up(self._primary_url).read_bytes()
        self._files = self.primary.back_up_files()

    def restore(self):
        dump = self.primary.directory / "restore.dump"
        dump.write_bytes(self._backup)
        self.primary.restore(self._primary_url, dump)

    def restore_files(self):
        """The standbys are of the lost history, so new ones take their places."""
        old, self.standbys = self.standbys, []
        for server in (self.primary, *old):
            server.stop()
            self._on_retire(server.directory)
        self.primary.restore_files(self._files)
        for server in old:
            server.close()
            self._add_standby(server.port)

    def fail_over(self):
        """As the database guide says, once the primary is dead. A new standby takes its place."""
        stopped = "SELECT count(*) FROM pg_stat_wal_receiver WHERE status = 'streaming'"
        wait_for(lambda: all(it.sql(stopped) == "0" for it in self.standbys), "the last WAL")
        position = "SELECT greatest(pg_last_wal_receive_lsn(), pg_last_wal_replay_lsn()) - '0/0'"
        behind, ahead = sorted(self.standbys, key=lambda it: int(it.sql(position)))
        dead, self.primary, self.standbys = self.primary, ahead, [behind]
        self._on_retire(dead.directory)
        dead.close()
        ahead.configure("synchronous_standby_names", "ANY 1 (*)")
        ahead.promote()
        behind.follow(ahead, "standby")
        self._add_standby(dead.port)

    def instances_that_reported(self, since, until):
        """Those whose usage is in up to a time between these."""
        query = f"SELECT instance_id FROM reporters WHERE until BETWEEN {since} AND {until}"
        return set(self.primary.sql(query, _NAME).split())

    @property
    def _primary_url(self):
        return f"postgresql://authz@127.0.0.1:{self.primary.port}/{_NAME}"

    def _add_standby(self, port=None):
        self.standbys.append(Postgres(self.primary, "standby", port))
        self.standbys[-1].start()
        self.primary.wait_for_standbys(len(self.standbys))

    def _close(self):
        for server in self.servers:
            server.close()
