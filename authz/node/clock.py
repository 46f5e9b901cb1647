"""The two clocks of a node, in one place so that a test can move them."""

import time
from collections.abc import Callable
from typing import NamedTuple


class Clock(NamedTuple):
    wall: Callable[[], float] = time.time  # for expiry, and for an age that must survive a restart
    monotonic: Callable[[], float] = time.monotonic  # for age in memory
