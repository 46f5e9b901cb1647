"""Values as a person reads them. Each returns plain text, which the template escapes."""

import json
from datetime import datetime

_UNITS = (("day", 86_400), ("hour", 3600), ("minute", 60))


def moment(rfc3339: str) -> str:
    return f"{datetime.fromisoformat(rfc3339):%Y-%m-%d %H:%M:%S} UTC"


def span(seconds: float) -> str:
    for unit, size in _UNITS:
        if seconds >= 2 * size or seconds == size:
            return f"{seconds / size:,.0f} {unit}{'' if seconds == size else 's'}"
    return f"{seconds * 1000:.0f} ms" if seconds < 1 else f"{round(seconds, 1):g} s"


def ago(rfc3339: str, now: float) -> str:
    seconds = round(now - datetime.fromisoformat(rfc3339).timestamp())
    if abs(seconds) < 2:
        return "just now"
    return f"{span(seconds)} ago" if seconds > 0 else f"in {span(-seconds)}"


def sentence(message: str) -> str:
    return message[:1].upper() + message[1:].removesuffix(".") + "."


def plain(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
