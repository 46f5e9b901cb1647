"""Saves the live store, one save at a time, and says which version may be acknowledged.

A version may be acknowledged once no restart can bring back an older one: it is on disk, or the
snapshot is gone.
"""

import asyncio
import contextlib
import math
from collections.abc import AsyncIterator, Callable

from authz.node.clock import Clock
from authz.node.disk import format as fmt
from authz.node.disk.files import Base, SnapshotFiles
from authz.node.disk.identity import Identity
from authz.node.observe.health import Health
from authz.node.pacing import Pacer
from authz.node.store.live import LiveStore
from authz.node.store.store import Edits, Store
from authz.node.sync.state import Standing, SyncState
from authz.node.sync.timekeeper import Timekeeper

# Every save rewrites the overlay, so it is kept small. Only during a burst may it grow with the
# store, or an import would rewrite the base for every few thousand keys.
SMALL_OVERLAY = 512
_BURST_OVERLAY_SHARE = 32
_BURST_SECONDS = 30.0

_RETRY_SECONDS = 10.0
_FRAME_KEYS = 256
_WRITE_BYTES = 2**17


class Writer:
    def __init__(
        self,
        files: SnapshotFiles,
        identity: Identity,
        base: Base | None,
        state: SyncState,
        live: LiveStore,
        time: Timekeeper,
        acknowledge: Callable[[int], None],
        health: Health,
        pacer: Pacer,
        clock: Clock,
    ) -> None:
        self._files = files
        self._identity = identity
        self._base = base
        self._state = state
        self._time = time
        self._live = live
        self._acknowledge = acknowledge
        self._health = health
        self._pacer = pacer
        self._clock = clock
        self._base_written_at = -math.inf
        self._retry_after = -math.inf
        self._saving: asyncio.Task[None] | None = None
        self._wanted = asyncio.Event()
        live.on_change.append(self._wanted.set)

    async def run(self) -> None:
        """Changes that come during a save collapse into the next."""
        while True:
            await self._wanted.wait()
            self._wanted.clear()
            # Shielded, since a cancelled save would go on in its thread and race the next.
            self._saving = asyncio.create_task(self.save())
            await asyncio.shield(self._saving)

    async def flush(self) -> None:
        """Save now, once `run` has been cancelled."""
        if self._saving:
            await asyncio.wait([self._saving])
        self._retry_after = -math.inf
        await self.save()

    async def save(self) -> None:
        """The lease follows the snapshot that it vouches for, and goes whether or not that did."""
        standing, version = await self._save_snapshot()
        if version is not None:
            self._acknowledge(version)
        with contextlib.suppress(OSError):  # the disk keeps an older lease, and the state knows
            await self.store_standing(standing, self._identity.snapshot)

    async def store_standing(self, standing: Standing, snapshot: str | None) -> None:
        renewed_at = self._time.earliest(standing.grant.renewed_at) if standing.grant else 0
        await asyncio.to_thread(self._identity.store, standing, renewed_at, snapshot)
        self._state.stored(standing)

    async def _save_snapshot(self) -> tuple[Standing, int | None]:
        """The standing to store next, and the version that no restart can fall behind."""
        store, state = self._live.store, self._state
        if self._live.is_cold:
            return state.begin_storing(), None
        if self._clock.monotonic() < self._retry_after:
            return state.begin_storing(), store.version
        snapshot = fmt.snapshot_name(self._files.feed, store.tenant_filter)
        try:
            if self._base is None or self._needs_new_base(self._base, store, snapshot):
                self._base = await self._write_base(store, snapshot)
                if snapshot != fmt.snapshot_name(self._files.feed, store.tenant_filter):
                    return state.begin_storing(), None  # widened, which asked for another save
            version, standing = store.version, state.begin_storing()
            await asyncio.to_thread(self._files.commit, self._base, self._overlay(store), version)
            if (previous := self._identity.snapshot) != snapshot:
                await self.store_standing(standing, snapshot)
                if previous:
                    await asyncio.to_thread(self._files.remove_unless_used, previous)
        except OSError as error:
            is_removed = await self._give_up_snapshot(store, snapshot, error)
            return state.begin_storing(), store.version if is_removed else None
        self._health.succeeded("save")
        self._health.succeeded("snapshot")  # this one replaces any that was refused at the start
        return standing, version

    def close(self) -> None:
        if self._base:
            self._base.file.close()
        self._base = None

    def _needs_new_base(self, base: Base, store: Store, snapshot: str) -> bool:
        if store.edits is None or base.snapshot != snapshot or not base.exists:
            return True
        in_burst = self._clock.monotonic() - self._base_written_at < _BURST_SECONDS
        burst_overlay = store.size // _BURST_OVERLAY_SHARE if in_burst else 0
        return len(store.edits) > max(SMALL_OVERLAY, burst_overlay)

    async def _write_base(self, store: Store, snapshot: str) -> Base:
        """The store changes while it is copied. The overlay then has all that changed."""
        self.close()
        store.edits = Edits()
        draft = await asyncio.to_thread(self._files.draft_base, snapshot)
        try:
            pending = bytearray()
            async for frames in self._base_frames(store):
                pending += frames
                if len(pending) >= _WRITE_BYTES:
                    await asyncio.to_thread(draft.write, bytes(pending))
                    pending.clear()
            await asyncio.to_thread(draft.write, bytes(pending))
            base = await asyncio.to_thread(draft.finish)
        except OSError:
            await asyncio.to_thread(draft.abandon)
            raise
        self._base_written_at = self._clock.monotonic()
        return base

    async def _base_frames(self, store: Store) -> AsyncIterator[bytes]:
        async for tenants in self._pacer.batches(store.tenants.copy().items()):
            yield fmt.tenants_frame(tenants)
        written: set[bytes] = set()
        for shard in store.shards:
            async for digests in self._pacer.batches(list(shard), _FRAME_KEYS):
                # Looked up now, since the grant of a record that has been replaced may be gone.
                held = {digest: packed for digest in digests if (packed := shard.get(digest))}
                yield fmt.key_frames(held, store.grants, written)

    def _overlay(self, store: Store) -> bytes:
        """Not a coroutine: the content must be that of one version."""
        assert self._base is not None and store.edits is not None
        header = fmt.OverlayHeader(
            feed=self._files.feed,
            tenant_ids=sorted(store.tenant_filter) if store.tenant_filter else None,
            version=store.version,
            polled_at=max(self._time.earliest(self._state.polled_at), 0),
            coverage=store.coverage,
            too_large=store.too_large,
            truncated=store.truncated,
            keys=store.size,
            nodes=store.fleet.nodes,
            narrowed_nodes=store.fleet.narrowed,
            base=self._base.name,
            base_digest=self._base.digest,
        )
        edits = store.edits
        held = {digest: packed for digest in edits.digests if (packed := store.packed(digest))}
        tenants = ((name, store.tenants[name]) for name in edits.tenant_ids)
        return fmt.sealed(
            [
                fmt.frame(fmt.HEADER, header.model_dump_json().encode()),
                fmt.plans_frame(store.plans),
                fmt.tenants_frame(tenants),
                fmt.frame(fmt.REMOVED, b"".join(edits.digests - held.keys())),
                fmt.key_frames(held, store.grants, set()),
            ]
        )

    async def _give_up_snapshot(self, store: Store, snapshot: str, error: OSError) -> bool:
        store.edits = None
        self.close()
        try:
            await asyncio.to_thread(self._remove, snapshot)
        except OSError:
            outcome = "The old snapshot cannot be removed either, so nothing is acknowledged"
            self._health.failed("save", "snapshot_stuck", f"{error}. {outcome}")
            return False
        outcome = "The snapshot has been removed, so a restart will be cold"
        self._health.failed("save", "snapshot_removed", f"{error}. {outcome}")
        self._retry_after = self._clock.monotonic() + _RETRY_SECONDS
        return True

    def _remove(self, snapshot: str) -> None:
        for name in {snapshot, self._identity.snapshot or snapshot}:
            self._files.remove(name)
        with contextlib.suppress(OSError):
            self._identity.trust_no_snapshot()
