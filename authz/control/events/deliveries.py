"""The queue of deliveries: one for each event and each webhook that wants it.

A replica claims a delivery by moving its next attempt past the time that sending can take. If the
replica then dies, the delivery simply falls due again, for any replica.
"""

from collections.abc import Sequence
from typing import NamedTuple

import sqlalchemy as sa

from authz.api.errors import NotFound
from authz.api.events import Event
from authz.api.paging import Page
from authz.api.webhooks import Delivery, DeliveryFilter, Resending, Resent
from authz.control import metrics
from authz.control.accounts.access import Caller
from authz.control.db.tables import deliveries, events, webhooks
from authz.control.events import stream
from authz.control.events.webhooks import PRESENT, get_webhook
from authz.control.log import replicas
from authz.control.log.feed_write import SECOND
from authz.control.log.storage import Storage
from authz.control.log.writing import account_write
from authz.core.quotas import HOUR

AT_ONCE = 8  # requests from one replica to one webhook
# After each failed attempt. The attempt after the last of these is final.
RETRY_SECONDS = (5, 30, 300, 1800, 2 * HOUR, 5 * HOUR, 10 * HOUR, 24 * HOUR, 24 * HOUR)

_OF_WEBHOOK = deliveries.c.webhook_id == webhooks.c.id


class Attempt(NamedTuple):
    position: int
    number: int
    event: Event


class Claim(NamedTuple):
    url: str
    secrets: list[str]
    attempts: list[Attempt]


def webhooks_due(storage: Storage) -> list[str]:
    """None while a journal may hold a deletion or a new secret that a restore has lost."""
    has_due = sa.exists().where(_OF_WEBHOOK, deliveries.c.next_attempt_at <= storage.clock())
    with storage.db.read() as connection:
        if not (due := [row.id for row in connection.execute(PRESENT.where(has_due))]):
            return []
        return due if _is_settled(storage, connection) else []


def _is_settled(storage: Storage, connection: sa.Connection) -> bool:
    journals = replicas.read(storage, connection)
    return journals.has_checked_in(storage.journal.id) and not journals.awaited


def claim(storage: Storage, webhook_id: str, seconds: float) -> Claim | None:
    with storage.db.write(replicated=False) as transaction:
        connection, now = transaction.connection, storage.clock()
        webhook = connection.execute(PRESENT.filter_by(id=webhook_id)).first()
        if webhook is None or not _is_settled(storage, connection):
            return None
        own = deliveries.c.webhook_id == webhook_id
        oldest = (
            sa.select(deliveries.c.position)
            .where(own, deliveries.c.next_attempt_at <= now)
            .order_by(deliveries.c.next_attempt_at)
            .limit(AT_ONCE)
            .with_for_update(skip_locked=True)
        )
        claimed = connection.execute(
            deliveries.update()
            .where(own, deliveries.c.position.in_(connection.scalars(oldest).all()))
            .values(attempts=deliveries.c.attempts + 1, next_attempt_at=now + seconds)
            .returning(deliveries.c.position, deliveries.c.attempts)
        )
        numbers = {row.position: row.attempts for row in claimed}
        query = sa.select(events).where(events.c.position.in_(numbers)).order_by(events.c.position)
        rows = connection.execute(query).all()
    attempts = [Attempt(row.position, numbers[row.position], stream.view(row)) for row in rows]
    secrets = [webhook.secret]
    if webhook.old_secret and webhook.old_secret_expires_at > now:
        secrets.append(webhook.old_secret)
    return Claim(webhook.url, secrets, attempts) if attempts else None


def record(
    storage: Storage, webhook_id: str, attempts: Sequence[Attempt], errors: Sequence[str | None]
) -> None:
    with storage.db.write(replicated=False) as transaction:
        now = storage.clock()
        for (position, number, _), error in zip(attempts, errors, strict=True):
            update = deliveries.update().filter_by(webhook_id=webhook_id, position=position)
            state, next_attempt_at = "delivered", None
            if error:
                # Not over a later attempt, nor over a request to send it again.
                update = update.filter_by(attempts=number, state="pending")
                state = "failed"
                if number <= len(RETRY_SECONDS):
                    state, next_attempt_at = "pending", now + RETRY_SECONDS[number - 1]
            outcome = {"state": state, "next_attempt_at": next_attempt_at, "last_error": error}
            transaction.connection.execute(update, outcome | {"last_attempt_at": now})
            metrics.webhook_attempts.labels(state).inc()


def longest_wait(storage: Storage) -> float:
    """The age in seconds of the oldest event that is still pending for some webhook."""
    pending = _OF_WEBHOOK, deliveries.c.next_attempt_at.is_not(None), ~webhooks.c.deleted
    oldest = storage.db.scalar(sa.select(sa.func.min(deliveries.c.position + 0)).where(*pending))
    return max(storage.clock() - oldest / SECOND, 0) if oldest else 0


def list_deliveries(
    storage: Storage, caller: Caller, webhook_id: str, wanted: DeliveryFilter
) -> Page[Delivery]:
    """Newest first."""
    get_webhook(storage, caller, webhook_id)
    stream.publish(storage)
    query = (
        sa.select(deliveries, events.c.id.label("event_id"), events.c.type)
        .add_columns(events.c.time.label("timestamp"))
        .join_from(deliveries, events, events.c.position == deliveries.c.position)
        .where(deliveries.c.webhook_id == webhook_id)
    )
    if wanted.state:
        query = query.where(deliveries.c.state == wanted.state)
    if wanted.cursor is not None:
        query = query.where(deliveries.c.position < wanted.cursor)
    rows = storage.db.rows(query.order_by(deliveries.c.position.desc()).limit(wanted.limit + 1))
    items = ((row.position, Delivery(**row._asdict())) for row in rows)
    return Page[Delivery].of(items, wanted.limit)


def resend(storage: Storage, caller: Caller, webhook_id: str, request: Resending) -> Resent:
    """Each falls due now, with all of its attempts before it again."""
    get_webhook(storage, caller, webhook_id)
    chosen = deliveries.c.state != "delivered"
    if request.event_id:
        position = sa.select(events.c.position).where(events.c.id == request.event_id)
        chosen = deliveries.c.position == position.scalar_subquery()
    update = deliveries.update().where(deliveries.c.webhook_id == webhook_id, chosen)
    with account_write(storage, caller) as write:
        again = {"state": "pending", "attempts": 0, "next_attempt_at": write.now}
        count = write.connection.execute(update, again).rowcount
        if request.event_id and not count:
            raise NotFound("this webhook has no delivery of that event")
        write.audit("webhook.resend", webhook_id, None, deliveries=count)
    return Resent(deliveries=count)
