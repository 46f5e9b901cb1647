"""Rows of the database as entries of the journal."""

from collections.abc import Callable, Collection, Iterable, Mapping
from functools import cache
from hashlib import sha256
from typing import Any

import orjson
import sqlalchemy as sa

from authz.control.db import key_rows
from authz.control.db.statement import Row, Statement
from authz.control.db.tables import (
    feeds,
    keys,
    plans,
    projects,
    tenant_revocations,
    tenants,
    tokens,
    webhooks,
)
from authz.control.log.entries import NO_FEED, Entry, Revocation
from authz.control.log.storage import Feed
from authz.core.fields import CANARY_TENANT
from authz.runtime.values import Json


def _all_but(table: sa.Table, *left_out: str) -> tuple[str, ...]:
    return tuple(str(column.name) for column in table.c if column.name not in left_out)


KEY_COLUMNS = _all_but(
    keys, "seq", "feed_id", "hash", "in_feed", "prune_at", "notice_at", "misuse_noticed_at"
)
TENANT_COLUMNS = _all_but(tenants, "feed_id", "epoch", "pruned_epoch", "revoked_at")
PLAN_COLUMNS = _all_but(plans, "feed_id")
REVOCATION_COLUMNS = _all_but(tenant_revocations, "feed_id")
TOKEN_COLUMNS = _all_but(tokens, "hash")
PROJECT_COLUMNS = _all_but(projects)
WEBHOOK_COLUMNS = _all_but(webhooks)

# So many keys that are revoked together share one entry, which has no more than makes them dead.
BULK = 50

_FIRST_PROJECT = Statement(
    sa.select(projects.c.id, projects.c.created_at)
    .join_from(feeds, projects, feeds.c.project_id == projects.c.id)
    .order_by(feeds.c.id)
    .limit(1)
)


def origin_named(project_id: str, created_at: float) -> str:
    return sha256(f"{project_id} {created_at:.6f}".encode()).hexdigest()[:12]


def origin_of(connection: sa.Connection) -> str:
    """An installation is named after its first project, which every backup of it has."""
    first = _FIRST_PROJECT.first(connection)
    return origin_named(*first) if first else ""


@cache
def _places(fields: tuple[str, ...], columns: tuple[str, ...]) -> list[tuple[str, int]]:
    return [(name, fields.index(name)) for name in columns]


def record_of(row: Row, columns: tuple[str, ...]) -> Json:
    places = _places(row._fields, columns)
    record = {name: value for name, at in places if (value := row[at]) is not None}
    if "stamps" in record:
        record["stamps"] = orjson.loads(record["stamps"])
    return record


def key_record(row: Row) -> Json:
    """One that died with its tenant counts as revoked, so that no import can bring it back."""
    record = record_of(row, KEY_COLUMNS)
    if key_rows.is_revoked(row):
        record["state"], record["revoked_at"] = "revoked", key_rows.revoked_at(row)
    return record


def key_entries(feed: Feed, rows: Iterable[Row], origin: str) -> list[Entry]:
    entries, feed_name = [], feed.name
    for row in rows:
        # The canary's keys open nothing, and there is no end to them.
        drop_at = row.prune_at if row.tenant_id == CANARY_TENANT else None
        record = key_record(row)
        record["origin"] = origin
        entries.append(Entry("key", feed_name, row.hash.hex(), record, drop_at))
    return entries


def revocations(
    connection: sa.Connection, feed: Feed, hashes: Collection[bytes]
) -> dict[bytes, Revocation]:
    return revocations_of(key_rows.by_hash(connection, feed.id, hashes, brief=True).values())


def revocations_of(rows: Iterable[Row]) -> dict[bytes, Revocation]:
    return {
        row.hash: (row.hash.hex(), row.id, row.tenant_id, revoked_at)
        for row in rows
        if (revoked_at := key_rows.revoked_at(row))
    }


def bulk_entry(feed: Feed, revoked: Iterable[Revocation]) -> Entry:
    name = sha256(orjson.dumps(listed := list(revoked))).hexdigest()
    return Entry("bulk_revocation", feed.name, name, {"keys": listed})


def tenant_entries(
    connection: sa.Connection, feed: Feed, ids: Collection[str], origin: str
) -> list[Entry]:
    own = sa.select(tenants).where(tenants.c.feed_id == feed.id, tenants.c.id.in_(ids))
    past = tenant_revocations.c
    ended = sa.select(tenant_revocations).where(past.feed_id == feed.id, past.tenant_id.in_(ids))
    tag = {"origin": origin}
    return [
        Entry("tenant", feed.name, row.id, record_of(row, TENANT_COLUMNS) | tag)
        for row in connection.execute(own).all()
    ] + [
        Entry(
            "tenant_revocation",
            feed.name,
            f"{row.tenant_id}/{row.epoch}",
            record_of(row, REVOCATION_COLUMNS),
        )
        for row in connection.execute(ended).all()
    ]


def plan_entries(connection: sa.Connection, feed: Feed, origin: str) -> list[Entry]:
    rows = connection.execute(sa.select(plans).where(plans.c.feed_id == feed.id))
    return [
        Entry("plan", feed.name, row.id, record_of(row, PLAN_COLUMNS) | {"origin": origin})
        for row in rows
    ]


def account_entries(connection: sa.Connection, ids: Collection[str] | None = None) -> list[Entry]:
    """The projects, tokens and webhooks with these ids, or all of them."""

    def rows(table: sa.Table) -> Iterable[Row]:
        query = sa.select(table)
        return connection.execute(query if ids is None else query.where(table.c.id.in_(ids))).all()

    tag = {"origin": origin_of(connection)}
    return (
        [
            Entry("project", NO_FEED, row.id, record_of(row, PROJECT_COLUMNS) | tag)
            for row in rows(projects)
        ]
        + [
            Entry("token", NO_FEED, row.hash.hex(), record_of(row, TOKEN_COLUMNS) | tag)
            for row in rows(tokens)
        ]
        + [
            Entry("webhook", NO_FEED, row.id, record_of(row, WEBHOOK_COLUMNS) | tag)
            for row in rows(webhooks)
        ]
    )


def outcomes(
    connection: sa.Connection,
    feed: Feed,
    log: Iterable[Mapping[Any, Any]],
    read_keys: Callable[[Collection[bytes]], dict[bytes, Row]],
    read_revocations: Callable[[Collection[bytes]], Iterable[Revocation]],
) -> list[Entry]:
    """The rows that these changes of the log name, as they are now."""
    journaled = [change for change in log if change["is_journaled"]]
    if not journaled:
        return []
    origin, entries = origin_of(connection), []
    revoked = [it["hash"] for it in journaled if it["kind"] == "key" and it["is_revocation"]]
    if len(revoked) >= BULK:
        entries.append(bulk_entry(feed, read_revocations(revoked)))
        journaled = [it for it in journaled if not (it["kind"] == "key" and it["is_revocation"])]
    if hashes := {change["hash"] for change in journaled if change["kind"] == "key"}:
        entries += key_entries(feed, read_keys(hashes).values(), origin)
    if ids := {change["tenant_id"] for change in journaled if change["kind"] == "tenant"}:
        entries += tenant_entries(connection, feed, ids, origin)
    if ids := {change["tenant_id"] for change in journaled if change["kind"] == "plan"}:
        entries += [entry for entry in plan_entries(connection, feed, origin) if entry.id in ids]
    return entries
