"""A lock that is granted in order of arrival."""

import threading
from collections import deque


class FairLock:
    """With an ordinary lock, an import would take it again before a waiting revocation woke."""

    def __init__(self) -> None:
        self._guard = threading.Lock()
        self._queue: deque[threading.Event] = deque()

    def __enter__(self) -> None:
        turn = threading.Event()
        with self._guard:
            self._queue.append(turn)
            if len(self._queue) == 1:
                return
        turn.wait()

    def __exit__(self, *_: object) -> None:
        with self._guard:
            self._queue.popleft()
            if self._queue:
                self._queue[0].set()
