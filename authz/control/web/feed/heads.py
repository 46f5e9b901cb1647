"""What every feed request must learn afresh: is its token good, and where is its feed now."""

from collections.abc import Sequence
from typing import NamedTuple

import sqlalchemy as sa

from authz.api.errors import Forbidden, Unauthenticated
from authz.control.accounts import tokens
from authz.control.accounts.access import Caller
from authz.control.concurrency import Batcher
from authz.control.db.among import among
from authz.control.db.statement import Statement
from authz.control.db.tables import feeds, fleets
from authz.control.log import replay, replicas
from authz.control.log.journal import Position
from authz.control.log.recovery import Recovery
from authz.control.log.storage import Feed, Storage

_HEADS = Statement(
    sa.select(feeds, fleets.c.departures).where(
        among(feeds.c.project_id, "projects"), fleets.c.feed_id == feeds.c.id
    )
)


class Head(NamedTuple):
    feed: Feed
    version: int
    departures: int
    incarnation: str
    is_recovering: bool  # a journal is awaited that may have changes which the feed lacks


class Admission(NamedTuple):
    caller: Caller
    head: Head


class Heads:
    def __init__(self, storage: Storage, recovery: Recovery) -> None:
        self._storage = storage
        self._recovery = recovery
        self._reads = Batcher(self._read)
        self._found_intact: dict[Feed, tuple[int, Position]] = {}

    async def admit(self, token_hash: bytes) -> Admission:
        found = (await self._reads.submit(token_hash)).get(token_hash)
        if found is None:
            raise Unauthenticated(tokens.REJECTED)
        caller, head = found
        if head is None:
            raise Forbidden(f"the feed needs a token with the role node, not {caller.role}")
        return Admission(caller, head)

    def _read(self, hashes: Sequence[bytes]) -> dict[bytes, tuple[Caller, Head | None]]:
        callers = tokens.find_callers(self._storage, set(hashes))
        heads = self._heads({c.project_id for c in callers.values() if c.role == "node"})
        return {
            token_hash: (c, heads.get((c.project_id, c.env)) if c.role == "node" else None)
            for token_hash, c in callers.items()
        }

    def _heads(self, projects: set[str | None]) -> dict[tuple[str | None, str | None], Head]:
        """No node is answered from a database that lacks what this replica's journal has."""
        storage = self._storage
        while True:
            with storage.db.read() as connection:
                # The journals first: once none is awaited, a version has all that they put back.
                journals = replicas.read(storage, connection)
                rows = _HEADS.rows(connection, projects=list(projects))
            state = journals.incarnation, bool(journals.awaited)
            heads = [Head(Feed(*row[:3]), row.version, row.departures, *state) for row in rows]
            if not journals.has_checked_in(storage.journal.id):
                self._recovery.check_in()
            elif not any(map(self._needed_repair, heads)):
                return {(head.feed.project_id, head.feed.env): head for head in heads}

    def _needed_repair(self, head: Head) -> bool:
        state = head.version, self._storage.journal.position(head.feed.name)
        if self._found_intact.get(head.feed) == state:
            return False
        if replay.repair(self._storage, head.feed):
            return True
        self._found_intact[head.feed] = state
        return False
