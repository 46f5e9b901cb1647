"""The nodes and replicas of a campaign."""

import itertools
import signal
import time

import yaml

from chaos.history import Life
from chaos.rigging import Rigged, replace_file
from tests.support.control import ControlPlane
from tests.support.node import Node

# Scaled down from the defaults, so that a fault of some seconds takes a store through every state.
POLL_SECONDS, REQUEST_SECONDS = 1, 3
USUAL_AGES = {"max_staleness": "5s", "staleness_ceiling": "6s", "max_policy_age": "8s"}
HIGHER_AGES = {"max_staleness": "30s", "staleness_ceiling": "35s", "max_policy_age": "40s"}
# Each process gives the key's id under its own name, which tells the upstream who admitted it.
ADMITTED_BY = "x-admitted-by-"


class Replica(ControlPlane, Rigged):
    @property
    def name(self):
        return self.directory.name


class FleetNode(Node, Rigged):
    """Each start is a new `Life`, which is added to `lives` under its name."""

    def __init__(self, directory, relay, name, program, lives, keys):
        self.relay, self.token, self.life, self._keys = relay, None, None, keys
        self._lives, self._starts, self._lineage = lives, itertools.count(1), set()
        self._config, self._token_file = directory / f"{name}.yaml", directory / f"{name}.token"
        super().__init__(
            directory,
            relay,
            name,
            program,
            config=self._config,
            node_token=None,
            node_token_file=self._token_file,
            poll_interval=f"{POLL_SECONDS}s",
            request_timeout=f"{REQUEST_SECONDS}s",
        )
        self.reload(USUAL_AGES)

    def start(self, ready=False, **changed_settings):
        self.life = Life(f"{self.name}-{next(self._starts)}", lineage=self._lineage)
        self._lives[self.life.name] = self.life
        # A walk has many pages for a fault to fall between, but no more as the campaign goes on.
        self.settings["page_size"] = max(20, len(self._keys) // 25)
        super().start(ready, key_id_header=ADMITTED_BY + self.life.name, **changed_settings)
        return self

    def kill(self):
        if self.running:
            self.life.killed_at = time.monotonic()
        super().kill()

    def note_instance(self):
        instance = self.status["instance_id"]
        self.life.instances.add(instance)
        self._lineage.add(instance)
        return instance

    def restart(self, **changed_settings):
        self.start(**changed_settings).note_instance()

    def reload(self, ages):
        replace_file(self._config, yaml.safe_dump(ages))
        if self.running:
            self.signal(signal.SIGHUP)

    def use_token(self, token):
        self.token = token
        replace_file(self._token_file, token.secret)

    def events(self, name):
        """Not parsed, since the log is long and a kill can cut a line short."""
        return [name] * self.log_path.read_bytes().count(b'"event":"%b"' % name.encode())
