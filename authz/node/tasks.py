"""Running the node's jobs together, and stopping them for certain."""

import asyncio
from collections.abc import Coroutine, Iterable
from typing import Any

_CANCEL_AGAIN_SECONDS = 0.05


class JobFailedError(Exception):
    pass


async def run_until_one_ends(jobs: Iterable[Coroutine[Any, Any, None]]) -> None:
    tasks = [asyncio.create_task(job) for job in jobs]
    _, running = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    # A library can swallow a cancellation that comes just as its own work completes.
    while running:
        for task in running:
            task.cancel()
        _, running = await asyncio.wait(running, timeout=_CANCEL_AGAIN_SECONDS)
    for task in tasks:
        if not task.cancelled() and (error := task.exception()):
            raise JobFailedError from error
