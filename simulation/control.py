"""The database and the replicas, reduced to what moves records between the pure objects."""

from copy import copy
from types import SimpleNamespace
from typing import NamedTuple

from authz.control.clock import ControlClock
from authz.control.fleet.state import Lease, Roster, Sighting, Watch, tally
from authz.control.log.entries import lost_columns, merged
from authz.control.log.feed_write import SECOND, microseconds
from authz.control.log.replicas import Journals

KEYS = range(4)


class Changes(NamedTuple):
    version: int
    states: dict
    provisional: bool


class Database:
    def __init__(self, version, replica_names):
        self.run = self.departures = 0
        self.version, self.log = version, {version}
        self.rows = {key: {"state": "active"} for key in KEYS}
        self.logged_at = dict.fromkeys(KEYS, version)
        self.members = {}
        self.checked_on = dict.fromkeys(replica_names, self.incarnation)

    @property
    def incarnation(self):
        return str(self.run)

    @property
    def journals(self):
        rows = [SimpleNamespace(id=name, checked_on=on) for name, on in self.checked_on.items()]
        return Journals(self.incarnation, rows)

    def backup(self):
        saved = copy(self)
        vars(saved).update({name: copy(value) for name, value in vars(self).items()})
        return saved

    def append(self, now, key=None, above=0):
        self.version = max(self.version + 1, microseconds(now), above + 1)
        self.log.add(self.version)
        if key is not None:
            self.logged_at[key] = self.version
        return self.version


class Replica:
    def __init__(self, world, name):
        self.world, self.name = world, name
        self.wall_error = 0.0
        self.journal_keys, self.journal_members, self.witnesses = {}, {}, set()
        self.start()

    def start(self):
        world = self.world
        self.up, self.watch, self.leases, self.renewals = True, Watch(), {}, []
        self.clock = ControlClock(lambda: world.now + self.wall_error, lambda: world.now)

    def check_in(self):
        db = self.world.db
        self.clock.compare()
        self._repair()
        roster = Roster(db.members.values(), self.clock())
        for member in self.journal_members.values():
            roster.put_back(member)
        db.departures += bool(roster.changed)
        self._commit(roster)
        db.checked_on[self.name] = db.incarnation

    def mirror(self):
        self.check_in()
        self._journal(self.world.db.rows)
        self._journal_members(self.world.db.members.values())

    def write(self, key, state, dies_before_journal):
        db = self.world.db
        self._repair()
        version = db.append(self.clock(), key)
        db.rows[key] = {"state": state, "stamps": {"state": version}}
        if dies_before_journal:
            self.up = False
        else:
            self._journal({key: db.rows[key]})
        return version

    def receipt(self, version):
        """The instances that it names as forgotten, or None while it is unconfirmed."""
        db = self.world.db
        found = tally(db.members.values(), version, self.watch, self.clock(), self.world.now)
        if db.journals.awaited or not found.is_unanimous:
            return None
        return {member.instance_id for member in found.forgotten}

    def see(self, claim, acked):
        """The basis on which the node may be answered, or None if it is refused."""
        db, now = self.world.db, self.world.now
        if not db.journals.has_checked_in(self.name):
            self.check_in()
        basis, lease = (db.incarnation, db.departures), self.leases.get(claim.key)
        if not (lease and lease.covers(claim, basis, now)):
            if not self._record(Sighting(claim, acked, self.clock(), True), now):
                return None
            self.leases[claim.key] = Lease.granted(claim, basis, now, acked)
        elif acked != lease.acked or lease.is_due(now):
            lease.acked = acked
            self.renewals.append((Sighting(claim, acked, self.clock(), False), lease, now))
        return basis

    def flush(self):
        renewals, self.renewals = self.renewals, []
        for sighting, lease, asked_at in renewals:
            lease.renewed(asked_at, self._record(sighting, asked_at))

    @property
    def is_recovering(self):
        return bool(self.world.db.journals.awaited)

    def changes(self, since):
        """None for a version that the log does not have."""
        db = self.world.db
        self.check_in_if_needed()
        if since not in db.log and db.version <= since:
            db.append(self.clock(), above=since + SECOND)
        states = {key: db.rows[key]["state"] for key in KEYS if db.logged_at[key] > since}
        if self.is_recovering:
            news = [key for key in states if db.rows[key]["stamps"]["state"] > since]
            return Changes(db.version, {key: states[key] for key in news}, True)
        return Changes(db.version, states, False) if since in db.log else None

    def snapshot(self):
        db = self.world.db
        self.check_in_if_needed()
        states = {key: db.rows[key]["state"] for key in KEYS}
        return None if self.is_recovering else Changes(db.version, states, False)

    def check_in_if_needed(self):
        db = self.world.db
        if not (db.journals.has_checked_in(self.name) and self.witnesses <= db.log):
            self.check_in()

    def sign_off(self, claim):
        self._change(lambda roster: roster.sign_off(claim))

    def forget(self, member):
        self._change(lambda roster: roster.forget(member, "operator"))

    def age(self):
        self._change(lambda roster: roster.age(self.watch, self.world.now))

    def _record(self, sighting, asked_at):
        if sighting.acked not in self.world.db.log:
            sighting = sighting._replace(acked=None)
        return self._change(lambda roster: roster.sight(sighting))

    def _change(self, event):
        roster = Roster(self.world.db.members.values(), self.clock())
        result = event(roster)
        self._commit(roster)
        return result

    def _commit(self, roster):
        db = self.world.db
        db.members.update(roster.changed)
        db.departures += bool(roster.departed)
        self._journal_members(roster.changed.values())

    def _journal_members(self, members):
        for member in members:
            held = self.journal_members.get(member.key)
            if held is None or member.rank >= held.rank:
                self.journal_members[member.key] = member

    def _journal(self, rows):
        for key, row in rows.items():
            self.journal_keys[key] = merged(row, self.journal_keys.get(key, row))
        self.witnesses = self.witnesses - self.world.db.log | {self.world.db.version}

    def _repair(self):
        db = self.world.db
        if self.witnesses <= db.log:
            return
        db.append(self.clock(), above=max(microseconds(self.clock()), *self.witnesses) + SECOND)
        db.checked_on[self.name] = None
        for key, record in self.journal_keys.items():
            if lost := lost_columns(db.rows[key], record):
                db.rows[key] = db.rows[key] | lost
                db.append(self.clock(), key)
        self.witnesses = {db.version}
