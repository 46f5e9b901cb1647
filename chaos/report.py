"""What a campaign did, and the part of its history that explains a violation."""

from collections import Counter

from chaos.checkers import REVOCATIONS
from chaos.history import describe

_SECONDS_OF_FAULTS_SHOWN = 20


def summary(history):
    caught_up = [it for it in history.recoveries if it.seconds is not None]
    revocations = [write for write in history.writes if write.kind in REVOCATIONS]
    answers = Counter(f"{it.status} {it.reason}".strip() for it in history.requests)
    lines = {
        "Faults": _counts(Counter(fault.kind for fault in history.faults)),
        "Requests": _counts(answers),
        "Writes": _counts(Counter(str(write.status or "no answer") for write in history.writes)),
        "Confirmed mints": f"{sum(key.minted.confirmed for key in history.keys):,} keys",
        "Revocations with an acknowledgement": f"{sum(bool(it.acked) for it in revocations):,}",
        "Recoveries": f"{len(caught_up):,}, the slowest in "
        f"{max((it.seconds for it in caught_up), default=0):.1f} s",
    }
    return "\n".join(f"{name}: {text}" for name, text in lines.items())


def explain(history, violation):
    events = []
    if violation.key:
        events += [violation.key.minted, *violation.key.writes]
    if event := violation.event:
        earliest = event.started - _SECONDS_OF_FAULTS_SHOWN
        events += [
            it for it in history.faults if it.ended > earliest and it.started < event.started
        ]
        events.append(event)
    in_order = sorted(events, key=lambda it: it.started)
    return "\n".join([violation.message, *(f"  {describe(it)}" for it in in_order)])


def _counts(counter):
    parts = ", ".join(f"{name} {count:,}" for name, count in counter.most_common())
    return f"{counter.total():,} ({parts})"
