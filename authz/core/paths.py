"""Matching a host and a path against the node's own `routes`."""

import re
from dataclasses import dataclass
from urllib.parse import unquote_to_bytes

# Twice what Envoy takes in all headers by default. Taking megabytes apart would stall other Checks.
MAX_SCANNED_BYTES = 2**17

# Servers disagree on what these mean, so the upstream could serve another route than we matched.
_AMBIGUOUS_ESCAPED = re.compile(rb"#|%2f|%(?![0-9a-f]{2})", re.IGNORECASE)
_AMBIGUOUS_DECODED = re.compile(
    rb"//|[\\;\x00-\x1f\x7f]|/\.\.?(?:/|\Z)|%[0-9a-f]{2}|\xc0|\xc1", re.IGNORECASE
)
_HOST_PATTERN = re.compile(r"\*|(\*\.)?[a-z0-9_-]+(\.[a-z0-9_-]+)*|\[[0-9a-f:.]+\]")


def path_segments(target: bytes) -> list[bytes] | None:
    """The decoded segments of a request's path, or None if it is ambiguous."""
    path = target.partition(b"?")[0]
    if (
        not path.startswith(b"/")
        or len(path) > MAX_SCANNED_BYTES
        or _AMBIGUOUS_ESCAPED.search(path)
    ):
        return None
    decoded = unquote_to_bytes(path)
    if _AMBIGUOUS_DECODED.search(decoded):
        return None
    return decoded.removesuffix(b"/").split(b"/")[1:]


@dataclass(frozen=True)
class PathPattern:
    """Whole segments: `*` is any one, and `**` any number, even none."""

    head: tuple[bytes, ...]
    tail: tuple[bytes, ...] | None  # what follows `**`, if there is one

    @classmethod
    def parse(cls, text: str) -> "PathPattern":
        segments = None if "?" in text else path_segments(text.encode())
        if segments is None:
            raise ValueError("a path starts with / and has no query, //, ;, \\ or dot segment")
        if any(b"*" in segment and segment not in (b"*", b"**") for segment in segments):
            raise ValueError("* and ** stand for whole segments, as in /orders/*/items")
        if segments.count(b"**") > 1:
            raise ValueError("a path has at most one **")
        if b"**" not in segments:
            return cls(tuple(segments), None)
        gap = segments.index(b"**")
        return cls(tuple(segments[:gap]), tuple(segments[gap + 1 :]))

    def matches(self, segments: list[bytes], any_case: bool = False) -> bool:
        pattern = self.head + (self.tail or ())
        if self.tail is not None and len(segments) > len(pattern):
            segments = segments[: len(self.head)] + segments[len(segments) - len(self.tail) :]
        return len(segments) == len(pattern) and all(
            wanted in (b"*", segment) or (any_case and wanted.lower() == segment.lower())
            for wanted, segment in zip(pattern, segments, strict=True)
        )


def check_host_pattern(text: str) -> str:
    if not _HOST_PATTERN.fullmatch(text := text.lower().removesuffix(".")):
        raise ValueError("expected a host without a port, such as api.example.com or *.example.com")
    return text


def host_name(authority: bytes) -> str:
    """Without its port, letter case or final dot."""
    host = authority.decode("latin-1").lower()
    if host.startswith("["):
        return host.partition("]")[0] + "]"
    return host.partition(":")[0].rstrip(".")


def host_matches(pattern: str, host: str) -> bool:
    return host.endswith(pattern[1:]) if pattern.startswith("*") else host == pattern
