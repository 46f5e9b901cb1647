"""Rounds of overlapping faults under load. After each, everything is mended and must catch up."""

import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from random import Random
from typing import NamedTuple

from chaos import convergence
from chaos.checkers import CHECKERS, no_plaintext_key_is_in_a_file
from chaos.faults import FAULTS
from chaos.history import Fault, History
from chaos.system import System
from chaos.traffic import Traffic
from chaos.writers import Writers

_WRITERS = 6
_MOST_FAULTS_AT_ONCE = 6


class Plan(NamedTuple):
    seed: int
    faults: int
    requests: int
    rate: int  # requests a second
    kinds: tuple = tuple(FAULTS)
    sabotage: str | None = None
    stops_for: tuple = CHECKERS


class Strike(NamedTuple):
    kind: str
    target: object
    delay: float
    seconds: float
    seed: float


def run(plan, directory):
    """The history, and each checker's violations. It ends early at the first of them."""
    history, stop = History(), threading.Event()
    with ExitStack() as cleanup:
        system = System(directory, cleanup, plan.sabotage)
        writers = Writers(system, history)
        traffic = Traffic(system, history, writers.recent, plan.rate)
        with ThreadPoolExecutor(1 + _WRITERS) as pool:
            jobs = [traffic.run, *[writers.run] * _WRITERS]
            load = [
                pool.submit(job, Random(f"{plan.seed}/{n}"), stop) for n, job in enumerate(jobs)
            ]
            try:
                _inject_faults(plan, system, history, load)
            finally:
                stop.set()
        for job in load:
            job.result()
        convergence.watch_recovery(system, history)
        if all(recovery.seconds is not None for recovery in history.recoveries):
            convergence.compare_with_database(system, history)
        found = {check: list(check(history, system.directories)) for check in CHECKERS}
        found[no_plaintext_key_is_in_a_file] += system.leaks_in_deleted_files
    return history, found


def _inject_faults(plan, system, history, load):
    random, deck, checked = Random(plan.seed), [], 0
    system.database.back_up()
    while len(history.faults) < plan.faults or len(history.requests) < plan.requests:
        strikes = _draw(random, deck, plan.kinds, system)
        with ThreadPoolExecutor(len(strikes)) as pool:
            list(pool.map(lambda strike: _strike(strike, system, history), strikes))
        convergence.watch_recovery(system, history)
        unchecked = history.requests[checked:]
        checked += len(unchecked)
        latest = History(requests=unchecked, faults=history.faults, recoveries=history.recoveries)
        if any(job.done() for job in load) or any(
            any(check(latest, [])) for check in plan.stops_for
        ):
            return
        system.forget_lost_instances()
        if random.random() < 0.25:
            system.database.back_up()
        print(f"{len(history.faults):,} faults, {checked:,} requests", file=sys.stderr, end="\r")


def _draw(random, deck, kinds, system):
    """From a shuffled deck, so that even a short run has every kind. One fault to a target."""
    strikes = []
    for _ in range(random.randint(2, _MOST_FAULTS_AT_ONCE)):
        if not deck:
            deck += random.sample(kinds, len(kinds))
        struck = [strike.target for strike in strikes]
        free = [target for target in FAULTS[deck[-1]][0](system) if target not in struck]
        if not free:
            break
        kind = deck.pop()
        # A broken feed often lasts, so that restarts fall inside it and stores grow old.
        lasts = random.random() < (0.3 if kind.endswith("_feed") else 0.02)
        seconds = random.uniform(3, 9) if lasts else random.uniform(0.1, 2)
        strikes.append(Strike(kind, random.choice(free), random.random(), seconds, random.random()))
    return strikes


def _strike(strike, system, history):
    time.sleep(strike.delay)
    record = Fault(strike.kind, getattr(strike.target, "name", "postgresql"), time.monotonic())
    if strike.kind == "restore_database":
        record.backup_started = system.database.backup_started
    history.faults.append(record)
    with FAULTS[strike.kind][1](system, strike.target, Random(strike.seed)):
        time.sleep(strike.seconds)
    record.ended = time.monotonic()
