"""The feed's requests. They bypass FastAPI, because a whole fleet makes them at the same moment."""

import asyncio
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import orjson
from starlette.requests import Request
from starlette.responses import Response, StreamingResponse

from authz.api.errors import (
    Forbidden,
    NotFound,
    Recovering,
    Superseded,
    UnknownVersion,
    WrongMethod,
)
from authz.api.values import parse
from authz.control.concurrency import Broadcast, ResultCache
from authz.control.fleet import roster
from authz.control.fleet.leases import SUPERSEDED, Leases
from authz.control.fleet.members import Members
from authz.control.fleet.state import Claim
from authz.control.log import lost_versions
from authz.control.log.recovery import Recovery
from authz.control.log.storage import Feed, Storage
from authz.control.web.feed import deltas, snapshots
from authz.control.web.feed.claims import claim_of
from authz.control.web.feed.counts import MAX_OFFER_BYTES, Counts
from authz.control.web.feed.heads import Head, Heads
from authz.control.web.feed.records import with_canary
from authz.control.web.feed.streams import Streams
from authz.control.web.feed.walks import Walks
from authz.control.web.http import (
    bearer_hash,
    json_response,
    read_body,
    read_query,
    refuse_body,
)
from authz.feed import requests
from authz.feed.pages import GROUPS_HEADER
from authz.feed.requests import DeltaQuery, FeedQuery, SnapshotQuery
from authz.runtime.values import Json

PREFIX = "/v1/feed/"

QueryT = TypeVar("QueryT", bound=FeedQuery)
T = TypeVar("T")


class FeedEndpoints:
    def __init__(
        self,
        storage: Storage,
        recovery: Recovery,
        members: Members,
        changed: Broadcast,
        counted: Broadcast,
        closing: asyncio.Event,
        max_snapshot_requests: int,
    ) -> None:
        self._storage = storage
        self._members = members
        self._heads = Heads(storage, recovery)
        self._fleet_counts = Counts(storage)
        self._streams = Streams(
            self._heads, storage.own_heads, self._fleet_counts, changed, counted, closing
        )
        self.leases = Leases(storage)
        # Deltas have threads of their own, so that nothing slow is queued before them.
        self._delta_threads = ThreadPoolExecutor(3)
        self._walk_threads = ThreadPoolExecutor(1)
        self._other_threads = ThreadPoolExecutor(2)
        self._walks = Walks(storage, self._walk_threads, max_snapshot_requests)
        # The head is part of a delta's key, and every change moves the head.
        self._deltas: ResultCache[object, Json | None] = ResultCache(0.25)
        self._fleets: ResultCache[object, bytes] = ResultCache(1.0)
        self._counts: ResultCache[object, int] = ResultCache(0)
        self.routes: dict[str, tuple[str, Callable[[Request], Awaitable[Response]]]] = {
            requests.SNAPSHOT_PATH: ("GET", self._snapshot),
            requests.DELTA_PATH: ("GET", self._delta),
            requests.COUNT_PATH: ("GET", self._count),
            requests.STREAM_PATH: ("GET", self._stream),
            requests.ACK_PATH: ("POST", self._ack),
            requests.COUNTS_PATH: ("POST", self._exchange_counts),
            requests.SIGN_OFF_PATH: ("POST", self._sign_off),
        }

    async def answer(self, request: Request) -> Response:
        if request.scope["path"] not in self.routes:
            raise NotFound("the feed has no such request")
        method, handler = self.routes[request.scope["path"]]
        if request.method != method:
            raise WrongMethod(f"use {method}")
        if request.scope["path"] != requests.COUNTS_PATH:
            await refuse_body(request)
        return await handler(request)

    async def _admit(self, request: Request, model: type[QueryT]) -> tuple[Head, QueryT]:
        caller, head = await self._heads.admit(bearer_hash(request))
        query = parse(model, read_query(request, lists=["tenant_id"]))
        caller.require_reach(query.project_id, query.env)
        return head, query

    async def _enter(self, request: Request, model: type[QueryT]) -> tuple[Head, QueryT]:
        """The head is read after the node is recorded, so no write can miss both."""
        head, query = await self._admit(request, model)
        claim = claim_of(request, query)
        while claim and await self._see(head, claim, query.acked):
            recorded_in, head = (
                head.incarnation,
                (await self._heads.admit(bearer_hash(request))).head,
            )
            if head.incarnation == recorded_in:
                break
        return head, query

    async def _see(
        self, head: Head, claim: Claim, acked: int | None, write_now: bool = False
    ) -> bool:
        basis = head.incarnation, head.departures
        return await self.leases.see(head.feed, basis, claim, acked, write_now=write_now)

    async def _snapshot(self, request: Request) -> Response:
        head, query = await self._enter(request, SnapshotQuery)
        if head.is_recovering:
            raise Recovering(
                "the database was restarted or restored, and a journal is awaited that may hold "
                "changes it has lost. Start that replica, or forget it: see `authz replicas`"
            )
        page = await self._walks.page(head, query, GROUPS_HEADER in request.headers)
        return self._page(head.feed, page)

    async def _delta(self, request: Request) -> Response:
        head, query = await self._enter(request, DeltaQuery)
        page = await self._changes(head, query)
        if page is None:
            gone = self._storage, head.feed, query.since
            await _run(self._other_threads, lambda: lost_versions.meet(*gone))
            head, _ = await self._enter(request, DeltaQuery)
            page = await self._changes(head, query) if head.is_recovering else None
        if page is None:
            raise UnknownVersion("since: the log does not have this version. Walk the snapshot")
        counts = await self._fleets.get(
            (head.feed, head.departures, self.leases.arrivals),
            lambda: _run(
                self._delta_threads, lambda: orjson.dumps(self._members.count_live(head.feed))
            ),
        )
        flags = {"provisional": True} if head.is_recovering else {}
        return self._page(
            head.feed, {**page, **flags, "since": query.since, "fleet": orjson.Fragment(counts)}
        )

    async def _changes(self, head: Head, query: DeltaQuery) -> Json | None:
        """None if they cannot be told from the node's version."""
        since, held_version = query.since, None
        if head.is_recovering:
            since, held_version = max(since, min(query.after or 0, head.version)), since
        if since >= head.version:
            return deltas.empty_delta(since) if since == head.version else None
        limit = min(query.max_changes, requests.MAX_PAGE_KEYS)
        wanted = head.feed, with_canary(query.tenant_id), since, head.version, limit, held_version
        return await self._deltas.get(
            wanted,
            lambda: _run(self._delta_threads, lambda: deltas.delta_page(self._storage, *wanted)),
        )

    async def _count(self, request: Request) -> Response:
        head, query = await self._enter(request, FeedQuery)
        wanted = head.feed, with_canary(query.tenant_id)
        count = await self._counts.get(
            (wanted, head.version),
            lambda: _run(self._walk_threads, lambda: snapshots.count_keys(self._storage, *wanted)),
        )
        return json_response({"keys": count})

    async def _stream(self, request: Request) -> Response:
        head, _ = await self._enter(request, FeedQuery)
        return StreamingResponse(
            self._streams.events(bearer_hash(request), head.version),
            media_type="text/event-stream",
            headers={"Cache-Control": "no-store", "X-Accel-Buffering": "no"},
        )

    async def _ack(self, request: Request) -> Response:
        head, query = await self._admit(request, FeedQuery)
        await self._see(head, _proven_claim(request, query), query.acked, write_now=True)
        return Response(status_code=204)

    async def _exchange_counts(self, request: Request) -> Response:
        """Renews no lease, so that counting never takes the fleet's lock."""
        head, query = await self._admit(request, FeedQuery)
        claim, body = _proven_claim(request, query), await read_body(request, MAX_OFFER_BYTES)
        return json_response(
            await self._fleet_counts.exchange(head.feed, claim, query.tenant_id, body)
        )

    async def _sign_off(self, request: Request) -> Response:
        head, query = await self._admit(request, FeedQuery)
        claim = _proven_claim(request, query)
        if not await _run(
            self._other_threads, lambda: roster.sign_off(self._storage, head.feed, claim)
        ):
            raise Superseded(SUPERSEDED)
        return Response(status_code=204)

    def _page(self, feed: Feed, page: Json) -> Response:
        now = self._storage.clock()
        return json_response({"project_id": feed.project_id, "env": feed.env, "time": now, **page})


def _proven_claim(request: Request, query: FeedQuery) -> Claim:
    claim = claim_of(request, query)
    if claim is None or claim.secret_hash is None:
        raise Forbidden(f"this takes node_id, instance_id and the header {requests.SECRET_HEADER}")
    return claim


def _run(threads: ThreadPoolExecutor, work: Callable[[], T]) -> Awaitable[T]:
    return asyncio.get_running_loop().run_in_executor(threads, work)
