import argparse
import contextlib
import importlib
import os
import resource
import shutil
import sys
import tempfile
from pathlib import Path

from bench import report
from bench.rig import CLIENT_CORE, FULL, QUICK, WORK, Rig

SCENARIOS = (
    "propagation",
    "throughput",
    "variants",
    "decision",
    "scale",
    "latency",
    "overload",
    "fleet",
    "writes",
    "billing",
    "console",
    "reads",
    "growth",
    "soak",
)


def main():
    parser = argparse.ArgumentParser(prog="python -m bench", description="Measure keyring-authz.")
    parser.add_argument("scenarios", nargs="*", help=f"default: all of {', '.join(SCENARIOS)}")
    parser.add_argument("--quick", action="store_true", help="a fiftieth of the keys, short runs")
    parser.add_argument("--publish", action="store_true", help="update the performance page")
    parser.add_argument("--release", help="the `authz` of an earlier release, to measure beside")
    options = parser.parse_args()
    if unknown := set(options.scenarios) - set(SCENARIOS):
        parser.error(f"unknown scenario: {', '.join(unknown)}")
    if options.quick and options.publish:
        parser.error("quick figures are not for publishing")
    if missing := [tool for tool in ("h2load", "nginx") if not shutil.which(tool)]:
        sys.exit(f"not on PATH: {', '.join(missing)}. See docs/internals/performance.md")

    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(most_files, 16_384), most_files))
    WORK.mkdir(parents=True, exist_ok=True)
    for name in options.scenarios or SCENARIOS:
        print(f"running {name}", file=sys.stderr)
        os.sched_setaffinity(0, {CLIENT_CORE})
        with tempfile.TemporaryDirectory(dir=WORK) as scratch, contextlib.ExitStack() as cleanup:
            rig = Rig(Path(scratch), QUICK if options.quick else FULL, cleanup, options.release)
            result = importlib.import_module(f"bench.{name}").run(rig)
        print(result.markdown())
        report.save(name, result, options.publish)


if __name__ == "__main__":
    main()
