"""Turns what has been counted into numbered reports, none of which is lost or sent out of turn."""

import asyncio
import secrets
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from authz.core.fixed_counts import FixedCounts
from authz.feed.counts import MAX_REPORT_ROWS
from authz.node.limits.outbox import Outbox, Report
from authz.node.limits.usage import Usage
from authz.node.observe.health import Health
from authz.node.pacing import Pacer
from authz.runtime.files import PrivateFile

T = TypeVar("T")


class Reporter:
    """While the control plane answers promptly, a report never touches the disk."""

    def __init__(
        self,
        usage: Usage,
        fixed: FixedCounts,
        now: Callable[[], float],
        health: Health,
        pacer: Pacer,
    ) -> None:
        self.run = secrets.token_hex(12)
        self.has_backlog = False
        self._usage, self._fixed, self._now = usage, fixed, now
        self._health, self._pacer = health, pacer
        self._number, self._since = 0, 0.0
        self._only_in_memory: Report | None = None
        self._outbox = Outbox(None, self._note_trouble)
        self._thread = ThreadPoolExecutor(1)  # which also keeps the outbox's work in order

    @property
    def is_settled(self) -> bool:
        """No report is waiting for an answer."""
        return self._only_in_memory is None

    def open(self, place: PrivateFile | None, is_new_instance: bool) -> None:
        self._outbox.close()
        self._outbox = Outbox(place, self._note_trouble)
        inherited = self._outbox.inherit(self._now(), is_new_instance)
        self._fixed.hear(inherited.known)
        self._fixed.owe(inherited.owed)
        if not is_new_instance:
            self._since = self._now() if inherited.stopped_at is None else inherited.stopped_at
        self.has_backlog = inherited.has_reports

    async def next_report(self, final: bool) -> Report:
        """The same one again, until it has been `delivered`."""
        while self.has_backlog:
            if report := await self._in_thread(self._oldest):
                return report
            self.has_backlog = False
        if self._only_in_memory is None:
            counted = self._take_counted()
            if max(len(counted.usage), len(counted.meters)) > MAX_REPORT_ROWS:
                await self._add_to_outbox(counted)
                return await self.next_report(final)
            self._number += 1
            self._only_in_memory = counted._replace(number=self._number, final=final)
        return self._only_in_memory

    async def delivered(self, report: Report) -> None:
        if report is self._only_in_memory:
            self._only_in_memory = None
        else:
            await self._in_thread(self._outbox.drop_oldest)
        async for rows in self._pacer.batches(report.usage, 512):
            self._usage.remember(rows)

    async def set_aside(self) -> None:
        """Put all that has been counted where `kill -9` cannot lose it."""
        if report := self._only_in_memory:
            self._only_in_memory, self.has_backlog = None, True
            await self._in_thread(lambda: self._outbox.keep(report))
        if self._usage:
            await self._add_to_outbox(self._take_counted())

    async def remember(self, totals: list[tuple[str, str, int]]) -> None:
        if totals:
            await self._in_thread(lambda: self._outbox.remember(totals))

    async def forget_ended(self) -> None:
        self._fixed.drop_ended(now := self._now())
        await self._in_thread(lambda: self._outbox.forget_ended(now))

    async def stop(self) -> None:
        await self.set_aside()
        # Until now the disk has had only the totals that were published.
        await self.remember(self._fixed.totals())
        await self._in_thread(lambda: self._outbox.mark_stopped(self._since))

    def close(self) -> None:
        self._thread.shutdown()
        self._outbox.close()

    def _oldest(self) -> Report | None:
        report = self._outbox.oldest()
        if report and report.run == self.run:
            self._number = max(self._number, report.number)
        return report

    def _take_counted(self) -> Report:
        since, self._since = self._since, self._now()
        rows = self._usage.take_rows(), self._fixed.take_unsent()
        return Report(self.run, self._number, since, self._since, *rows)

    async def _add_to_outbox(self, counted: Report) -> None:
        self.has_backlog = True
        await self._in_thread(lambda: self._outbox.add(counted._replace(number=self._number)))

    async def _in_thread(self, work: Callable[[], T]) -> T:
        # Shielded, so that work whose counts have left memory is done even at a stop.
        return await asyncio.shield(asyncio.wrap_future(self._thread.submit(work)))

    def _note_trouble(self, message: str | None) -> None:
        if message:
            self._health.failed("outbox", "unusable", message)
        else:
            self._health.succeeded("outbox")
