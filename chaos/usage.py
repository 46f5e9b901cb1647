"""Each round has a key of its own, whose usage is compared with what its clients saw admitted."""

import math
import time
from contextlib import suppress

import httpx

from chaos.history import RESTORES, Key, UsageReading

# The promise is one second. The rest is for a node that has to wait for a core.
LOSS_SECONDS = 1.5
_SETTLING_SECONDS = 12
_MARGIN_SECONDS = 0.05  # between the campaign's clock and a node's idea of the feed's
_ALL_TIME = 100 * 86_400  # more than any clock is stepped


class Meter:
    def __init__(self, system, history):
        self.key = None
        self._system, self._history = system, history
        # The program may be a release that has no usage.
        self._has_usage = "/v1/usage" in system.replicas[1].call("GET", "/openapi.json")["paths"]

    def begin_round(self, random):
        if not self._has_usage:
            return
        api = self._system.api
        body = {**api.feed, "tenant_id": "metered", "scopes": ["*"]}
        write = api.begin("mint", "metered")
        if minted := api.write(random, write, "/v1/keys", body):
            self.key = Key(minted["key"], minted["id"], "metered", write)

    def end_round(self):
        key, self.key = self.key, None
        if key is None:
            return
        time.sleep(_MARGIN_SECONDS)
        system, until = self._system, time.monotonic()
        ended_at, running = time.time(), {it.note_instance() for it in system.nodes if it.running}
        # Not `complete`, which one forgotten node would hold back for many rounds.
        while time.monotonic() < until + _SETTLING_SECONDS:
            time.sleep(0.4)
            if running <= system.database.instances_that_reported(ended_at, time.time() + 1):
                self._read(system.replicas[1], key, until, is_final=True)
                return

    def keep_reading(self, random, stop):
        while not stop.wait(0.3):
            until = time.monotonic() - random.uniform(0, 2)
            if (key := self.key) and key.minted.ended < until:
                with suppress(httpx.HTTPError):
                    self._read(random.choice(self._system.replicas), key, until, is_final=False)

    def _read(self, replica, key, until, is_final):
        started = time.monotonic()
        answer = self._ask(replica, key, key.minted.started, until)
        complete = answer["complete"]
        if is_final:
            answer = self._ask(replica, key, until - _ALL_TIME, until + _ALL_TIME)
        allowed = answer["items"][0]["allowed"]
        self._history.usage_readings.append(
            UsageReading(started, time.monotonic(), key, until, allowed, complete, is_final)
        )

    def _ask(self, replica, key, since, until):
        offset = time.time() - time.monotonic()
        wanted = {"key_id": key.id, "from": since + offset, "to": until + offset}
        response = replica.api.get("/v1/usage", params=self._system.api.feed | wanted, timeout=4)
        return response.raise_for_status().json()


def readings(history):
    """Each reading, with its key's admitted requests."""
    admitted = {it.key: [] for it in history.usage_readings}
    for request in history.requests:
        if request.status == 200 and request.key in admitted:
            admitted[request.key].append(request)
    return [(it, admitted[it.key]) for it in history.usage_readings]


def most_possible(history, reading, admitted):
    unanswered = (it for it in history.unanswered if it.key is reading.key)
    return sum(it.started < reading.ended for it in (*admitted, *unanswered))


def surely_before(reading, admitted):
    return [it for it in admitted if it.ended < reading.until - _MARGIN_SECONDS]


def may_be_lost(request):
    life = request.node
    return life.lost_its_volume or request.ended > life.killed_at - LOSS_SECONDS


def met(history, reading, kinds):
    """Whether one of these faults came while the reading's key was in use."""
    since = reading.key.minted.started
    return any(fault.overlaps(since, reading.ended) for fault in history.faults_of(kinds))


def seconds_lost(history, reading, admitted):
    """How far before their kills the killed nodes' counts must have ended, at the least."""
    if met(history, reading, RESTORES) or any(it.node.lost_its_volume for it in admitted):
        return 0
    ages = sorted(max(it.node.killed_at - it.ended, 0) for it in admitted)
    missing = len(admitted) - reading.allowed
    return ages[missing - 1] if missing > 0 and ages[missing - 1] < math.inf else 0
