"""Memory and start-up time of real nodes, by the number and the shape of their keys."""

import statistics
import time
from typing import NamedTuple

from bench import datasets
from bench.report import Result
from bench.rig import alternate, median_ratio, resident_bytes, settle
from tests.support.processes import wait_for


class Start(NamedTuple):
    cold_seconds: float
    warm_seconds: float
    resident: int
    snapshot_bytes: int


def run(rig):
    large, medium, standard = rig.size.large, rig.size.medium, datasets.STANDARD
    projects = [(0, standard), (medium, standard), (large, standard)]
    projects += [(medium, shape) for shape in datasets.SHAPES if shape != standard]
    controls = {project: datasets.control_with(rig, *project) for project in projects}
    runs = {name: lambda it=control: _start(rig, it) for name, control in controls.items()}
    starts = alternate(min(rig.size.rounds, 5), runs)
    median = {
        project: Start(*map(statistics.median, zip(*results, strict=True)))
        for project, results in starts.items()
    }
    empty, some, many = (median[project] for project in projects[:3])

    def per_key(project):
        return (median[project].resident - empty.resident) / project[0]

    result = Result()
    result.table(
        ("Keys", "Each with", "Resident", "Per key", "Cold start", "Start from disk", "Snapshot"),
        *(
            (
                f"{count:,}",
                shape if count else "",
                f"{start.resident / 2**20:.0f} MiB",
                f"{per_key((count, shape)):.0f} B" if count else "",
                f"{start.cold_seconds:.1f} s",
                f"{start.warm_seconds:.1f} s",
                f"{start.snapshot_bytes / 2**20:.0f} MiB",
            )
            for (count, shape), start in median.items()
        ),
    )
    result.at_most("Memory per key", per_key(projects[2]), 300, " B")
    cold, warm, *_ = zip(*starts[projects[2]], strict=True)
    result.at_most("Start from disk to cold start", median_ratio(warm, cold), 0.25)
    # Less an empty node's, or the fixed cost would flatter the ratio.
    for what, field in (("time", 0), ("memory", 2)):
        growth = (many[field] - empty[field]) / (some[field] - empty[field])
        result.at_most(f"Walk {what} for ten times the keys", growth, 12, "×")
    return result


def _start(rig, control):
    started = time.monotonic()
    node = rig.node(control, ready=False)
    wait_for(lambda: node.events("walked"), "the walk", timeout=600)
    cold = time.monotonic() - started
    settle(node)
    resident = resident_bytes(node)
    node.terminate()
    started = time.monotonic()
    rig.start(node)
    warm = time.monotonic() - started
    assert len(node.events("walked")) == len(node.events("snapshot_loaded")) == 1
    node.terminate()
    return Start(cold, warm, resident, sum(it.stat().st_size for it in node.cache_dir.iterdir()))
