"""Taking in keys that were made elsewhere.

Every record is checked before any is written. A hash that the feed already has keeps its record,
except that a record sent as revoked revokes it. That is final, so the request must allow it.
Spent credit is written first, then tenants, then keys, so no key works without its restrictions.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from authz.api.errors import Conflict, FieldError, Invalid
from authz.api.imports import Import, Imported, ImportedKey, check_record
from authz.control.accounts.access import OPERATORS, Caller, one_feed
from authz.control.db import key_rows
from authz.control.db.database import slices
from authz.control.db.statement import Row
from authz.control.db.tables import keys, tenants
from authz.control.keys import fields, imported_tenants
from authz.control.log.feed_write import HEAD
from authz.control.log.storage import Feed, Storage
from authz.control.log.writing import Written, feed_write
from authz.control.usage.credit import Spent, carry_over
from authz.core.keys import new_ids
from authz.core.limits import TENANT_MARK
from authz.runtime.values import Json


class _Record(NamedTuple):
    position: int  # in the request. A repeated key has the `_Record` of its first mention
    hash: bytes
    new_id: str
    given: ImportedKey


def import_keys(storage: Storage, caller: Caller, request: Import) -> Written[Imported]:
    caller.require(*OPERATORS)
    feed = one_feed(storage, caller, request.project_id, request.env)
    imported_tenants.check(storage, feed, request.tenants)
    read_at = storage.db.scalar(HEAD, feed=feed.id)
    records, held = _check_all(storage, feed, request)
    distinct = [record for index, record in enumerate(records) if record.position == index]
    commits = []
    if not request.dry_run:
        _refuse_unasked(request, _revoking(distinct, held))
        carry_over(storage, feed, list(_spent(request, distinct, held)))
        commits += imported_tenants.write_all(storage, feed, caller, request.tenants)
        for some in slices(distinct):
            with feed_write(storage, feed, caller) as write:
                if has_moved := write.version != read_at:  # another import may have come between
                    held |= write.key_rows([it.hash for it in some])
                _refuse_unasked(request, revoking := _revoking(some, held))
                new = [_columns(record) for record in some if record.hash not in held]
                write.add_keys(new)
                write.revoke_keys([held[record.hash] for record in revoking], reason="imported")
                if new:
                    write.audit("key.import", None, keys=len(new))
            commits.append(write.commit)
            read_at = read_at if has_moved else write.version
        owners = [record.given.tenant_id for record in distinct if record.hash not in held]
        storage.db.note_growth(keys, len(owners))
        storage.db.note_growth(tenants, len(set(owners)))
    answer = _report(records, distinct, held, request.dry_run)
    return Written(answer, commits)


def _check_all(
    storage: Storage, feed: Feed, request: Import
) -> tuple[list[_Record], dict[bytes, Row]]:
    """The records, and the rows that the feed already has for them."""
    records: list[_Record] = []
    first_with: dict[bytes, _Record] = {}
    errors: list[FieldError] = []
    # In order, so that each transaction touches a small part of the indexes by id.
    ids = sorted(new_ids("key", len(request.keys)))
    for index, sent in enumerate(request.keys):
        try:
            digest, given = check_record(sent, feed.env)
        except Invalid as invalid:
            errors += (_error(index, it["field"], it["message"]) for it in invalid.errors[:3])
            continue
        first = first_with.setdefault(digest, _Record(index, digest, ids[index], given))
        records.append(first)
        if first.position != index and vars(given) != vars(first.given):
            clash = f"record {first.position} has the same key with other fields"
            errors.append(_error(index, "key", clash))
    held: dict[bytes, Row] = {}
    with storage.db.read() as connection:
        for some in slices(list(first_with)):
            held |= key_rows.by_hash(connection, feed.id, some)
    for digest, row in held.items():
        record = first_with[digest]
        if row.tenant_id != record.given.tenant_id and not key_rows.is_revoked(row):
            clash = f"this key exists under another tenant, as {row.id}"
            errors.append(_error(record.position, "tenant_id", clash))
    if errors:
        raise Invalid.fields(sorted(errors, key=lambda error: error["index"]))
    return records, held


def _error(index: int, field: str, message: str) -> FieldError:
    where = f"keys.{index}" if field == "body" else f"keys.{index}.{field}"
    return {"index": index, "field": where, "message": message}


def _revoking(records: Sequence[_Record], held: dict[bytes, Row]) -> list[_Record]:
    """Those that end a key which the feed holds and which is not revoked yet."""
    ended = (it for it in records if it.given.state == "revoked" and it.hash in held)
    return [record for record in ended if not key_rows.is_revoked(held[record.hash])]


def _refuse_unasked(request: Import, revoking: Sequence[_Record]) -> None:
    if revoking and not request.allow_revoke:
        raise Conflict(
            f"this import would revoke {len(revoking):,} of the keys that are already here, for "
            "good. If that is meant, send it again with allow_revoke",
            [_error(it.position, "state", "this would revoke a key") for it in revoking],
        )


def _spent(request: Import, records: Sequence[_Record], held: dict[bytes, Row]) -> Iterator[Spent]:
    for tenant in request.tenants:
        if tenant.credit_used:
            yield Spent(tenant.credit_used, TENANT_MARK + tenant.id, tenant.id)
    for record in records:
        if not (used := record.given.credit_used):
            continue
        if (row := held.get(record.hash)) is None:
            yield Spent(used, record.given.counted_as or record.new_id, record.given.tenant_id)
        elif request.update_credit:
            yield Spent(used, row.counted_as or row.id, row.tenant_id)


def _columns(record: _Record) -> Json:
    return fields.columns_of(record.given) | {
        "id": record.new_id,
        "hash": record.hash,
        "tenant_id": record.given.tenant_id,
        "display_prefix": record.given.display_prefix,
        "state": record.given.state,
        "counted_as": record.given.counted_as,
    }


def _report(
    records: Sequence[_Record], distinct: Sequence[_Record], held: dict[bytes, Row], dry_run: bool
) -> Imported:
    new = [record for record in distinct if record.hash not in held]
    revoking = _revoking(distinct, held)
    revoked = len(revoking) + sum(map(key_rows.is_revoked, held.values()))
    return Imported(
        imported=len(new),
        imported_as_revoked=sum(record.given.state == "revoked" for record in new),
        unchanged=len(records) - len(new) - revoked,
        revoked=revoked,
        newly_revoked=len(revoking),
        newly_revoked_indexes=[record.position for record in revoking],
        ids=[
            held[it.hash].id if it.hash in held else None if dry_run else it.new_id
            for it in records
        ],
    )
