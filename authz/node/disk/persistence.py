"""Starts a node from `cache_dir` and keeps it there, or does without if it cannot."""

import contextlib
import math
from collections.abc import Callable
from pathlib import Path

from authz.node.clock import Clock
from authz.node.disk.cache import Cache, open_cache
from authz.node.disk.identity import monotonic_time_of
from authz.node.disk.loader import Loaded
from authz.node.disk.writer import Writer
from authz.node.observe.health import Health
from authz.node.pacing import Pacer
from authz.node.settings import NodeSettings
from authz.node.store.live import LiveStore
from authz.node.sync.membership import Membership
from authz.node.sync.state import Grant, Terms
from authz.node.sync.timekeeper import Timekeeper
from authz.runtime.files import PrivateFile


class Persistence:
    def __init__(
        self,
        membership: Membership,
        live: LiveStore,
        time: Timekeeper,
        acknowledge: Callable[[int], None],
        health: Health,
        pacer: Pacer,
        clock: Clock,
    ) -> None:
        self.writer: Writer | None = None
        self._membership, self._live, self._time = membership, live, time
        self._acknowledge = acknowledge
        self._health, self._pacer, self._clock = health, pacer, clock
        self._cache: Cache | None = None

    async def load(self, settings: NodeSettings) -> Loaded | None:
        """Start from the snapshot on disk, if there is one to trust."""
        live, state, clock = self._live, self._membership.state, self._clock
        if settings.persist:
            self._cache = open_cache(settings, live.capacity.max_bound, self._health, clock)
        if (cache := self._cache) is None:
            self._membership.take_seat()
            live.on_change.append(lambda: self._acknowledge(live.store.version))
            return None
        loaded, cache.loaded = cache.loaded, None
        self._resume(cache, loaded, Terms.of(settings.ages))
        self.writer = Writer(
            cache.files,
            cache.identity,
            loaded.base if loaded else None,
            state,
            live,
            self._time,
            self._acknowledge,
            self._health,
            self._pacer,
            clock,
        )
        with contextlib.suppress(OSError):  # a full disk: the next good save writes it
            await self.writer.store_standing(state.begin_storing(), cache.identity.snapshot)
        if loaded:
            now = min(loaded.header.polled_at, self._time.earliest())
            await live.capacity.fit(loaded.store, now)
            live.swap(loaded.store)
        return loaded

    def private_file(self, suffix: str) -> PrivateFile | None:
        """A file beside the node's own that no other process uses, if there can be one."""
        if self._cache is None or not self._cache.identity.name:
            return None
        name = Path(self._cache.identity.name).with_suffix(suffix).name
        return PrivateFile(self._cache.files.directory, name)

    async def flush(self) -> None:
        if self.writer:
            await self.writer.flush()

    def close(self) -> None:
        if self.writer:
            self.writer.close()
        if self._cache:
            self._cache.close()

    def _resume(self, cache: Cache, loaded: Loaded | None, own_terms: Terms) -> None:
        identity, state = cache.identity, self._membership.state
        standing = identity.standing or state.begin_storing()
        version, polled_at = None, -math.inf
        if loaded:
            version = loaded.header.version
            polled_at = monotonic_time_of(loaded.header.polled_at, self._clock)
            if identity.is_format_1 and not loaded.header.signed_off:
                standing = standing._replace(grant=Grant(polled_at, own_terms, version))
        if identity.time_offset is not None:
            self._time.recall(identity.time_offset)
        self._membership.resume(standing, version, polled_at)
