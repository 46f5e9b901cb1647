"""Revoking many keys, by id or as found in a leak, under one receipt."""

from collections.abc import Sequence
from dataclasses import fields
from pathlib import Path
from typing import NamedTuple

from authz.api.client import ApiClient, ApiError
from authz.api.errors import Recovering
from authz.api.keys import MAX_BULK, REVOKE_KEYS, BulkReceipt, BulkRevocation, Match
from authz.api.values import parse
from authz.cli.input_files import read_bytes
from authz.cli.leaks.search import MAX_LEAK_BYTES, search
from authz.cli.output import print_table
from authz.cli.progress import progress
from authz.keyfiles.source import text_of
from authz.runtime.errors import UserError
from authz.runtime.values import Json

_MAX_ROWS = 50
_DESCRIBED = [field.name for field in fields(Match) if field.name != "index"]
_EMPTY = "there is nothing to revoke: the input is empty"


class Revoked(NamedTuple):
    receipt: BulkReceipt
    unmatched: list[str]
    lines: list[int] | None = None  # of a leak, by a match's index
    unsearched: Sequence[str] = ()

    def describe(self, match: Match) -> Json:
        line = {"line": self.lines[match.index]} if self.lines else {}
        return {name: getattr(match, name) for name in _DESCRIBED} | line

    def as_json(self) -> Json:
        matched = list(map(self.describe, self.receipt.matched))
        of_leak = {} if self.lines is None else {"unsearched": self.unsearched}
        return self.receipt.as_json() | {"matched": matched, "unmatched": self.unmatched} | of_leak


def read_ids(source: Path) -> list[str]:
    return text_of(read_bytes(source, MAX_LEAK_BYTES)).split()


def revoke_ids(api: ApiClient, ids: Sequence[str], wait: float | None) -> Revoked:
    if not ids:
        raise UserError(_EMPTY)
    receipt = _revoke(api, "ids", ids, wait)
    found = {match.index for match in receipt.matched}
    return Revoked(receipt, [item for index, item in enumerate(ids) if index not in found])


def revoke_leaked(api: ApiClient, source: Path, wait: float | None) -> Revoked:
    """`unmatched` has the display prefixes of well-formed keys that the token cannot find."""
    content = bytes(read_bytes(source, MAX_LEAK_BYTES))
    if not content.strip():
        raise UserError(_EMPTY)
    lines, unknown, unsearched = search(content)
    hashes = list(lines)
    receipt = _revoke(api, "sha256", hashes, wait)
    for match in receipt.matched:
        unknown.pop(hashes[match.index], None)
    receipt.matched.sort(key=lambda match: lines[hashes[match.index]])
    return Revoked(receipt, list(unknown.values()), list(lines.values()), unsearched)


def _revoke(
    api: ApiClient, field: str, items: Sequence[str | bytes], wait: float | None
) -> BulkReceipt:
    if len(items) <= MAX_BULK:
        return api.call(REVOKE_KEYS, parse(BulkRevocation, {field: items}), wait=wait)
    # Waiting for each request would let one silent node delay the rest of the revocations.
    matched, in_doubt = [], None
    with progress("Revoking", len(items)) as advance:
        for start in range(0, len(items), MAX_BULK):
            some = items[start : start + MAX_BULK]
            try:
                for match in _revoke(api, field, some, None).matched:
                    match.index += start
                    matched.append(match)
            except ApiError as error:
                if error.problem.get("reason") != Recovering.reason:
                    raise
                in_doubt = error  # what was found is revoked, and so should the rest be
            advance(len(some))
    if in_doubt:
        raise in_doubt
    # Repeating one revocation in each feed takes a version above all of them.
    one_a_feed = {(match.project_id, match.env): match.id for match in matched}
    receipt = _revoke(api, "ids", list(one_a_feed.values()), wait)
    return receipt.model_copy(update={"matched": matched})


def print_matches(revoked: Revoked) -> None:
    matched = revoked.receipt.matched
    columns = ["id", "tenant_id", "project_id", "env", "name", "already_revoked"]
    if revoked.lines:
        columns.insert(0, "line")
    headings = [field.removesuffix("_id").replace("_", " ") for field in columns]
    shown = map(revoked.describe, matched[:_MAX_ROWS])
    print_table(headings, ([match[field] for field in columns] for match in shown))
    if len(matched) > _MAX_ROWS:
        print(f"and {len(matched) - _MAX_ROWS:,} more. --json lists them all.")
