"""Watching the system recover once nothing is broken, and examining it while it is at rest."""

import time
from concurrent.futures import ThreadPoolExecutor

from authz.core.records import retention_seconds
from chaos.api import monotonic_of
from chaos.history import Calm, Mismatch, Recovery
from chaos.probes import Probe
from chaos.servers import POLL_SECONDS, REQUEST_SECONDS
from chaos.writers import denied_aspects

# max(interval, round trip) + round trip, where a round trip can last until it times out.
_POLL_BOUND = max(POLL_SECONDS, REQUEST_SECONDS) + REQUEST_SECONDS
_WALK_SECONDS = 2 * REQUEST_SECONDS
_TOKENS_TRIED = 12
_PROBES_AT_ONCE = 16

_REASONS = {"disabled": "disabled", "scopes": "insufficient_scope", "addresses": "ip_not_allowed"}


def watch_recovery(system, history):
    """Says whether all caught up. The clock starts when both replicas have taken a write."""
    began, earlier = time.monotonic(), len(history.recoveries)
    walks = {node: _walks(node) for node in system.nodes if node.running}
    version = max(system.write_marker(replica)["version"] for replica in system.replicas)
    _watch_nodes(system, history, walks, version)
    system.forget_lost_instances()
    _watch_receipts(system, history)
    if has_recovered := all(it.seconds is not None for it in history.recoveries[earlier:]):
        history.calms.append(Calm(began, time.monotonic()))
    return has_recovered


def _watch_nodes(system, history, waiting, version):
    started = time.monotonic()
    for node in set(system.nodes) - set(waiting):
        history.recoveries.append(Recovery(started, node.name, None, 0, False, "it has exited"))
    while waiting:
        for node, walks_before in list(waiting.items()):
            elapsed, status = time.monotonic() - started, node.status
            has_caught_up = (
                status["acked_version"] >= version and status["complete"] and status["fresh"]
            )
            if has_caught_up or elapsed > _POLL_BOUND + _WALK_SECONDS:
                walked = _walks(node) > walks_before
                bound = _POLL_BOUND + _WALK_SECONDS * walked
                seconds, detail = (elapsed, "") if has_caught_up else (None, str(status))
                history.recoveries.append(
                    Recovery(started, node.name, seconds, bound, walked, detail)
                )
                del waiting[node]
        time.sleep(0.05)


def _watch_receipts(system, history):
    started, bound = time.monotonic(), _POLL_BOUND + _WALK_SECONDS
    receipt = system.write_marker(system.replicas[0], timeout=bound)
    # The wait is not for a stale node. A replica that has just started must watch one lapse.
    while not receipt["confirmed"] and time.monotonic() - started < bound:
        time.sleep(0.2)
        path = f"/v1/receipts/{receipt['version']}"
        receipt = system.replicas[0].call("GET", path, **system.api.feed)
    seconds, detail = time.monotonic() - started, ""
    if not receipt["confirmed"]:
        seconds, detail = None, str(receipt)
    history.recoveries.append(Recovery(started, "receipts", seconds, bound, False, detail))


def try_tokens(system):
    in_use = [system.api.admin, *(node.token for node in system.nodes)]
    for token in {*in_use, *system.api.tokens[-_TOKENS_TRIED:]}:
        system.api.try_token(token)


def try_keys_written_since(system, history, since):
    keys = [
        key
        for key in history.keys
        if key.minted.ended > since or any(it.write.ended > since for it in key.effects)
    ]
    for node in system.nodes:
        _ask_about(keys, node, history)


def _ask_about(keys, node, history):
    with Probe(node, history) as probe, ThreadPoolExecutor(_PROBES_AT_ONCE) as pool:
        return list(pool.map(probe.ask, keys))


def compare_with_database(system, history):
    """Ask every node about every key. Nothing may be writing."""
    records, cursor = {}, {}
    while cursor is not None:
        page = system.replicas[0].call("GET", "/v1/keys", limit=1000, **cursor)
        records |= {record["id"]: record for record in page["items"]}
        cursor = page["next_cursor"] and {"cursor": page["next_cursor"]}
    for node in system.nodes:
        for request in _ask_about(history.keys, node, history):
            key = request.key
            expected = _reasons_for(records.get(key.id), request.started)
            if request.reason not in expected and not _is_excused(history, request, expected):
                history.mismatches.append(
                    Mismatch(request.started, node.name, key, request.reason, expected)
                )


def _is_excused(history, request, expected):
    effects = [it for it in request.key.effects if not it.write.refused]
    if request.reason == "revoked":
        # A node keeps a revocation that was never acknowledged, and then lost.
        return any(it.aspect == "revoked" for it in effects)
    if request.reason != "unknown_key" or "ok" in expected:
        return False
    # A replica that started with its clock far behind dated the key's end before the retention.
    return any(
        fault.overlaps(it.write.started, it.write.ended)
        for fault in history.faults_of(["restart_replica_at_wrong_time"])
        if fault.clock_error < -retention_seconds()
        for it in effects
        if it.aspect in ("revoked", "expiry")
    )


def _reasons_for(record, now):
    if record is None:
        return ["unknown_key"]
    if record["state"] == "revoked":
        return ["revoked"]
    reasons = [_REASONS[aspect] for aspect in denied_aspects(record)]
    reasons += ["disabled"] * record["tenant_disabled"]
    time_left = monotonic_of(record["expires_at"]) - now
    if time_left < -REQUEST_SECONDS:
        return [*reasons, "expired"]
    return (reasons or ["ok"]) + ["expired"] * (time_left < REQUEST_SECONDS)


def _walks(node):
    return node.metric("authz_walks_total")
