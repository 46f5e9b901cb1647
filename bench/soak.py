"""Memory over time, under load, cancelled calls and a churn of keys."""

import itertools
import statistics
import time
from concurrent.futures import ThreadPoolExecutor

from bench import datasets, load, peers
from bench.report import Result
from bench.rig import resident_bytes, settle

_CHURN = 100  # keys imported, and then revoked, in each turn
_TURN_SECONDS = 0.5


def run(rig):
    count, seconds = rig.size.medium, rig.size.soak_seconds
    control = datasets.control_with(rig, count)
    # Revoked records are kept for 30 days, so only a node at its bound can have flat memory.
    node = rig.node(control, max_cached_keys=1, max_auto_cached_keys=count + 10 * _CHURN)
    settle(node)
    keys = load.shuffled_keys(count)
    steady, hasty = peers.gateway_to(rig, node), peers.gateway_to(rig, node, timeout="0.001s")

    sizes, started = {}, time.monotonic()
    with ThreadPoolExecutor(1) as pool:
        flood = pool.submit(load.flood, steady, load.uri_file(rig, keys), seconds)
        cancelling = load.Paced(rig, load.through(rig, hasty, keys), 300, seconds)
        for turn in itertools.takewhile(lambda _: not flood.done(), itertools.count()):
            numbers = range(count + turn * _CHURN, count + (turn + 1) * _CHURN)
            ids = datasets.load(control, numbers, "3 scopes, all different")
            control.call("POST", "/v1/keys/revoke", {"ids": ids}, wait=True)
            sizes[time.monotonic() - started] = resident_bytes(node) / 2**20
            time.sleep(_TURN_SECONDS)
    cancelled = sum(sample.status == 503 for sample in cancelling.samples())
    assert cancelled
    assert node.status["complete"]

    def during(start, end):
        return statistics.median(size for at, size in sizes.items() if start <= at / seconds < end)

    warm, last = during(0.2, 0.4), during(0.8, 1)
    result = Result()
    result.table(
        ("Length", "Checks", "Cancelled", "Keys churned", "Second fifth", "Last fifth"),
        (
            f"{seconds} s",
            f"{flood.result() * seconds:,.0f}",
            f"{cancelled:,}",
            f"{len(sizes) * _CHURN:,}",
            f"{warm:.1f} MiB",
            f"{last:.1f} MiB",
        ),
    )
    result.at_most("Growth after warm-up", 100 * (last / warm - 1), 2, " %")

    def draw(axes):
        axes.plot(list(sizes), list(sizes.values()))
        axes.set(xlabel="seconds", ylabel="resident MiB", ylim=(0, 1.2 * max(sizes.values())))

    result.draw = draw
    return result
