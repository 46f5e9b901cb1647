"""Finding what could be a key in a leaked text. Only hashes leave this machine."""

import re
from collections.abc import Iterator
from itertools import chain, count, islice
from pathlib import Path

from authz.cli.input_files import decode, read_bytes
from authz.core.keys import MAX_KEY_BYTES, find_keys, lookup_hash
from authz.runtime.errors import UserError

MAX_TEXT_BYTES = 32 * 2**20
MAX_CANDIDATES = 2_000_000
MAX_TRIES = 10 * MAX_CANDIDATES  # repeats included

# An imported key can have any shape, so whatever punctuation sets apart is a candidate.
_QUOTED = [re.compile(f"(?<={quote})[^{quote}]+(?={quote})") for quote in "\"'`"]
_CELL = re.compile(r"[^,;\t]+")
_WORD = re.compile(r"[^\s\"'`,;<>(){}\[\]\\]+")
_STARTS = re.compile(r"[=:/?&@|#*]")
_ENDS = re.compile(r"[=:/?&@|#*.!]")
_MIN_PART_LENGTH = 8
_MAX_ENDS = 8


def read_text(source: Path) -> str:
    return decode(read_bytes(source, MAX_TEXT_BYTES), errors="replace")


def candidate_hashes(text: str) -> dict[bytes, int]:
    """The hash of each candidate, and the first line that it is on."""
    lines: dict[bytes, int] = {}
    tries = count()
    for number, line in enumerate(text.split("\n"), 1):
        for candidate in _candidates(line.strip()):
            if 0 < len(candidate) <= MAX_KEY_BYTES:
                lines.setdefault(lookup_hash(candidate.encode()), number)
            if len(lines) > MAX_CANDIDATES or next(tries) > MAX_TRIES:
                raise UserError(f"the text has over {MAX_CANDIDATES:,} possible keys. Split it")
    return lines


def _candidates(line: str) -> Iterator[str]:
    yield from find_keys(line)
    yield line
    yield from line.split()
    for pattern in (_CELL, *_QUOTED):
        yield from map(str.strip, pattern.findall(line))
    for word in _WORD.findall(line):
        for start in chain([0], (mark.end() for mark in _STARTS.finditer(word))):
            rest = word[start : start + MAX_KEY_BYTES + 1]
            ends = [mark.start() for mark in islice(_ENDS.finditer(rest), _MAX_ENDS)]
            yield from (rest[:end] for end in (*ends, len(rest)) if end >= _MIN_PART_LENGTH)
