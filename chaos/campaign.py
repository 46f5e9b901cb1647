"""Rounds of overlapping faults under load. After each, everything is mended and must catch up."""

import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from random import Random
from typing import NamedTuple

from chaos import convergence
from chaos.checkers import CHECKERS, no_plaintext_key_is_in_a_file
from chaos.faults import FAULTS
from chaos.history import RESTORES, Fault, History
from chaos.system import System
from chaos.traffic import Traffic
from chaos.usage import Meter
from chaos.writers import Writers

_MOST_FAULTS_AT_ONCE = 7
_KEYS_BEFORE_THE_BACKUP = 10


class Plan(NamedTuple):
    seed: int
    faults: int
    requests: int
    rate: int  # requests a second
    writers: int
    program: tuple  # the command that stands for `authz`
    kinds: tuple = tuple(FAULTS)
    is_enough: object = bool  # given the checkers that have failed, whether to end early


class Strike(NamedTuple):
    kind: str
    target: object
    delay: float
    seconds: float
    seed: float


def run(plan, directory):
    """The history, and each checker's violations."""
    history, stop = History(), threading.Event()
    with ExitStack() as cleanup:
        system = System(directory, cleanup, history, plan.program)
        writers = Writers(system.api, history)
        meter = Meter(system, history)
        traffic = Traffic(system, history, writers.touched, meter, plan.rate)
        probes = [partial(traffic.probe, node) for node in (*system.nodes, system.twin)]
        jobs = [traffic.run, *probes, writers.reread_receipts, *[writers.run] * plan.writers]
        jobs.append(meter.keep_reading)
        with ThreadPoolExecutor(len(jobs)) as pool:
            load = [
                pool.submit(job, Random(f"{plan.seed}/{n}"), stop) for n, job in enumerate(jobs)
            ]
            try:
                has_recovered = _inject_faults(plan, system, history, meter, load)
            finally:
                stop.set()
        for job in load:
            job.result()
        if has_recovered and convergence.watch_recovery(system, history):
            convergence.compare_with_database(system, history)
        found = {check: list(check(history, system.directories)) for check in CHECKERS}
        found[no_plaintext_key_is_in_a_file] += system.leaks_in_deleted_files
    return history, found


def _inject_faults(plan, system, history, meter, load):
    """Says whether the system recovered from the last round."""
    random, deck, checked, failed = Random(plan.seed), [], 0, set()
    while len(history.keys) < _KEYS_BEFORE_THE_BACKUP and not any(job.done() for job in load):
        time.sleep(0.1)
    system.database.back_up()
    while True:
        readings = len(history.usage_readings)
        meter.begin_round(Random(random.random()))
        has_recovered = _play_round(_draw(random, deck, plan.kinds, system), system, history)
        if has_recovered:
            meter.end_round()
        latest = replace(
            history,
            requests=history.requests[checked:],
            usage_readings=history.usage_readings[readings:],
        )
        checked += len(latest.requests)
        failed |= {check for check in CHECKERS if any(check(latest, []))}
        progress = f"{len(history.faults):,} faults, {checked:,} requests, {len(failed)} failed"
        print(progress, file=sys.stderr, end="\r")
        if (
            (len(history.faults) >= plan.faults and checked >= plan.requests)
            or plan.is_enough(failed)
            or any(job.done() for job in load)
            or not all(node.running for node in system.nodes)
        ):
            return has_recovered
        if random.random() < 0.25:
            system.database.back_up()


def _play_round(strikes, system, history):
    with system.after_recovery:
        with ThreadPoolExecutor(len(strikes)) as pool:
            faults = list(pool.map(lambda strike: _strike(strike, system, history), strikes))
        has_recovered = convergence.watch_recovery(system, history)
    for fault in faults:
        fault.settled = time.monotonic()
    convergence.try_tokens(system)
    if has_recovered and any(fault.kind in RESTORES for fault in faults):
        convergence.try_keys_written_since(system, history, system.database.backup_started)
    return has_recovered


def _draw(random, deck, kinds, system):
    """From a shuffled deck, so that even a short run has every kind. One fault to a target."""
    deck[:] = deck or random.sample(kinds, len(kinds))
    strikes, taken, wanted = [], set(), random.randint(3, _MOST_FAULTS_AT_ONCE)
    for kind in list(deck):
        free = [claims for claims in FAULTS[kind].choices(system) if taken.isdisjoint(claims)]
        if free and len(strikes) < wanted:
            deck.remove(kind)
            taken.update(claims := random.choice(free))
            seconds = random.uniform(*FAULTS[kind].seconds or _usual_seconds(random, kind))
            strikes.append(Strike(kind, claims[0], random.random(), seconds, random.random()))
    return strikes


def _usual_seconds(random, kind):
    # A broken feed often lasts, so that restarts fall inside it and stores grow old.
    return (3, 9) if random.random() < (0.3 if kind.endswith("_feed") else 0.02) else (0.1, 2)


def _strike(strike, system, history):
    time.sleep(strike.delay)
    record = Fault(strike.kind, getattr(strike.target, "name", strike.target), time.monotonic())
    if strike.kind in RESTORES:
        record.backup_started = system.database.backup_started
    history.faults.append(record)
    with FAULTS[strike.kind].inject(system, strike.target, Random(strike.seed)):
        record.clock_error = getattr(strike.target, "clock_error", 0)
        time.sleep(strike.seconds)
    record.ended = time.monotonic()
    return record
