"""A demo that stays up, and a second shell to paste its lines into."""

import os
import re
import signal
import subprocess
from contextlib import contextmanager, suppress

from tests.support.processes import Process

FREE_PORTS = ["--envoy-port=0", "--control-port=0"]


class Demo(Process):
    """Leads a process group of its own, as it would in a terminal."""

    def __init__(self, command, directory, env=None, **options):
        self.temp = directory / "temp dir"
        self.temp.mkdir()
        env = {"TMPDIR": self.temp, **(env or {})}
        super().__init__(command, directory / "demo.log", env, start_new_session=True, **options)

    def wait_for_output(self, text):
        while text not in self.log:  # with no limit of its own: `make demo` installs first
            assert self.running, self.log[-4000:]
            with suppress(subprocess.TimeoutExpired):
                self.popen.wait(0.05)

    def press_ctrl_c(self):
        os.killpg(self.popen.pid, signal.SIGINT)
        return self.popen.wait(60)

    @property
    def has_processes(self):
        try:
            os.killpg(self.popen.pid, 0)
        except ProcessLookupError:
            return False
        return True

    @property
    def lines_to_paste(self):
        return self.log.partition("another shell:\n\n")[2].partition("\n\n")[0].splitlines()

    def paste(self, lines):
        """The output of a shell that has none of our environment."""
        done = subprocess.run(
            ["sh", "-e", "-c", "\n".join(lines)],
            env={"PATH": os.defpath},
            cwd="/",
            capture_output=True,
            text=True,
            timeout=120,
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout


@contextmanager
def running(demo):
    try:
        yield demo.start()
    finally:
        if demo.has_processes:
            os.killpg(demo.popen.pid, signal.SIGKILL)
        demo.popen.wait()


def statuses(curl_output):
    return [int(status) for status in re.findall(r"HTTP/1.1 (\d+)", curl_output)]


def mint_use_and_revoke(demo):
    """Envoy's answers to a key made with the CLI, before and after `authz keys revoke`."""
    lines = demo.lines_to_paste
    exports = [line for line in lines if "export" in line]
    curl, revoke, create = (
        next(line for line in lines if part in line) for part in ("curl", "revoke", "create")
    )
    created = demo.paste([*exports, create])
    key, key_id = (re.search(shape, created)[0] for shape in (r"kr_live_\w{38}", r"key_\w{16}"))
    curl = re.sub(r"kr_live_\w+", key, curl)
    return statuses(demo.paste([*exports, curl, re.sub(r"key_\w+$", key_id, revoke), curl]))
