"""Directories and files that only this user can have written."""

import contextlib
import os
import secrets
import stat
from collections.abc import Iterable
from pathlib import Path
from typing import BinaryIO, NamedTuple

_FSGROUP_DIRECTORY_MODE = 0o2770
_FSGROUP_FILE_MODE = 0o660
TEMP_SUFFIX = ".tmp"


class UntrustedPathError(OSError):
    """Someone else could have written here."""


class PrivateDirectory:
    """Works through one descriptor, so the path cannot be swapped after it has been checked."""

    def __init__(self, path: Path) -> None:
        self.path = path
        if path.is_symlink():
            raise UntrustedPathError(f"{path} is a symbolic link")
        path.mkdir(mode=0o700, parents=True, exist_ok=True)
        self.fd = os.open(path, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
        try:
            _make_private(self.fd, path, 0o700, _FSGROUP_DIRECTORY_MODE, forbidden=0o022)
        except OSError:
            os.close(self.fd)
            raise

    def close(self) -> None:
        os.close(self.fd)

    def names(self) -> list[str]:
        return sorted(os.listdir(self.fd))

    def open(self, name: str, flags: int = os.O_RDONLY) -> BinaryIO:
        # O_NONBLOCK keeps a planted FIFO from hanging the open.
        fd = os.open(name, flags | os.O_NOFOLLOW | os.O_NONBLOCK, 0o600, dir_fd=self.fd)
        try:
            if not stat.S_ISREG(os.fstat(fd).st_mode):
                raise UntrustedPathError(f"{self.path / name} is not a regular file")
            _make_private(fd, self.path / name, 0o600, _FSGROUP_FILE_MODE, forbidden=0o077)
        except OSError:
            os.close(fd)
            raise
        return os.fdopen(fd, "r+b" if flags & os.O_RDWR else "rb")

    def create_temp(self, name: str) -> tuple[str, BinaryIO]:
        temp = f"{name}.{secrets.token_hex(8)}{TEMP_SUFFIX}"
        return temp, self.open(temp, os.O_RDWR | os.O_CREAT | os.O_EXCL)

    def commit(self, file: BinaryIO, temp: str, name: str) -> None:
        file.flush()
        os.fsync(file.fileno())
        os.rename(temp, name, src_dir_fd=self.fd, dst_dir_fd=self.fd)
        self.sync()

    def write(self, name: str, chunks: Iterable[bytes]) -> None:
        """Replace a file whole: a reader sees the old content or the new, even after a crash."""
        temp, file = self.create_temp(name)
        try:
            with file:
                file.writelines(chunks)
                self.commit(file, temp, name)
        except BaseException:
            with contextlib.suppress(OSError):
                self.remove(temp)
            raise

    def remove(self, name: str) -> None:
        # Look first: a read-only disk refuses even to unlink what is not there.
        with contextlib.suppress(FileNotFoundError):
            os.lstat(name, dir_fd=self.fd)
            os.unlink(name, dir_fd=self.fd)

    def sync(self) -> None:
        os.fsync(self.fd)


class PrivateFile(NamedTuple):
    """For a library that opens a file by its path."""

    directory: PrivateDirectory
    name: str

    @property
    def path(self) -> Path:
        return self.directory.path / self.name

    def ensure(self) -> Path:
        self.directory.open(self.name, os.O_RDWR | os.O_CREAT).close()
        return self.path


def _make_private(fd: int, path: Path, private: int, after_fsgroup: int, forbidden: int) -> None:
    status = os.fstat(fd)
    mode = stat.S_IMODE(status.st_mode)
    if status.st_uid != os.geteuid():
        raise UntrustedPathError(f"{path} belongs to another user (uid {status.st_uid})")
    # Kubernetes' fsGroup opens our own files to the pod's group at each mount.
    by_fsgroup = mode == after_fsgroup and status.st_gid in (os.getegid(), *os.getgroups())
    if mode & forbidden and not by_fsgroup:
        raise UntrustedPathError(f"{path} is open to other users (mode {mode:04o})")
    if mode & 0o077:
        with contextlib.suppress(OSError):  # a read-only volume is still safe to read
            os.fchmod(fd, private)
