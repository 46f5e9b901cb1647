"""Scope names, and which granted scopes cover which required ones."""

import re
from collections.abc import Iterable
from functools import lru_cache

MAX_SCOPE_LENGTH = 128

# A key with this scope opens only a route that asks for it, not even one that asks for nothing.
CANARY_SCOPE = "authz:canary"

_PART = r"(?:\*|[A-Za-z0-9_./@+=~-]+)"
_SCOPE = re.compile(rf"{_PART}(?::{_PART})*")
_WRITE_PART = re.compile(r"(?:^|[:./])(?:write|admin)(?:$|[:./])", re.IGNORECASE)


def check_scope(scope: str) -> str:
    if len(scope) > MAX_SCOPE_LENGTH or not _SCOPE.fullmatch(scope):
        raise ValueError(
            f"a scope is up to {MAX_SCOPE_LENGTH} characters: parts joined by ':', "
            "each either '*' or made of letters, digits and _ . / @ + = ~ -"
        )
    return scope


def split_scopes(text: str) -> list[str]:
    return text.replace(",", " ").split()


def covers(granted: str, required: str) -> bool:
    """A `*` stands for one part, or at the end for one or more."""
    pattern, parts = granted.split(":"), required.split(":")
    if pattern[-1] == "*":
        parts = parts[: len(pattern)]
    return len(pattern) == len(parts) and all(
        wanted in ("*", part) for wanted, part in zip(pattern, parts, strict=True)
    )


@lru_cache(maxsize=4096)
def covers_all(granted: frozenset[str], required: frozenset[str]) -> bool:
    if CANARY_SCOPE in granted:
        return required == {CANARY_SCOPE}
    return all(any(covers(pattern, scope) for pattern in granted) for scope in required)


def names_a_write(scopes: Iterable[str]) -> bool:
    return any(_WRITE_PART.search(scope) for scope in scopes)
