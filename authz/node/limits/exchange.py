"""Exchanges counts with the control plane, in the background, and sooner when a limit is near."""

import asyncio
import contextlib
import math
from itertools import chain, count, repeat

from authz.core.limits import Counters
from authz.feed.counts import Reply
from authz.node.clock import Clock
from authz.node.limits.outbox import Report
from authz.node.limits.reporter import Reporter
from authz.node.limits.usage import Usage
from authz.node.observe.health import Health
from authz.node.pacing import Pacer
from authz.node.store.live import LiveStore
from authz.node.sync.client import FeedClient, FeedError
from authz.node.sync.push import Push
from authz.node.sync.timekeeper import Timekeeper
from authz.runtime.files import PrivateFile

# Together these two keep what `kill -9` loses, and what other nodes do not know, under a second.
REPORT_SECONDS = 0.7
_PATIENCE_SECONDS = 0.25

_TICK_SECONDS = 0.025
_HURRIED_PER_SECOND = 160  # exchanges, in the whole fleet
_SHARING_SECONDS = 0.25
IDLE_SECONDS = 5.0
_FIRST_RETRY_SECONDS = 0.1
_SWEEP_SECONDS = 10.0


class Exchange:
    def __init__(
        self,
        counters: Counters,
        usage: Usage,
        live: LiveStore,
        client: FeedClient,
        push: Push,
        time: Timekeeper,
        health: Health,
        pacer: Pacer,
        clock: Clock,
    ) -> None:
        self._counters, self._usage, self._live = counters, usage, live
        self._client, self._push, self._time = client, push, time
        self._health, self._pacer, self._clock = health, pacer, clock
        self.reporter = Reporter(usage, counters.fixed, self._feed_time, health, pacer)
        self._cursors, self._cursors_filter = (0, 0), live.wanted_filter
        self._began_at = -math.inf
        self._failures = 0
        self._has_more = self._has_heard = self._is_woken = False
        self._look = asyncio.Event()
        self._taking: asyncio.Task[None] | None = None
        counters.on_pressing = self._look.set
        push.on_counts = self._wake

    def open(self, outbox: PrivateFile | None, is_new_instance: bool, is_leased: bool) -> None:
        """A node that serves from its volume has the counts that it last heard, and its share."""
        self.reporter.open(outbox, is_new_instance)
        self._counters.fixed.is_known, self._counters.fixed.is_connected = is_leased, False

    @property
    def due_at(self) -> float:
        """When the next exchange should begin, as things stand."""
        counters = self._counters
        # A larger fleet hurries less, so that it cannot swamp the control plane.
        soon = min(
            max(_TICK_SECONDS, self._live.store.fleet.nodes / _HURRIED_PER_SECOND), REPORT_SECONDS
        )
        # Without push, only asking tells an idle node that a quota has run out.
        is_blind = not self._push.connected and counters.fixed.size + counters.sliding.shared > 0
        if self._failures:
            gap = min(_FIRST_RETRY_SECONDS * self._failures, REPORT_SECONDS)
        elif self._has_more or not self._has_heard or self.reporter.has_backlog:
            gap = 0.0
        elif counters.is_pressing:
            gap = soon
        elif counters.sliding.active or self._is_woken:
            gap = max(soon, _SHARING_SECONDS)
        else:
            gap = REPORT_SECONDS if self._usage or is_blind else IDLE_SECONDS
        return self._began_at + gap

    async def run(self) -> None:
        while True:
            self._look.clear()
            if (wait := self.due_at - self._clock.monotonic()) <= 0:
                await self.exchange()
                continue
            # A Check does not say when it has counted something, so look again before long.
            until_report = self._began_at + REPORT_SECONDS - self._clock.monotonic()
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(
                    min(wait, _SHARING_SECONDS, max(until_report, 0) or wait)
                ):
                    await self._look.wait()

    async def sweep(self) -> None:
        while True:
            await asyncio.sleep(_SWEEP_SECONDS)
            async for _ in self._pacer.batches(
                self._counters.sliding.sweep(self._clock.monotonic()), 256
            ):
                pass
            await self.reporter.forget_ended()

    async def exchange(self, final: bool = False) -> bool:
        """Says whether the control plane answered."""
        counters, sent_at = self._counters, self._clock.monotonic()
        self._began_at, counters.is_pressing, self._is_woken = sent_at, False, False
        if self._cursors_filter != (tenants := self._live.wanted_filter):
            self._cursors, self._cursors_filter = (0, 0), tenants
        # The first is only a read, which needs no standby, so that a node can start without them.
        report = await self.reporter.next_report(final) if counters.fixed.is_known else None
        demand, is_news = counters.sliding.take_demand(sent_at)
        offer = {
            "run": self.reporter.run,
            "cursors": self._cursors,
            "report": report and report._asdict(),
            "demand": demand,
            "is_news": is_news,
        }
        try:
            reply = await self._await_patiently(
                asyncio.create_task(self._client.counts(tenants, offer))
            )
        except FeedError as error:
            self._failures += 1
            counters.fixed.is_connected = False
            self._health.failed("counts", error.cause, str(error))
            await self.reporter.set_aside()
            return False
        self._time.heard(reply.time, sent_at)
        # A stop halfway would leave a report's amounts counted twice, or not at all.
        self._taking = asyncio.create_task(self._take(report, reply))
        await asyncio.shield(self._taking)
        return True

    async def finish(self, patience: float) -> None:
        """Call it once no Check can be answered. What is not delivered waits in the outbox."""
        await self._finish_taking()
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(patience):
                await self._deliver_all()
        await self._finish_taking()
        await self.reporter.stop()

    async def _finish_taking(self) -> None:
        if self._taking:
            await self._taking

    async def _deliver_all(self) -> None:
        while self._counters.fixed.is_known:
            is_last = not self.reporter.has_backlog and self.reporter.is_settled
            if not await self.exchange(final=is_last) or (
                is_last and not self.reporter.has_backlog
            ):
                return

    async def _await_patiently(self, request: asyncio.Task[Reply]) -> Reply:
        try:
            for waits in count(1):
                if (await asyncio.wait([request], timeout=_PATIENCE_SECONDS))[0]:
                    break
                if waits * _PATIENCE_SECONDS >= REPORT_SECONDS:
                    self._counters.fixed.is_connected = False
                await self.reporter.set_aside()
            return request.result()
        finally:
            request.cancel()

    async def _take(self, report: Report | None, reply: Reply) -> None:
        counters, fixed = self._counters, self._counters.fixed
        counters.skew = self._usage.skew = self._time.feed_skew
        counters.sliding.hear(reply.demand, self._clock.monotonic())
        if report:
            answered = zip(report.meters, chain(reply.totals, repeat(None)), strict=False)
            async for rows in self._pacer.batches(answered, 256):
                fixed.settle(rows)
        async for published in self._pacer.batches(reply.published, 512):
            fixed.hear(published)
        # The totals reach the disk before the report leaves it.
        await self.reporter.remember(reply.published)
        if report:
            await self.reporter.delivered(report)
        self._cursors, self._has_more, self._failures = reply.cursors, reply.more, 0
        self._health.succeeded("counts")
        if not reply.more:
            fixed.is_connected = self._has_heard = True
            if not fixed.is_known:
                fixed.is_known = True
                self._live.announce()

    def _wake(self) -> None:
        self._is_woken = True
        self._look.set()

    def _feed_time(self) -> float:
        return self._clock.monotonic() + self._live.time_offset + self._time.feed_skew
