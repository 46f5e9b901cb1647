"""Load from h2load and wrk, always to loopback and for a fixed time."""

import random
import re
import subprocess
from typing import NamedTuple

from bench import datasets


class Sample(NamedTuple):
    sent_at: float  # Unix time
    status: int
    milliseconds: float


def shuffled_keys(count, first=0, most=100_000):
    numbers = random.Random(1).sample(range(first, first + count), min(count, most))
    return [datasets.key(number) for number in numbers]


def uri_file(rig, keys):
    """h2load varies only the URI, so the benchmark's Envoy moves `k` into the key's header."""
    path = rig.path("uris")
    path.write_text("".join(f"/orders?k={key}\n" for key in keys))
    return path


def flood(gateway, uris, seconds, status="2xx"):
    """Requests a second at full speed. Every answer must have this class of status."""
    command = ["h2load", "-c1", "-m32", "-D", str(seconds), "-B", gateway.url, "-i", uris]
    output = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    counts = {name: int(count) for count, name in re.findall(r"(\d+) (\dxx)", output)}
    assert counts[status] == sum(counts.values()) > 0, output
    return counts[status] / seconds


def flood_by_post(url, script, seconds):
    command = ["wrk", "-t1", "-c32", f"-d{seconds}s", "-s", script, url]
    output = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert "Non-2xx" not in output, output
    return float(re.search(r"Requests/sec:\s+([\d.]+)", output)[1])


class Paced:
    """Evenly spaced requests, sent whether or not earlier ones have been answered."""

    def __init__(self, rig, gateway, keys, *phases):
        """Each phase is a rate and its seconds."""
        script, self._log = rig.path("timing"), rig.path("latencies")
        lines, start = [], 0
        for rate, seconds in phases:
            lines += [
                f"{1000 * (start + number / rate):.3f}\t/orders?k={keys[number % len(keys)]}\n"
                for number in range(int(rate * seconds))
            ]
            start += seconds
        script.write_text("".join(lines))
        options = ["-B", gateway.url, f"--timing-script-file={script}", f"--log-file={self._log}"]
        self._h2load = subprocess.Popen(
            ["h2load", "-c1", "-m20000", *options], stdout=subprocess.DEVNULL
        )
        rig.cleanup.callback(self.stop)

    def stop(self):
        self._h2load.terminate()
        return self.samples()

    def samples(self):
        self._h2load.wait()
        rows = (line.split("\t") for line in self._log.read_text().split("\n")[:-1])
        return [Sample(int(at) / 1e6, int(status), int(took) / 1000) for at, status, took in rows]
