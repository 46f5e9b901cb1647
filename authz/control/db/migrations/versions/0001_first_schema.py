"""The first schema."""

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None

Text = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")
Serial = sa.BigInteger().with_variant(sa.Integer(), "sqlite")


def upgrade() -> None:
    op.create_table(
        "audit",
        sa.Column("seq", Serial, nullable=False),
        sa.Column("time", sa.Double(), nullable=False),
        sa.Column("actor", Text, nullable=False),
        sa.Column("actor_name", Text),
        sa.Column("action", Text, nullable=False),
        sa.Column("project_id", Text),
        sa.Column("env", Text),
        sa.Column("target", Text),
        sa.Column("details", Text),
        sa.PrimaryKeyConstraint("seq"),
    )
    op.create_index("audit_by_project", "audit", ["project_id", "seq"])
    op.create_index("audit_by_target", "audit", ["target", "seq"])
    op.create_table(
        "changes",
        sa.Column("feed_id", sa.Integer(), nullable=False),
        sa.Column("version", sa.BigInteger(), nullable=False),
        sa.Column("kind", Text, nullable=False),
        sa.Column("tenant_id", Text),
        sa.Column("hash", sa.LargeBinary()),
        sa.Column("is_revocation", sa.Boolean(), nullable=False),
        sa.PrimaryKeyConstraint("feed_id", "version"),
        sqlite_with_rowid=False,
    )
    op.create_index(
        "changes_revoking",
        "changes",
        ["feed_id", "version"],
        sqlite_where=sa.text("is_revocation"),
        postgresql_where=sa.text("is_revocation"),
    )
    op.create_table(
        "feeds",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("project_id", Text, nullable=False),
        sa.Column("env", Text, nullable=False),
        sa.Column("version", sa.BigInteger(), nullable=False),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_index("feeds_by_name", "feeds", ["project_id", "env"], unique=True)
    op.create_table(
        "fleets",
        sa.Column("feed_id", sa.Integer(), autoincrement=False, nullable=False),
        sa.Column("departures", sa.BigInteger(), nullable=False),
        sa.Column("usage_complete_since", sa.Double(), nullable=False),
        sa.PrimaryKeyConstraint("feed_id"),
    )
    op.create_table(
        "idempotency",
        sa.Column("feed_id", sa.Integer(), nullable=False),
        sa.Column("hash", sa.LargeBinary(), nullable=False),
        sa.Column("request_hash", sa.LargeBinary(), nullable=False),
        sa.Column("key_id", Text, nullable=False),
        sa.Column("created_at", sa.Double(), nullable=False),
        sa.PrimaryKeyConstraint("feed_id", "hash"),
    )
    op.create_index("idempotency_by_age", "idempotency", ["created_at"])
    op.create_table(
        "keys",
        sa.Column("seq", Serial, nullable=False),
        sa.Column("id", Text, nullable=False),
        sa.Column("feed_id", sa.Integer(), nullable=False),
        sa.Column("hash", sa.LargeBinary(), nullable=False),
        sa.Column("tenant_id", Text, nullable=False),
        sa.Column("epoch", sa.BigInteger(), nullable=False),
        sa.Column("state", Text, nullable=False),
        sa.Column("scopes", Text, nullable=False),
        sa.Column("rate_limits", Text),
        sa.Column("allowed_cidrs", Text),
        sa.Column("metadata", Text),
        sa.Column("expires_at", sa.Double()),
        sa.Column("revoked_at", sa.Double()),
        sa.Column("name", Text),
        sa.Column("folded_name", Text),
        sa.Column("external_id", Text),
        sa.Column("display_prefix", Text),
        sa.Column("rotated_to", Text),
        sa.Column("created_at", sa.Double(), nullable=False),
        sa.Column("updated_at", sa.Double(), nullable=False),
        sa.Column("last_used_at", sa.Double()),
        sa.Column("in_feed", sa.Boolean(), nullable=False),
        sa.Column("prune_at", sa.Double()),
        sa.PrimaryKeyConstraint("seq"),
    )
    op.create_index(
        "keys_by_display_prefix",
        "keys",
        ["display_prefix"],
        sqlite_where=sa.text("display_prefix IS NOT NULL"),
        postgresql_where=sa.text("display_prefix IS NOT NULL"),
    )
    op.create_index(
        "keys_by_external_id",
        "keys",
        ["external_id"],
        sqlite_where=sa.text("external_id IS NOT NULL"),
        postgresql_where=sa.text("external_id IS NOT NULL"),
    )
    op.create_index("keys_by_feed", "keys", ["feed_id", "seq"])
    op.create_index(
        "keys_by_folded_name",
        "keys",
        ["folded_name"],
        sqlite_where=sa.text("folded_name IS NOT NULL"),
        postgresql_where=sa.text("folded_name IS NOT NULL"),
    )
    op.create_index("keys_by_hash", "keys", ["hash", "feed_id"], unique=True)
    op.create_index("keys_by_id", "keys", ["id"], unique=True)
    op.create_index(
        "keys_by_prune_at",
        "keys",
        ["prune_at"],
        sqlite_where=sa.text("prune_at IS NOT NULL"),
        postgresql_where=sa.text("prune_at IS NOT NULL"),
    )
    op.create_index("keys_by_tenant", "keys", ["tenant_id", "feed_id", "seq"])
    op.create_table(
        "nodes",
        sa.Column("feed_id", sa.Integer(), nullable=False),
        sa.Column("node_id", Text, nullable=False),
        sa.Column("instance_id", Text, nullable=False),
        sa.Column("address", Text),
        sa.Column("tenant_ids", Text, nullable=False),
        sa.Column("staleness_ceiling", sa.Double()),
        sa.Column("max_policy_age", sa.Double()),
        sa.Column("acked", sa.BigInteger()),
        sa.Column("acked_at", sa.Double()),
        sa.Column("joined_at", sa.Double(), nullable=False),
        sa.Column("last_seen_at", sa.Double(), nullable=False),
        sa.Column("lease_until", sa.Double(), nullable=False),
        sa.Column("left_at", sa.Double()),
        sa.Column("usage_since", sa.Double()),
        sa.Column("usage_until", sa.Double()),
        sa.Column("updated_at", sa.Double(), nullable=False),
        sa.PrimaryKeyConstraint("feed_id", "node_id", "instance_id"),
    )
    op.create_table(
        "projects",
        sa.Column("id", Text, nullable=False),
        sa.Column("name", Text),
        sa.Column("key_prefix", Text, nullable=False),
        sa.Column("revoke_unused_after", sa.Double()),
        sa.Column("created_at", sa.Double(), nullable=False),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_table(
        "tenants",
        sa.Column("id", Text, nullable=False),
        sa.Column("feed_id", sa.Integer(), nullable=False),
        sa.Column("epoch", sa.BigInteger(), server_default="0", nullable=False),
        sa.Column("pruned_epoch", sa.BigInteger(), server_default="0", nullable=False),
        sa.Column("revoked_at", sa.Double()),
        sa.Column("disabled", sa.Boolean(), server_default=sa.false(), nullable=False),
        sa.Column("stale_reads", Text, server_default="allow", nullable=False),
        sa.Column("rate_limits", Text),
        sa.Column("created_at", sa.Double(), nullable=False),
        sa.PrimaryKeyConstraint("id", "feed_id"),
    )
    op.create_index(
        "tenants_revoked",
        "tenants",
        ["revoked_at"],
        sqlite_where=sa.text("revoked_at IS NOT NULL"),
        postgresql_where=sa.text("revoked_at IS NOT NULL"),
    )
    op.create_table(
        "tokens",
        sa.Column("id", Text, nullable=False),
        sa.Column("hash", sa.LargeBinary(), nullable=False),
        sa.Column("role", Text, nullable=False),
        sa.Column("project_id", Text),
        sa.Column("env", Text),
        sa.Column("name", Text),
        sa.Column("created_at", sa.Double(), nullable=False),
        sa.Column("revoked_at", sa.Double()),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_index("tokens_by_hash", "tokens", ["hash"], unique=True)
