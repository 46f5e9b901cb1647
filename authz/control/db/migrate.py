"""Creating, upgrading and checking the schema."""

from pathlib import Path

import sqlalchemy as sa
from alembic import command
from alembic.config import Config
from alembic.runtime.migration import MigrationContext
from alembic.script import ScriptDirectory

from authz.runtime.errors import UserError

_SCRIPTS = Path(__file__).with_name("migrations")


def upgrade(connection: sa.Connection) -> None:
    """Runs inside the caller's transaction."""
    if not _is_current(connection):
        config = Config(attributes={"connection": connection})
        config.set_main_option("script_location", str(_SCRIPTS).replace("%", "%%"))
        command.upgrade(config, "head")


def require_current(connection: sa.Connection) -> None:
    if not _is_current(connection):
        raise UserError("the database is empty or needs migrating. Run `authz control init` first")


def _is_current(connection: sa.Connection) -> bool:
    scripts = ScriptDirectory(_SCRIPTS)
    revision = MigrationContext.configure(connection).get_current_revision()
    if revision and revision not in {script.revision for script in scripts.walk_revisions()}:
        raise UserError(
            f"the database's schema ({revision}) is from a newer release. Upgrade authz"
        )
    return revision == scripts.get_current_head()
