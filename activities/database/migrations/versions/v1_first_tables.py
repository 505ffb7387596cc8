"""The first tables."""

import sqlalchemy as sa
from alembic import op

revision = "1"
down_revision = None


def upgrade() -> None:
    op.create_table(
        "bookmarks",
        sa.Column("job", sa.Text(), nullable=False),
        sa.Column("place", sa.Text()),
        sa.Column("taken_at", sa.DateTime(timezone=True)),
        sa.PrimaryKeyConstraint("job", name="bookmarks_pkey"),
    )
    op.create_table(
        "data_keys",
        sa.Column("key_id", sa.Text(), nullable=False),
        sa.Column("sealed", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("key_id", name="data_keys_pkey"),
    )
    op.create_table(
        "erased",
        sa.Column("reference", sa.Text(), nullable=False),
        sa.Column("at", sa.DateTime(timezone=True), nullable=False),
        sa.PrimaryKeyConstraint("reference", name="erased_pkey"),
    )
    op.create_index("erased_at", "erased", ["at"])
    op.create_table(
        "installation",
        sa.Column("row", sa.Integer(), autoincrement=False, nullable=False),
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("namespace", sa.Text(), nullable=False),
        sa.Column("prefix", sa.Text(), nullable=False),
        sa.Column("complete", sa.Boolean(), nullable=False),
        sa.Column("checked_at", sa.DateTime(timezone=True)),
        sa.PrimaryKeyConstraint("row", name="installation_pkey"),
    )
    op.create_table(
        "late_events",
        sa.Column("reference", sa.Text(), nullable=False),
        sa.Column("provider", sa.Text(), nullable=False),
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("received_at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("meaning", sa.Text(), nullable=False),
        sa.Column("event", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("reference", "provider", "id", name="late_events_pkey"),
    )
    op.create_index("late_events_received_at", "late_events", ["received_at"])
    op.create_table(
        "opt_out_events",
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("applied_at", sa.DateTime(timezone=True), nullable=False),
        sa.PrimaryKeyConstraint("id", name="opt_out_events_pkey"),
    )
    op.create_index("opt_out_events_applied_at", "opt_out_events", ["applied_at"])
    op.create_table(
        "opt_outs",
        sa.Column("address_hash", sa.Text(), nullable=False),
        sa.Column("channel", sa.Text(), nullable=False),
        sa.Column("reason", sa.Text(), nullable=False),
        sa.Column("topic", sa.Text(), nullable=False),
        sa.Column("lifted", sa.Boolean(), nullable=False),
        sa.Column("changed_at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("origin", sa.Text(), nullable=False),
        sa.Column("masked", sa.Text(), nullable=False),
        sa.Column("sealed", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("address_hash", "channel", "reason", "topic", name="opt_outs_pkey"),
    )
    op.create_table(
        "pauses",
        sa.Column("run_id", sa.Text(), nullable=False),
        sa.Column("hold", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("run_id", name="pauses_pkey"),
    )
    op.create_table(
        "records",
        sa.Column("reference", sa.Text(), nullable=False),
        sa.Column("revision", sa.BigInteger(), nullable=False),
        sa.Column("workflow_id", sa.Text(), nullable=False),
        sa.Column("started_at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("source", sa.Text()),
        sa.Column("key", sa.Text()),
        sa.Column("channel", sa.Text()),
        sa.Column("priority", sa.Text()),
        sa.Column("purpose", sa.Text()),
        sa.Column("provider", sa.Text()),
        sa.Column("provider_id", sa.Text()),
        sa.Column("batch", sa.Text()),
        sa.Column("customer", sa.Text()),
        sa.Column("address_hash", sa.Text()),
        sa.Column("state", sa.Text(), nullable=False),
        sa.Column("code", sa.Text(), nullable=False),
        sa.Column("maybe_sent", sa.Boolean(), nullable=False),
        sa.Column("attempts", sa.Integer(), nullable=False),
        sa.Column("deadline", sa.DateTime(timezone=True)),
        sa.Column("seconds_to_send", sa.Float()),
        sa.Column("record", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("reference", name="records_pkey"),
    )
    op.create_index("records_address_hash_started_at", "records", ["address_hash", "started_at"])
    op.create_index(
        "records_batch_started_at",
        "records",
        ["batch", "started_at"],
        postgresql_where=sa.text("batch IS NOT NULL"),
        sqlite_where=sa.text("batch IS NOT NULL"),
    )
    op.create_index("records_customer_started_at", "records", ["customer", "started_at"])
    op.create_index("records_key", "records", ["key"])
    op.create_index("records_provider_id", "records", ["provider_id"], postgresql_using="hash")
    op.create_index(
        "records_refused",
        "records",
        ["started_at"],
        sqlite_where=sa.text("code IN ('invalid_request', 'key_conflict')"),
        postgresql_where=sa.text("code IN ('invalid_request', 'key_conflict')"),
    )
    op.create_index("records_started_at", "records", ["started_at"])
    op.create_index("records_state_started_at", "records", ["state", "started_at"])
    op.create_index("records_workflow_id", "records", ["workflow_id"])
    op.create_table(
        "uploads",
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("workflow_id", sa.Text(), nullable=False),
        sa.Column("address_hash", sa.Text(), nullable=False),
        sa.Column("fallback_hash", sa.Text()),
        sa.Column("customer", sa.Text()),
        sa.Column("keep_until", sa.DateTime(timezone=True), nullable=False),
        sa.PrimaryKeyConstraint("name", name="uploads_pkey"),
    )
    op.create_index("uploads_keep_until", "uploads", ["keep_until"])
    op.create_table(
        "used_keys",
        sa.Column("workflow_id", sa.Text(), nullable=False),
        sa.Column("reference", sa.Text(), nullable=False),
        sa.Column("fingerprint", sa.Text(), nullable=False),
        sa.Column("state", sa.Text()),
        sa.Column("used_at", sa.DateTime(timezone=True), nullable=False),
        sa.PrimaryKeyConstraint("workflow_id", name="used_keys_pkey"),
    )
    op.create_index("used_keys_used_at", "used_keys", ["used_at"])
