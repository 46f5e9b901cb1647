"""A node's own file in `cache_dir`: its instance id, and which snapshot holds all it acknowledged.

The file is locked for the life of the process, so a restart is the same node and two live
processes never are. The second line is what keeps a node from starting, after a change of scope or
a failed save, from some other snapshot that still has a revoked key as valid.
"""

import contextlib
import fcntl
import itertools
import os
import re
import secrets
from typing import BinaryIO

from authz.node.disk.format import name_of
from authz.runtime.files import PrivateDirectory

_ID_LINE_SIZE = 33
_CONTENT = re.compile(rb"([0-9a-f]{32})\n(?:([0-9a-f]{20}-[0-9a-f]{20})\n)?")


def new_instance_id() -> str:
    return secrets.token_hex(16)


class Identity:
    def __init__(self, directory: PrivateDirectory, node: tuple[str, ...], snapshot: str) -> None:
        self._file, self.is_new = _claim(directory, name_of(*node))
        match = _CONTENT.match(self._file.read(256) if self._file else b"")
        self.instance_id = match[1].decode() if match else new_instance_id()
        self.snapshot = match[2].decode() if match and match[2] else None
        if not match:
            with contextlib.suppress(OSError):  # a full disk: the next good save writes it
                self.remember(snapshot if self.is_new else None)
                directory.sync()

    def remember(self, snapshot: str | None) -> None:
        """With None, trust no snapshot. That needs no free space."""
        if self._file:
            content = f"{self.instance_id}\n" + (f"{snapshot}\n" if snapshot else "")
            fd = self._file.fileno()
            os.ftruncate(fd, _ID_LINE_SIZE)
            os.pwrite(fd, content.encode(), 0)
            os.fsync(fd)
        self.snapshot = snapshot

    def close(self) -> None:
        if self._file:
            self._file.close()


def _claim(directory: PrivateDirectory, node: str) -> tuple[BinaryIO | None, bool]:
    """The first of this node's files that no live process holds, and whether it is new."""
    for slot in itertools.count():
        name = f"{node}-{slot}.node"
        is_new = name not in directory.names()
        try:
            file = directory.open(name, os.O_RDWR | os.O_CREAT)
        except OSError:
            if is_new:
                break
            file = directory.open(name)  # a read-only disk
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            file.close()
        else:
            return file, is_new
    return None, True
