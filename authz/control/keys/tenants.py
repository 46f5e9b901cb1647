"""Tenants. One comes into being with its first key, or when its settings are first changed."""

from collections.abc import Sequence

import orjson
import sqlalchemy as sa

from authz.api.errors import NotFound
from authz.api.keys import refuse_reserved
from authz.api.paging import Page
from authz.api.tenants import RevokedTenant, Tenant, TenantFields, TenantFilter, TenantUpdate
from authz.api.values import InFeed
from authz.control.accounts.access import OPERATORS, READERS, Caller, one_feed, visible_feeds
from authz.control.db import key_rows
from authz.control.db.database import starts_with, to_json
from authz.control.db.statement import Query, Row, fetch
from authz.control.db.tables import keys, plans, tenants
from authz.control.keys.plans import require_plan
from authz.control.log import mirroring
from authz.control.log.storage import Feed, Storage
from authz.control.log.writing import Written, feed_write
from authz.control.usage import readings
from authz.core.fields import CANARY_TENANT
from authz.core.keys import Env
from authz.core.limits import TENANT_MARK
from authz.runtime.values import Json

_JSON_COLUMNS = {"rate_limits": "[]", "quota": "null", "metadata": "{}"}


def get_tenant(storage: Storage, caller: Caller, tenant_id: str, where: InFeed) -> Tenant:
    caller.require(*READERS, "tenant")
    caller.tenant_meant(tenant_id)
    feed = one_feed(storage, caller, where.project_id, where.env)
    return views(storage, feed, [_existing(storage.db.row(_select(feed, tenant_id)))])[0]


def list_tenants(storage: Storage, caller: Caller, wanted: TenantFilter) -> Page[Tenant]:
    caller.require(*READERS)
    feeds = {f.id: f for f in visible_feeds(storage, caller, wanted.project_id, wanted.env)}
    query = sa.select(tenants).where(tenants.c.feed_id.in_(feeds), tenants.c.id != CANARY_TENANT)
    if wanted.search:
        query = query.where(starts_with(tenants.c.id, wanted.search))
    if wanted.plan:
        query = query.where(tenants.c.plan == wanted.plan)
    if wanted.cursor:
        feed_id, _, tenant_id = wanted.cursor.partition("/")
        query = query.where(sa.tuple_(tenants.c.id, tenants.c.feed_id) > (tenant_id, int(feed_id)))
    with storage.db.read() as connection:
        rows = fetch(connection, query.order_by(*tenants.primary_key).limit(wanted.limit + 1))
    shown = {
        (feed.id, view.id): view
        for feed in feeds.values()
        for view in views(storage, feed, [row for row in rows if row.feed_id == feed.id])
    }
    items = ((f"{row.feed_id}/{row.id}", shown[row.feed_id, row.id]) for row in rows)
    return Page[Tenant].of(items, wanted.limit)


def update_tenant(
    storage: Storage, caller: Caller, tenant_id: str, request: TenantUpdate
) -> Written[Tenant]:
    caller.require(*OPERATORS)
    feed = one_feed(storage, caller, request.project_id, request.env)
    refuse_reserved(tenant_id)
    given = request.model_dump(exclude_unset=True, exclude={"project_id", "env"})
    columns = columns_of(request)
    with feed_write(storage, feed, caller) as write:
        if request.plan:
            require_plan(write, request.plan)
        write.tenant_epochs([tenant_id])
        write.change_tenant(write.connection.execute(_select(feed, tenant_id)).one(), columns)
        write.audit("tenant.update", tenant_id, **given)
        row = write.connection.execute(_select(feed, tenant_id)).one()
    return Written(views(storage, feed, [row])[0], [write.commit])


def columns_of(settings: TenantFields) -> Json:
    """Of the settings that were given, and no others."""
    given = settings.model_dump(
        include=settings.model_fields_set & TenantFields.model_fields.keys()
    )
    return {name: to_json(it) if name in _JSON_COLUMNS else it for name, it in given.items()}


def revoke_tenant(
    storage: Storage, caller: Caller, tenant_id: str, where: InFeed
) -> Written[RevokedTenant]:
    """Kills every key that the tenant has now, by changing one row. Later keys work."""
    caller.require(*OPERATORS)
    feed = one_feed(storage, caller, where.project_id, where.env)
    refuse_reserved(tenant_id)
    with feed_write(storage, feed, caller) as write:
        epoch = write.revoke_tenant(
            _existing(write.connection.execute(_select(feed, tenant_id)).first())
        )
    # Only now, so that the nodes do not wait for it.
    mirroring.copy_dead_keys(storage, feed, tenant_id)
    elsewhere = other_env_with_keys(storage, caller, tenant_id, where)
    revoked = RevokedTenant(
        tenant_id=tenant_id, env=feed.env, epoch=epoch, still_has_keys_in=elsewhere
    )
    return Written(revoked, [write.commit])


def other_env_with_keys(
    storage: Storage, caller: Caller, tenant_id: str, where: InFeed
) -> Env | None:
    """A disabled or expired key counts, since it can be made to work again."""
    caller.require(*READERS)
    other = one_feed(storage, caller, where.project_id, "test" if where.env == "live" else "live")
    own = keys.c.tenant_id == tenant_id, keys.c.feed_id == other.id
    unrevoked = key_rows.KEYS.where(*own, ~key_rows.IS_REVOKED).order_by(keys.c.seq.desc())
    return other.env if storage.db.row(unrevoked.limit(1)) else None


def _select(feed: Feed, tenant_id: str) -> Query:
    return sa.select(tenants).where(tenants.c.id == tenant_id, tenants.c.feed_id == feed.id)


def _existing(row: Row | None) -> Row:
    if row is None:
        raise NotFound("there is no such tenant in this project and environment")
    return row


def views(storage: Storage, feed: Feed, rows: Sequence[Row]) -> list[Tenant]:
    plan_quotas: dict[str, str | None] = {}
    if any(row.plan for row in rows):
        own = sa.select(plans.c.id, plans.c.quota).where(plans.c.feed_id == feed.id)
        plan_quotas = {plan.id: plan.quota for plan in storage.db.rows(own)}
    quotas = {it.id: quota for it in rows if (quota := it.quota or plan_quotas.get(it.plan))}
    holders = ((feed.name, TENANT_MARK + tenant_id, quota) for tenant_id, quota in quotas.items())
    standings = dict(zip(quotas, readings.standings(storage, holders), strict=True))
    found = []
    for row in rows:
        held = row._asdict() | {"project_id": feed.project_id, "env": feed.env}
        held["quota_used"], held["quota_resets_at"] = standings.get(row.id, (None, None))
        held |= {name: orjson.loads(held[name] or empty) for name, empty in _JSON_COLUMNS.items()}
        held["effective_quota"] = orjson.loads(quotas.get(row.id, "null"))
        found.append(Tenant.model_validate(held))
    return found
