"""Finding the key in a request, and the edits that take it out.

Envoy joins a repeated header with commas. Repeated parameters and cookies are joined the same way
here, so that `decide` sees several keys in one form.
"""

import re
from collections.abc import Callable, Sequence
from typing import Literal, NamedTuple, Protocol
from urllib.parse import unquote_to_bytes

from authz.core.paths import MAX_SCANNED_BYTES

_SOURCE = re.compile(r"(header|query|cookie):([A-Za-z0-9_.~-]{1,128})")
_BEARER = re.compile(rb"(?:^|,)[ \t]*bearer[ \t]+", re.IGNORECASE)
# A comma separates the Cookie headers of an HTTP/1 request.
_COOKIE = re.compile(rb"(?:^|[;,])[ \t]*+([^;,= \t]*+)[ \t]*+=([^;,]*+)")


class TooLongError(Exception):
    """A query or cookie that is not searched. It may hold a key, so the request cannot pass."""


class KeySource(NamedTuple):
    kind: Literal["header", "bearer", "query", "cookie"]
    name: str

    def __str__(self) -> str:
        return "bearer" if self.kind == "bearer" else f"{self.kind}:{self.name}"


BEARER = KeySource("bearer", "authorization")
DEFAULT_SOURCES = (KeySource("header", "x-api-key"), BEARER)


def parse_key_source(text: str) -> KeySource:
    if text.lower() == "bearer":
        return BEARER
    match = _SOURCE.fullmatch(text)
    if match is None:
        raise ValueError("a key source is bearer, header:NAME, query:NAME or cookie:NAME")
    if match[1] == "header":
        return KeySource("header", match[2].lower())
    return KeySource("query" if match[1] == "query" else "cookie", match[2])


class Headers(Protocol):
    """By lower-case name. `:path` has the query."""

    def get(self, name: str, /) -> bytes | None: ...


# The key, the headers to remove, and a `:path` or `cookie` to write back without the key.
Credential = tuple[bytes | None, tuple[str, ...], dict[str, bytes]]


def find_credential(
    sources: Sequence[KeySource], headers: Headers, target: bytes, is_key: Callable[[bytes], bool]
) -> Credential:
    """The first source that is present gives the key, and every source is cleared.

    A bearer token behind another source is left for the upstream, unless it is a key too.
    """
    key = None
    remove: tuple[str, ...] = ()
    rewrite: dict[str, bytes] = {}
    for kind, name in sources:
        if kind == "header":
            if found := headers.get(name):
                remove += (name,)
        elif kind == "bearer":
            found = _bearer_token(value) if (value := headers.get(name)) else None
            if found and (key in (None, found) or b"," in found or is_key(found)):
                remove += (name,)
        elif kind == "query":
            found, rest = _take_parameter(rewrite.get(":path", target), name.encode())
            if found:
                rewrite[":path"] = rest
        else:
            cookies = rewrite.get("cookie", headers.get("cookie") or b"")
            found, rest = _take_cookie(cookies, name.encode())
            if found:
                rewrite["cookie"] = rest
        key = key or found or None
    if rewrite and rewrite.get("cookie") == b"":
        del rewrite["cookie"]
        remove += ("cookie",)
    return key, remove, rewrite


def _bearer_token(value: bytes) -> bytes | None:
    match = _BEARER.search(value)
    if match is None:
        return None
    return value if match.start() else value[match.end() :].strip()


def _take_parameter(target: bytes, name: bytes) -> tuple[bytes, bytes]:
    path, _, query = target.partition(b"?")
    if len(query) > MAX_SCANNED_BYTES:
        raise TooLongError
    keys, kept = [], []
    for pair in query.split(b"&"):
        pair_name, _, value = pair.partition(b"=")
        if unquote_to_bytes(pair_name) == name:
            keys.append(unquote_to_bytes(value))
        else:
            kept.append(pair)
    return b",".join(keys), path + b"?" + b"&".join(kept) if kept else path


def _take_cookie(cookies: bytes, name: bytes) -> tuple[bytes, bytes]:
    if len(cookies) > MAX_SCANNED_BYTES:
        raise TooLongError
    keys = []

    def take(cookie: re.Match[bytes]) -> bytes:
        if cookie[1] != name:
            return cookie[0]
        keys.append(cookie[2].strip(b' \t"'))
        return b""

    rest = _COOKIE.sub(take, cookies).lstrip(b";, \t")
    return b",".join(keys), rest
