"""What follows when a node is at a version that the log does not have."""

import sqlalchemy as sa

from authz.api.errors import Invalid
from authz.control.db.tables import changes
from authz.control.log import replicas
from authz.control.log.audit import Actor
from authz.control.log.feed_write import SECOND, microseconds
from authz.control.log.storage import Feed, Storage
from authz.control.log.writing import feed_write

# No clock is this wrong. Following such a version would use up the feed's own.
MAX_CLOCK_LEAD_SECONDS = 86_400


def meet(storage: Storage, feed: Feed, version: int) -> None:
    """Unless it has only been pruned, the node is a witness that the database has gone back."""
    own = changes.c.feed_id == feed.id
    with storage.db.read() as connection:
        below = connection.scalar(
            sa.select(sa.func.max(changes.c.version)).where(own, changes.c.version <= version)
        )
        head = connection.scalar(sa.select(sa.func.max(changes.c.version)).where(own)) or 0
        journals = replicas.read(storage, connection)
    if version > max(head, microseconds(storage.clock() + MAX_CLOCK_LEAD_SECONDS)):
        raise Invalid.field("since", "this version is over a day ahead of the server's clock")
    may_hide_a_loss = len(journals.known) > 1 and not journals.incarnation
    if below not in (None, version) and (version > head or may_hide_a_loss):
        with feed_write(storage, feed, Actor("feed"), upkeep=True) as write:
            if write.version <= version:
                write.mark(above=version + SECOND)
            if may_hide_a_loss:
                replicas.note_loss(storage, write.connection)
