"""A replica's round: put back whatever the database has lost, check in, and mirror the others."""

from collections.abc import Callable, Collection
from typing import TypeVar

import sqlalchemy as sa

from authz.api.errors import NotFound, Recovering
from authz.control import metrics
from authz.control.db.statement import Statement
from authz.control.db.tables import feeds, nodes, projects, tokens, webhooks
from authz.control.log import account_replay, mirroring, replay, replicas
from authz.control.log.entries import NO_FEED
from authz.control.log.storage import Feed, Storage

T = TypeVar("T")

_AWAITED = (
    "but the database has been restarted or restored, and a replica's journal that may know more "
    "is awaited. Send this again, or see `authz replicas`"
)
_FLEET_STAMP = sa.select(sa.func.sum(nodes.c.updated_at)).where(nodes.c.feed_id == feeds.c.id)
_FEEDS = Statement(sa.select(feeds))
_WITH_FLEETS = Statement(sa.select(feeds, _FLEET_STAMP.scalar_subquery().label("fleet_stamp")))
_ACCOUNTS = [
    Statement(query)
    for query in (
        sa.select(
            sa.func.count(), sa.func.count(tokens.c.revoked_at), sa.func.max(tokens.c.created_at)
        ),
        sa.select(projects),
        sa.select(webhooks.c.id, webhooks.c.stamps),
    )
]


class Recovery:
    def __init__(self, storage: Storage, reconcile_fleet: Callable[[Feed], None]) -> None:
        self._storage = storage
        self._reconcile_fleet = reconcile_fleet
        self._compared: dict[Feed | None, object] = {}  # what both sides were like at the time
        self._replayed: set[Feed] = set()
        self._checked_in_at: float | None = None
        self._whole: object = None  # stands for an unbroken time in which no journal was awaited

    def start(self) -> None:
        """After a replay every key is copied again, which the nodes need not wait for."""
        self.check_in()
        self.mirror(except_for=self._replayed)

    def vouch_for(self, work: Callable[[], T], miss: Callable[[T], str] = lambda _: "") -> T:
        """The work's result, or its `NotFound`, but never a miss of what a journal will put back.

        Whoever is told that a key does not exist gives up revoking it. `miss` says what a result
        did not find, if anything. The work must be safe to repeat after a miss.
        """
        while True:
            began_in = self._whole
            try:
                result = work()
            except NotFound as error:
                if self._has_been_whole(began_in, str(error)):
                    raise
            else:
                if not (missed := miss(result)) or self._has_been_whole(began_in, missed):
                    return result

    def _has_been_whole(self, since: object, missed: str) -> bool:
        with self._storage.replaying:
            self.check_in()
            whole = self._whole
        if whole is None:
            raise Recovering(f"{missed}, {_AWAITED}")
        return whole is since

    def check_in(self) -> None:
        storage = self._storage
        with storage.replaying:
            with storage.db.read() as connection:
                incarnation = storage.db.incarnation(connection)
                accounts = [it.run(connection) for it in _ACCOUNTS]
            if self._compared.get(None) != (stamp := (accounts, storage.journal.writes[NO_FEED])):
                if account_replay.reconcile(storage):
                    self._whole = object()
                self._compared[None] = stamp
            replicas.reconcile(storage)
            for row in storage.db.rows(_WITH_FLEETS):
                feed = Feed(row.id, row.project_id, row.env)
                state = row, storage.journal.position(feed.name), storage.journal.writes[feed.name]
                if self._compared.get(feed) != state:
                    if replay.repair(storage, feed):
                        self._replayed.add(feed)
                    self._reconcile_fleet(feed)
                    self._compared[feed] = state
            journals = self._journals()
            if journals.awaited:
                self._whole = None
                if not journals.has_checked_in(storage.journal.id):
                    for feed in storage.feeds():
                        replay.step_past_the_lost_history(storage, feed)
            if self._is_due(journals):
                replicas.check_in(storage, incarnation)
                self._checked_in_at, journals = storage.clock.monotonic(), self._journals()
            self._whole = None if journals.awaited else self._whole or object()
            metrics.journals_awaited.set(len(journals.awaited))

    def mirror(self, except_for: Collection[Feed] = ()) -> None:
        journal = self._storage.journal
        for row in self._storage.db.rows(_FEEDS):
            feed = Feed(row.id, row.project_id, row.env)
            if feed not in except_for and row.version > journal.position(feed.name).copied:
                mirroring.mirror(self._storage, feed)

    def _journals(self) -> replicas.Journals:
        with self._storage.db.read() as connection:
            return replicas.read(self._storage, connection)

    def _is_due(self, journals: replicas.Journals) -> bool:
        storage, last = self._storage, self._checked_in_at
        if last is None or storage.clock.monotonic() - last >= replicas.HEARTBEAT_SECONDS:
            return True
        return not journals.has_checked_in(storage.journal.id)
