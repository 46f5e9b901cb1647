"""One function a property. Each yields its violations."""

import re
from typing import NamedTuple

from chaos.history import Key

REVOCATIONS = ("revoke", "revoke_many", "revoke_tenant", "rotate")

# Every key of a campaign, minted, imported or forged, has this shape.
_KEY = re.compile(rb"kr_live_[0-9A-Za-z]{38}")
_CHUNK_BYTES = 2**24


class Violation(NamedTuple):
    message: str
    event: object = None
    key: Key | None = None


def no_forged_key_is_admitted(history, _):
    for request in history.requests:
        if request.key.id is None and request.status == 200:
            yield Violation("a forged key was admitted", request)


def no_acked_node_admits_a_revoked_key(history, _):
    for request in history.requests:
        if request.admitted_by and any(
            write.kind in REVOCATIONS
            and write.ended < request.started
            and request.admitted_by in write.acked
            # A tenant's revocation spares the keys that are minted after it.
            and request.key.minted.ended < write.started
            for write in request.key.writes
        ):
            message = f"{request.admitted_by} admitted a key whose revocation it had acknowledged"
            yield Violation(message, request, request.key)


def no_valid_key_gets_401(history, _):
    restores = [fault for fault in history.faults if fault.kind == "restore_database"]
    for request in history.requests:
        if request.status == 401 and _is_surely_valid(request, restores):
            yield Violation(f"a valid key got 401 {request.reason}", request, request.key)


def _is_surely_valid(request, restores):
    minted = request.key.minted
    if minted is None or not minted.confirmed or minted.ended > request.started:
        return False
    return not any(
        write.kind in (*REVOCATIONS, "disable")
        and write.started < request.ended
        and not (write.status in (200, 202) and write.ended < minted.started)
        for write in request.key.writes
    ) and not any(
        restore.backup_started < minted.ended
        and minted.started < restore.ended
        and restore.started < request.ended
        for restore in restores
    )


def every_node_converges(history, _):
    for recovery in history.recoveries:
        if recovery.seconds is None or recovery.seconds > recovery.bound:
            yield Violation(f"{recovery.node} did not catch up in {recovery.bound} s", recovery)
    for mismatch in history.mismatches:
        message = (
            f"at rest, {mismatch.node} says {mismatch.reason} of a key that is {mismatch.state}"
        )
        yield Violation(message, mismatch, mismatch.key)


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
    no_acked_node_admits_a_revoked_key,
    no_valid_key_gets_401,
    every_node_converges,
    no_plaintext_key_is_in_a_file,
)
