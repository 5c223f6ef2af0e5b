"""Add the index, with every record in its backlog, and the summary. No record changes."""

import secrets

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"

_IDENTITY = ("kind", "target", "structure", "key")
_NAME = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")
_SERIAL = sa.BigInteger().with_variant(sa.Integer(), "sqlite")


def upgrade() -> None:
    is_postgres = op.get_bind().dialect.name == "postgresql"
    if is_postgres:
        changes = (f'ALTER COLUMN {name} TYPE text COLLATE "C"' for name in _IDENTITY)
        op.execute(f"ALTER TABLE records {', '.join(changes)}")
    op.create_index("records_by_key", "records", ["key"])

    op.create_table(
        "summary",
        sa.Column("records", sa.BigInteger, nullable=False),
        sa.Column("mark", sa.Text, nullable=False),
    )
    op.execute(f"INSERT INTO summary SELECT count(*), '{secrets.token_hex(16)}' FROM records")

    op.create_table(
        "backlog",
        sa.Column("id", _SERIAL, primary_key=True),
        *(sa.Column(name, _NAME, nullable=False) for name in _IDENTITY),
        sa.Column("layers", sa.Text),
        sqlite_autoincrement=True,
    )
    identity = ", ".join(_IDENTITY)
    op.execute(f"INSERT INTO backlog ({identity}) SELECT {identity} FROM records")

    op.create_table(
        "entries",
        sa.Column("id", _SERIAL, primary_key=True),
        *(sa.Column(name, _NAME, nullable=False) for name in _IDENTITY),
        sa.Column("family", _NAME),
        sa.Column("log_volume", sa.Double, nullable=False),
        sa.Column("sizes", sa.Text, nullable=False),
        sa.Column("text", sa.Text, nullable=False),
        sa.Column("trigrams", _NAME, nullable=False),
        sa.Column("layers", sa.Text, nullable=False),
    )
    op.create_index(
        "entries_by_key", "entries", ["key", "kind", "target", "structure"], unique=True
    )
    op.create_index("entries_by_family", "entries", ["family", "target", "structure", "log_volume"])
    if is_postgres:
        op.execute(
            "CREATE INDEX entries_by_trigram ON entries"
            " USING gin (string_to_array(trigrams, ' ')) WITH (gin_pending_list_limit = 1024)"
        )
    else:
        op.execute(
            "CREATE VIRTUAL TABLE entries_by_trigram USING fts5(trigrams, content=entries,"
            " content_rowid=id, tokenize=ascii, detail=none, columnsize=0)"
        )
