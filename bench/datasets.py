"""Projects of made-up keys, loaded through the real import API and kept between runs."""

import csv
import hashlib
import json
import shutil
from types import SimpleNamespace

import orjson

from authz.core.keys import checksum
from bench.rig import ALL_CORES, CLIENT_CORE, WORK, on_cores
from tests.support.control import ControlPlane

BATCH = 10_000
KEYS_PER_TENANT = 10
SCOPE = "read:orders"
_SCOPES = [SCOPE, "write:orders", *(f"read:resource-{number}" for number in range(6))]
# High enough never to refuse.
_LIMITS = [{"limit": 10**9, "window_seconds": seconds} for seconds in (60, 3600, 1, 600, 86_400)]
PLAN = {"rate_limits": _LIMITS[:2], "quota": {"limit": 10**9, "period": "month"}}

STANDARD, PLAIN = "3 scopes, 2 limit rules", "1 scope, no limits"
SHAPES = {
    STANDARD: lambda _: {"scopes": _SCOPES[:3], "rate_limits": _LIMITS[:2]},
    PLAIN: lambda _: {"scopes": _SCOPES[:1]},
    "8 scopes, 5 limit rules": lambda _: {"scopes": _SCOPES, "rate_limits": _LIMITS},
    "3 scopes, all different": lambda number: {
        "scopes": [f"{verb}:account-{number}" for verb in ("read", "write", "list")]
    },
}


def key(number):
    body = b"kr_live_" + hashlib.sha256(b"%d" % number).hexdigest()[:32].encode()
    return (body + checksum(body)).decode()


def record(number, shape=STANDARD, tenant_id=None):
    return {
        "sha256": hashlib.sha256(key(number).encode()).hexdigest(),
        "tenant_id": tenant_id or f"tenant-{number // KEYS_PER_TENANT:06}",
        **SHAPES[shape](number),
    }


def write_csv(path, count):
    with path.open("w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(("key", "tenant_id", "scopes", "rate_limits"))
        for number in range(count):
            own = record(number)
            scopes = " ".join(own["scopes"])
            writer.writerow((key(number), own["tenant_id"], scopes, "100/1m 900/1h"))


def load(control, numbers, shape=STANDARD, tenant_id=None):
    """Import these keys, and return their ids."""
    ids = []
    for start in range(0, len(numbers), BATCH):
        records = [record(number, shape, tenant_id) for number in numbers[start : start + BATCH]]
        body = orjson.dumps({"project_id": control.project_id, "env": "live", "keys": records})
        headers = {"content-type": "application/json"}
        answer = control.api.post("/v1/keys/import", content=body, headers=headers)
        ids += answer.raise_for_status().json()["ids"]
    return ids


def put_on_a_plan(control, tenant_ids):
    feed = {"project_id": control.project_id}
    control.call("PUT", "/v1/plans/pro", feed | PLAN)
    tenants = [{"id": tenant_id, "plan": "pro"} for tenant_id in tenant_ids]
    for start in range(0, len(tenants), BATCH):
        some = {"keys": [], "tenants": tenants[start : start + BATCH]}
        control.call("POST", "/v1/keys/import", feed | some)


def control_with(rig, count, shape=STANDARD, cores=(CLIENT_CORE,), on_a_plan=False):
    """A running control plane on its own copy of the keys numbered from 0."""
    kept = WORK / f"keys-{count}-{list(SHAPES).index(shape)}{'-plan' * on_a_plan}"
    if not (kept / "tokens.json").exists():
        shutil.rmtree(kept, ignore_errors=True)
        with on_cores(*ALL_CORES), ControlPlane(kept) as control:
            load(control, range(count), shape)
            if on_a_plan:
                put_on_a_plan(control, {record(it)["tenant_id"] for it in range(count)})
            control.terminate()
        names = ("project_id", "admin_token", "node_token")
        (kept / "tokens.json").write_text(json.dumps({it: getattr(control, it) for it in names}))
    copy = shutil.copytree(kept, rig.path("control"))
    made = SimpleNamespace(**json.loads((kept / "tokens.json").read_text()))
    return rig.start(ControlPlane(copy, replica_of=made), *cores)
