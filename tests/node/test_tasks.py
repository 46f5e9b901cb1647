import asyncio
from contextlib import suppress

import pytest

from authz.node.tasks import JobFailedError, run_until_one_ends


async def swallow_a_cancellation(seen):
    with suppress(asyncio.CancelledError):
        await asyncio.Event().wait()
    seen.append("swallowed")
    await asyncio.Event().wait()


async def end(error=None):
    if error:
        raise error


def test_a_job_that_swallows_its_cancellation_is_still_stopped():
    seen = []
    asyncio.run(run_until_one_ends([swallow_a_cancellation(seen), end()]))
    assert seen == ["swallowed"]


def test_a_job_that_fails_stops_the_others_and_is_reported():
    with pytest.raises(JobFailedError) as failed:
        asyncio.run(run_until_one_ends([swallow_a_cancellation([]), end(KeyError())]))
    assert isinstance(failed.value.__cause__, KeyError)
