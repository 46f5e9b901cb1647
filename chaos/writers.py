"""Operators: they mint, change and revoke keys through either replica, and keep every receipt."""

import threading
import time
from collections import defaultdict, deque

import httpx

from authz.core.keys import mint_key
from chaos.history import Key, Write

_SCOPES = ["read:orders", "write:orders"]
_TENANTS = 40
_RECEIPT_SECONDS = 1.5


class Writers:
    def __init__(self, system, history):
        self.recent = deque(maxlen=12)  # the keys on which a fault would show
        self._replicas, self._history = system.replicas, history
        self._feed = {"project_id": system.replicas[0].project_id, "env": "live"}
        self._tenant_keys, self._tenant_writes = defaultdict(list), defaultdict(list)
        self._lock = threading.Lock()
        self._weights = {
            self._mint: 40,
            self._import: 3,
            self._update: 12,
            self._disable: 3,
            self._enable: 3,
            self._revoke: 28,
            self._revoke_many: 4,
            self._revoke_tenant: 2,
            self._rotate: 5,
        }

    def run(self, random, stop):
        while not stop.wait(random.uniform(0, 0.3)):
            [operation] = random.choices(list(self._weights), list(self._weights.values()))
            (operation if self._history.keys else self._mint)(random)

    def _mint(self, random):
        tenant_id = self._pick_tenant(random)
        body = {**self._feed, "tenant_id": tenant_id, "scopes": _SCOPES}
        write, minted = self._send(random, self._begin("mint", tenant_id), "/v1/keys", body)
        if minted:
            self._add(Key(minted["key"], minted["id"], tenant_id, write))

    def _import(self, random):
        tenant_id, secrets = self._pick_tenant(random), [mint_key("kr", "live") for _ in range(20)]
        records = [{"key": secret, "tenant_id": tenant_id, "scopes": _SCOPES} for secret in secrets]
        # An old export, with a key that may have been revoked since.
        old = self._pick_key(random)
        if any(write.kind == "revoke" and write.acked for write in old.writes):
            records.append({"key": old.secret, "tenant_id": old.tenant_id, "scopes": _SCOPES})
        body = {**self._feed, "keys": records}
        write, answer = self._send(
            random, self._begin("import", tenant_id), "/v1/keys/import", body
        )
        for secret, key_id in zip(secrets, answer["ids"] if answer else (), strict=False):
            self._add(Key(secret, key_id, tenant_id, write))

    def _update(self, random):
        fields = {"scopes": [*_SCOPES, f"read:{random.randrange(9)}"], "metadata": {"n": 1}}
        self._change(random, "update", fields)

    def _disable(self, random):
        self._change(random, "disable", {"disabled": True})

    def _enable(self, random):
        self._change(random, "enable", {"disabled": False})

    def _change(self, random, kind, fields):
        key = self._pick_key(random)
        self._send(random, self._begin(kind, key.id, key), f"/v1/keys/{key.id}", fields, "PATCH")

    def _revoke(self, random):
        key = self._pick_key(random)
        self._send(random, self._begin("revoke", key.id, key), f"/v1/keys/{key.id}/revoke")

    def _revoke_many(self, random):
        keys = [self._pick_key(random) for _ in range(3)]
        write = self._begin("revoke_many", " ".join(key.id for key in keys), *keys)
        self._send(random, write, "/v1/keys/revoke", {"keys": [key.secret for key in keys]})

    def _revoke_tenant(self, random):
        tenant_id = self._pick_key(random).tenant_id
        with self._lock:
            write = self._begin("revoke_tenant", tenant_id, *self._tenant_keys[tenant_id])
            self._tenant_writes[tenant_id].append(write)
        self._send(random, write, f"/v1/tenants/{tenant_id}/revoke", self._feed)

    def _rotate(self, random):
        old = self._pick_key(random)
        path, body = f"/v1/keys/{old.id}/rotate", {"grace_seconds": 0}
        write, minted = self._send(random, self._begin("rotate", old.id, old), path, body)
        if minted:
            disabled = [it for it in old.writes if it.kind == "disable"]
            # The successor inherits the state, so for it that write has no end.
            inherited = [Write("disable", minted["id"], it.started) for it in disabled]
            self._add(Key(minted["key"], minted["id"], old.tenant_id, write, inherited))

    def _pick_tenant(self, random):
        return f"tenant-{random.randrange(_TENANTS)}"

    def _pick_key(self, random):
        return random.choice(self._history.keys[-100:])

    def _add(self, key):
        with self._lock:
            key.writes += self._tenant_writes[key.tenant_id]
            self._tenant_keys[key.tenant_id].append(key)
        self._history.keys.append(key)
        self.recent.append(key)

    def _begin(self, kind, target, *keys):
        write = Write(kind, target, time.monotonic())
        self._history.writes.append(write)
        for key in keys:
            key.writes.append(write)
        self.recent.extend(keys[-3:])
        return write

    def _send(self, random, write, path, body=None, method="POST"):
        """The write, and its answer if it succeeded."""
        query, answer = {"wait": True, "timeout": _RECEIPT_SECONDS}, None
        try:
            api = random.choice(self._replicas).api
            response = api.request(method, path, json=body, params=query, timeout=4)
        except httpx.TransportError:
            return write, None
        if response.is_success:
            answer = response.json()
            receipt = answer.get("receipt", answer)
            write.ended = time.monotonic()
            write.version, write.confirmed = receipt["version"], receipt["confirmed"]
            write.acked = tuple(node["node_id"] for node in receipt["acked"])
        write.status = response.status_code
        return write, answer
