"""Rate limits, counted in memory in windows that every node aligns to the same wall clock.

A limit is for the whole fleet, and each node admits its own share. Nodes do not talk to each
other, so the sum is right only as far as the traffic is even.
"""

import math
from threading import Lock
from typing import NamedTuple

from authz.core.records import RateLimit, Record

MAX_COUNTERS = 500_000


class Quota(NamedTuple):
    """The rule that is closest to refusing, or the refusing one that lasts longest."""

    limit: int
    remaining: int  # an estimate for the fleet
    reset_seconds: int
    exceeded: bool = False


class _Window(NamedTuple):
    ends_at: float
    counts: dict[str, int]


class RateCounters:
    def __init__(self, max_counters: int = MAX_COUNTERS) -> None:
        self.size = 0
        self.dropped = 0
        self._max_counters = max_counters
        self._windows: dict[int, _Window] = {}
        self._lock = Lock()

    def take(
        self, record: Record, tenant_limits: tuple[RateLimit, ...], nodes: int, now: float
    ) -> Quota:
        """Count one request against every rule, or against none if one refuses it."""
        subjects = [(record.id, record.grant.rate_limits)]
        if tenant_limits:
            subjects.append((" " + record.tenant_id, tenant_limits))  # no key id has a space
        with self._lock:
            tightest = (math.inf, 0.0, 0)
            updates = []
            for subject, rules in subjects:
                for limit, seconds in rules:
                    window = self._windows.get(seconds)
                    # A thread may bring a reading from just before the window began.
                    if window is None or not 0 < window.ends_at - now < 2 * seconds:
                        window = self._open_window(seconds, now)
                    ends_at, counts = window
                    used = counts.get(subject, 0) + 1
                    share = -(-limit // nodes)
                    tightest = min(tightest, (max(share - used, -1), now - ends_at, limit))
                    updates.append((counts, subject, used))
            left, until_reset, limit = tightest
            if left < 0:
                return Quota(limit, 0, math.ceil(-until_reset), exceeded=True)
            for counts, subject, used in updates:
                if subject not in counts:
                    self._make_room()
                counts[subject] = used
        return Quota(limit, int(left) * nodes, math.ceil(-until_reset))

    def _open_window(self, seconds: int, now: float) -> _Window:
        for length, window in list(self._windows.items()):
            if length == seconds or window.ends_at <= now:
                self.size -= len(self._windows.pop(length).counts)
        window = self._windows[seconds] = _Window((now // seconds + 1) * seconds, {})
        return window

    def _make_room(self) -> None:
        if self.size < self._max_counters:
            self.size += 1
        else:
            # The newest counter has had the least time to approach its limit.
            max((window.counts for window in self._windows.values()), key=len).popitem()
            self.dropped += 1
