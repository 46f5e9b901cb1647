"""Nodes and replicas whose wall clock can be stepped, and whose log can be blocked."""

import fcntl
import os
import subprocess
import threading
from contextlib import suppress
from pathlib import Path

from tests.support.processes import Process, clean_env, missing_part

_PIPE_BYTES = 4096


def replace_file(path, text):
    """No reader sees half of it."""
    draft = path.with_name(f"{path.name}.new")
    draft.write_text(text)
    draft.replace(path)


def _libfaketime():
    found = sorted(Path("/usr").glob("lib*/*/faketime/libfaketimeMT.so.1"))
    found += Path("/usr").glob("lib*/faketime/libfaketimeMT.so.1")
    if not found:
        missing_part("libfaketime is not installed (Debian: apt-get install faketime)")
    return found[0]


class Rigged(Process):
    """Comes after the server's own class among the bases. It is a plain process until `rig`.

    The clock and the pipe go together: under libfaketime 0.9.10, `time.sleep` fails, and a server
    calls it when its log is a file on a full disk.
    """

    is_rigged = False

    def rig(self):
        self.is_rigged = True
        self._offset_path = self.log_path.with_suffix(".clock")
        self.set_clock(0)
        self.env = {
            "LD_PRELOAD": _libfaketime(),
            "FAKETIME_TIMESTAMP_FILE": self._offset_path,
            "FAKETIME_NO_CACHE": 1,
            "FAKETIME_DONT_FAKE_MONOTONIC": 1,
            "FAKETIME_FORCE_MONOTONIC_FIX": 0,
            "NO_FAKE_STAT": 1,
        }
        self._pipe_path = self.log_path.with_suffix(".pipe")
        os.mkfifo(self._pipe_path)
        pipe = os.open(self._pipe_path, os.O_RDWR)
        fcntl.fcntl(pipe, fcntl.F_SETPIPE_SZ, _PIPE_BYTES)
        self._is_read = threading.Event()
        self._is_read.set()
        self.log_path.touch()
        threading.Thread(target=self._copy_log, args=(pipe,), daemon=True).start()

    def set_clock(self, seconds_ahead):
        self.clock_error = seconds_ahead
        replace_file(self._offset_path, f"{seconds_ahead:+d}\n")

    def block_log(self):
        """Stops reading the pipe, and fills it, so that the next line already finds no room."""
        self._is_read.clear()
        pipe = os.open(self._pipe_path, os.O_WRONLY | os.O_NONBLOCK)
        for _ in range(2):  # a read that was waiting takes the first lot
            with suppress(BlockingIOError):
                while True:
                    os.write(pipe, b"\n" * 64)
            self._is_read.wait(0.05)
        os.close(pipe)

    def unblock_log(self):
        self._is_read.set()

    def start(self):
        if not self.is_rigged:
            return super().start()
        with self._pipe_path.open("wb") as pipe:
            self.popen = subprocess.Popen(
                self.command,
                env=clean_env(**self.env),
                stdin=subprocess.DEVNULL,
                stdout=pipe,
                stderr=pipe,
            )
        return self

    def kill(self):
        was_running = self.running
        super().kill()
        if was_running and self.is_rigged:
            # Left behind, they would stop a later process with this id from starting.
            for name in ("faketime_shm", "sem.faketime_sem"):
                Path("/dev/shm", f"{name}_{self.popen.pid}").unlink(missing_ok=True)

    def _copy_log(self, pipe):
        with self.log_path.open("ab", buffering=0) as log:
            while self._is_read.wait():
                log.write(os.read(pipe, _PIPE_BYTES))
