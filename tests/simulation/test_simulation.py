"""The simulation, briefly. With any one protection taken out, it must find a broken promise."""

import pytest

from authz.control.fleet import state as fleet
from authz.control.log import replicas
from authz.node.sync.state import Grant, SyncState, Terms
from simulation import control, node
from simulation.world import Violation, World

EPISODES = 400


def keep_the_lease_on_signing_off(patch):
    patch(SyncState, "leave", lambda self: None)
    patch(SyncState, "may_sign_off", True)


def obey_a_reload_at_once(patch):
    def reconfigure(self, ages, reconfigure=SyncState.reconfigure):
        reconfigure(self, ages)
        self._grant = self._grant and self._grant._replace(terms=Terms.of(ages))

    patch(SyncState, "reconfigure", reconfigure)


def report_stricter_limits_before_storing_them(patch):
    def reconfigure(self, ages, reconfigure=SyncState.reconfigure):
        self._on_disk = Terms()
        reconfigure(self, ages)

    patch(SyncState, "reconfigure", reconfigure)


def take_a_lease_from_any_generation(patch):
    def renew(self, poll, version):
        self._grant = None if self._has_left else Grant(poll.sent_at, poll.terms, version)

    patch(SyncState, "_renew", renew)


def let_a_copy_be_the_same_instance(patch):
    def take_copy_of(self, other):
        self.name, self.snapshot, self.standing = other.name, other.snapshot, other.standing

    patch(node.Machine, "take_copy_of", take_copy_of)


def measure_silence_on_the_wall_clock(patch):
    def silence(self, member, monotonic):
        return monotonic - member.last_seen_at

    patch(fleet.Watch, "silence", silence)


def take_late_requests_as_news(patch):
    patch(fleet, "_speaks_for", lambda claim, member: True)


def leave_forgotten_nodes_unnamed(patch):
    patch(fleet.Member, "is_closed", property(lambda self: self.left_how is not None))


def await_no_journal(patch):
    patch(replicas.Journals, "awaited", [])


def serve_a_restored_feed_at_once(patch):
    patch(control.Replica, "is_recovering", False)


def start_a_lease_on_a_provisional_answer(patch):
    def took_provisional(self, poll, version, reached, more):
        self._renew(poll, version)

    patch(SyncState, "took_provisional", took_provisional)


def replay_nothing(patch):
    patch(control, "lost_columns", lambda held, other: {})


def put_no_node_back(patch):
    patch(fleet.Roster, "put_back", lambda self, journaled: None)


def test_no_promise_is_broken():
    worlds = [World(seed) for seed in range(100)]
    for world in worlds:
        world.run()
    for event in ("confirmed receipts", "provisional answers", "restore", "stop_node"):
        assert sum(world.counts[event] for world in worlds) > 20


@pytest.mark.parametrize(
    "sabotage",
    [
        keep_the_lease_on_signing_off,
        obey_a_reload_at_once,
        report_stricter_limits_before_storing_them,
        take_a_lease_from_any_generation,
        let_a_copy_be_the_same_instance,
        measure_silence_on_the_wall_clock,
        take_late_requests_as_news,
        leave_forgotten_nodes_unnamed,
        await_no_journal,
        serve_a_restored_feed_at_once,
        start_a_lease_on_a_provisional_answer,
        replay_nothing,
        put_no_node_back,
    ],
)
def test_a_missing_protection_is_noticed(sabotage, monkeypatch):
    sabotage(monkeypatch.setattr)
    with pytest.raises(Violation):
        for seed in range(EPISODES):
            World(seed).run()
