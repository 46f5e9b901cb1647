"""One function a property. Each yields its violations."""

import re
from typing import NamedTuple

from chaos import access, usage
from chaos.history import RESTORES, WRONG_STARTS, Key

# Every key of a campaign, minted, imported or forged, has this shape.
_KEY = re.compile(rb"kr_live_[0-9A-Za-z]{38}")
_CHUNK_BYTES = 2**24
# How long a time that a replica wrote down can stay in a node's record.
_RECORD_SECONDS = 5


class Violation(NamedTuple):
    message: str
    event: object = None
    key: Key | None = None


def no_forged_key_is_admitted(history, _):
    for request in history.requests:
        if request.key.id is None and request.status == 200:
            yield Violation("a forged key was admitted", request)


def no_node_admits_after_a_confirmed_receipt(history, _):
    for request, effect in _denied_admissions(history):
        if access.was_confirmed(effect.write, request):
            yield _admitted(request, effect, "was confirmed")


def no_node_admits_after_its_ack(history, _):
    for request, effect in _denied_admissions(history):
        if access.was_acked(effect.write, request):
            yield _admitted(request, effect, "it had acknowledged")


def an_awaited_node_stops_on_time(history, _):
    for request, effect in _denied_admissions(history):
        if any(
            receipt.ended < request.started
            and receipt.stops[instance][request.method] < request.started
            and _can_tell_the_time(history, effect.write, receipt, request)
            for receipt in effect.write.receipts
            for instance in request.node.instances & receipt.stops.keys()
        ):
            yield _admitted(request, effect, "had a receipt that said it would have stopped")


def _can_tell_the_time(history, write, receipt, request):
    """Not if a replica started with a wrong clock, or a node was served without the write."""
    return not any(
        fault.overlaps(receipt.started - _RECORD_SECONDS, receipt.ended)
        for fault in history.faults_of(["restart_replica_at_wrong_time"])
    ) and not access.was_rolled_back(history, write, request.ended)


def a_confirmed_receipt_never_changes(history, _):
    for write in history.writes:
        if (first := write.confirmation) is None:
            continue
        known = dict(first.content)
        for later in write.receipts:
            if later.started < first.ended or access.was_rolled_back(
                history, write, later.ended, done=first.ended
            ):
                continue
            if later.content is None:
                yield Violation("a confirmed receipt cannot be read again", write)
                break
            # A reading has more fields than the answer to the write had.
            if changed := [k for k, v in later.content.items() if known.setdefault(k, v) != v]:
                yield Violation(f"a confirmed receipt changed its {', '.join(changed)}", write)
                break


def no_key_outlives_its_expiry(history, _):
    for request, effect in _denied_admissions(history):
        if effect.aspect == "expiry" and effect.write is request.key.minted:
            yield Violation("a key was admitted after its expiry", request, request.key)


def no_valid_key_is_refused(history, _):
    for request, _grants in _wrong_refusals(history):
        yield _refused(request)


def a_restore_gives_no_access_back(history, _):
    for request, effect in _denied_admissions(history):
        if _should_have_survived(history, effect.write, request.started):
            yield _admitted(request, effect, "was acknowledged before a restore")
    for use in history.token_uses:
        if use.status == 200 and any(
            _should_have_survived(history, write, use.started) for write in use.token.revocations
        ):
            yield Violation(f"a revoked {use.token.role} token works after a restore", use)


def a_restore_locks_nobody_out(history, _):
    for request, grants in _wrong_refusals(history):
        if any(access.was_rolled_back(history, write, request.ended) for write in grants):
            yield _refused(request, " after a restore")
    for use in history.token_uses:
        if (
            use.status == 401
            and use.token.minted.ended < use.started
            and not any(write.started < use.started for write in use.token.revocations)
        ):
            yield Violation(f"a valid {use.token.role} token got 401", use)


def _should_have_survived(history, write, time):
    return access.was_settled(history, write, time) and access.was_rolled_back(history, write, time)


def every_node_converges(history, _):
    for recovery in history.recoveries:
        if recovery.seconds is None or recovery.seconds > recovery.bound:
            yield Violation(f"{recovery.node} did not catch up in {recovery.bound} s", recovery)
    for request, effect in _denied_admissions(history):
        if access.was_settled(history, effect.write, request.started):
            yield _admitted(request, effect, "it had caught up with")
    for it in history.mismatches:
        expected = " or ".join(it.expected)
        yield Violation(f"at rest, a node says {it.reason} and the API {expected}", it, it.key)


def usage_is_never_too_high(history, _):
    for reading, admitted in usage.readings(history):
        if reading.allowed > (most := usage.most_possible(history, reading, admitted)):
            yield Violation(f"usage is {reading.allowed}, and not at most {most}", reading)


def usage_loses_only_what_died_with_a_node(history, _):
    for reading, admitted in usage.readings(history):
        if reading.is_final and not usage.met(history, reading, RESTORES):
            kept = [
                it for it in usage.surely_before(reading, admitted) if not usage.may_be_lost(it)
            ]
            if reading.allowed < len(kept):
                yield Violation(f"usage is {reading.allowed}, and not {len(kept)}", reading)


def complete_usage_is_never_short(history, _):
    for reading, admitted in usage.readings(history):
        if reading.complete and not usage.met(history, reading, ["restart_replica_at_wrong_time"]):
            least = len(usage.surely_before(reading, admitted))
            if reading.allowed < least:
                yield Violation(f"complete usage is {reading.allowed}, and not {least}", reading)


def _denied_admissions(history):
    for request in history.requests:
        if request.status == 200 and request.node:
            for effect in access.denials(request):
                yield request, effect


def _wrong_refusals(history):
    wrong_starts = history.faults_of(WRONG_STARTS)
    for request in history.requests:
        if request.status not in (401, 403) or request.key.id is None:
            continue
        minted = request.key.minted
        is_lost_import = (
            request.reason == "unknown_key"
            and minted.kind == "import"
            and access.was_rolled_back(history, minted, request.ended)
        )
        # Keys expire by the later clock, and one that is ahead from the start looks right.
        is_early = request.reason == "expired" and any(
            fault.started < request.ended and request.started < fault.settled
            for fault in wrong_starts
        )
        if not (is_lost_import or is_early) and (grants := access.grants_against(history, request)):
            yield request, grants


def _admitted(request, effect, which):
    message = f"a node admitted a key against a write ({effect.write.kind}) that {which}"
    return Violation(message, request, request.key)


def _refused(request, when=""):
    message = f"a valid key got {request.status} {request.reason}{when}"
    return Violation(message, request, request.key)


def no_plaintext_key_is_in_a_file(_, directories):
    for path in (path for directory in directories for path in directory.rglob("*")):
        if path.is_file() and _holds_a_key(path):
            yield Violation(f"{path} holds a plaintext key")


def _holds_a_key(path):
    tail = b""
    try:
        with path.open("rb") as file:
            while chunk := file.read(_CHUNK_BYTES):
                if _KEY.search(tail + chunk):
                    return True
                tail = chunk[-64:]
    except FileNotFoundError:  # a running process has replaced it
        pass
    return False


CHECKERS = (
    no_forged_key_is_admitted,
    no_node_admits_after_a_confirmed_receipt,
    no_node_admits_after_its_ack,
    an_awaited_node_stops_on_time,
    a_confirmed_receipt_never_changes,
    no_key_outlives_its_expiry,
    no_valid_key_is_refused,
    no_plaintext_key_is_in_a_file,
    a_restore_gives_no_access_back,
    a_restore_locks_nobody_out,
    every_node_converges,
    usage_is_never_too_high,
    usage_loses_only_what_died_with_a_node,
    complete_usage_is_never_short,
)
