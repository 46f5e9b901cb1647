import argparse
import secrets
import shutil
import sys
import time
from pathlib import Path

from chaos import campaign, report
from chaos.checkers import no_plaintext_key_is_in_a_file
from chaos.faults import FAULTS
from chaos.sabotage import SABOTAGES

_WORK = Path(__file__).parent.parent / "build" / "chaos"
_FAULTS_TO_EXPOSE_A_SABOTAGE = 150


def main():
    parser = argparse.ArgumentParser(prog="python -m chaos", description="Run a fault campaign.")
    parser.add_argument("--seed", type=int, default=secrets.randbelow(10**6))
    parser.add_argument("--faults", type=int, default=2 * len(FAULTS), help="at least this many")
    parser.add_argument("--requests", type=int, default=10_000, help="at least this many")
    parser.add_argument("--rate", type=int, default=500, help="requests a second")
    parser.add_argument("--only", nargs="+", choices=FAULTS, default=FAULTS, metavar="FAULT")
    parser.add_argument(
        "--sabotage",
        nargs="*",
        choices=SABOTAGES,
        help="take out these protections, or else each in turn, and pass if a checker notices",
    )
    options = parser.parse_args()
    plan = campaign.Plan(
        options.seed, options.faults, options.requests, options.rate, tuple(options.only)
    )
    if options.sabotage is None:
        sys.exit(not holds(plan))
    sys.exit(not all(is_noticed(plan, name) for name in options.sabotage or SABOTAGES))


def holds(plan):
    directory, history, found = _run(plan)
    print(report.summary(history))
    for checker, violations in found.items():
        print(f"{checker.__name__}: {f'{len(violations):,} VIOLATIONS' if violations else 'holds'}")
        for violation in violations[:1]:
            print(report.explain(history, violation))
    if any(found.values()):
        history.save(directory / "history.jsonl")
        print(f"FAILED with --seed {plan.seed}. The logs and history.jsonl are in {directory}")
        return False
    shutil.rmtree(directory)
    return True


def is_noticed(plan, name):
    _, checker, kinds = SABOTAGES[name]
    # Files are searched only at the end. The other checkers end the run as soon as they fail.
    faults = 1 if checker is no_plaintext_key_is_in_a_file else _FAULTS_TO_EXPOSE_A_SABOTAGE
    directory, history, found = _run(
        plan._replace(faults=faults, requests=0, kinds=kinds, sabotage=name, stops_for=[checker])
    )
    if not found[checker]:
        print(f"{name}: NOT NOTICED by {checker.__name__}. The logs are in {directory}")
        return False
    print(f"{name}: noticed by {checker.__name__}: {report.explain(history, found[checker][0])}")
    shutil.rmtree(directory)
    return True


def _run(plan):
    directory = _WORK / f"{plan.sabotage or 'seed'}-{plan.seed}"
    shutil.rmtree(directory, ignore_errors=True)
    directory.mkdir(parents=True)
    print(f"Seed {plan.seed}", flush=True)
    started = time.monotonic()
    history, found = campaign.run(plan, directory)
    print(f"Ran for {time.monotonic() - started:,.0f} s".ljust(40))
    return directory, history, found


if __name__ == "__main__":
    main()
