"""Create the table of records."""

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None


def upgrade() -> None:
    op.create_table(
        "records",
        sa.Column("kind", sa.Text, primary_key=True),
        sa.Column("target", sa.Text, primary_key=True),
        sa.Column("structure", sa.Text, primary_key=True),
        sa.Column("key", sa.Text, primary_key=True),
        sa.Column("workload", sa.Text, nullable=False),
        sa.Column("schedule", sa.Text, nullable=False),
        sa.Column("stamp", sa.Text, nullable=False),
        sa.Column("cost_us", sa.Double, nullable=False),
        sa.Column("default_us", sa.Double, nullable=False),
        sa.Column("found_by", sa.Text, nullable=False),
        sa.Column("checked", sa.Boolean, nullable=False),
    )
