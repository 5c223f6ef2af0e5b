"""The tables, and their revisions."""

from pathlib import Path

import sqlalchemy as sa

REVISION = "0002"
"""Alembic's head. Revisions are numbered, so a larger one is newer."""
UNINDEXED_REVISION = "0001"
"""It has today's `records` and no other table, so it is read as it is."""
MIGRATIONS = Path(__file__).with_name("migrations")
IDENTITY = ("kind", "target", "structure", "key")

# Both databases then sort names as Python does.
_NAME = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")
_SERIAL = sa.BigInteger().with_variant(sa.Integer(), "sqlite")

metadata = sa.MetaData()

records = sa.Table(
    "records",
    metadata,
    *(sa.Column(name, _NAME, primary_key=True) for name in IDENTITY),
    sa.Column("workload", sa.Text, nullable=False),
    sa.Column("schedule", sa.Text, nullable=False),
    sa.Column("stamp", sa.Text, nullable=False),
    sa.Column("cost_us", sa.Double, nullable=False),
    sa.Column("default_us", sa.Double, nullable=False),
    sa.Column("found_by", sa.Text, nullable=False),
    sa.Column("checked", sa.Boolean, nullable=False),
    sa.Index("records_by_key", "key"),
)

# One row: how many records there are, and a random mark that each change to them renews.
summary = sa.Table(
    "summary",
    metadata,
    sa.Column("records", sa.BigInteger, nullable=False),
    sa.Column("mark", sa.Text, nullable=False),
)

# What the index has yet to learn: a record was stored or removed, or has served more layers.
backlog = sa.Table(
    "backlog",
    metadata,
    sa.Column("id", _SERIAL, primary_key=True),
    *(sa.Column(name, _NAME, nullable=False) for name in IDENTITY),
    sa.Column("layers", sa.Text),
    sqlite_autoincrement=True,
)

# The index, which has an entry for each record.
entries = sa.Table(
    "entries",
    metadata,
    sa.Column("id", _SERIAL, primary_key=True),
    *(sa.Column(name, _NAME, nullable=False) for name in IDENTITY),
    sa.Column("family", _NAME),
    sa.Column("log_volume", sa.Double, nullable=False),
    sa.Column("sizes", sa.Text, nullable=False),
    sa.Column("text", sa.Text, nullable=False),
    sa.Column("trigrams", _NAME, nullable=False),
    sa.Column("layers", sa.Text, nullable=False),
    sa.Index("entries_by_key", "key", "kind", "target", "structure", unique=True),
    sa.Index("entries_by_family", "family", "target", "structure", "log_volume"),
)

_TRIGRAM_INDEXES = {
    "sqlite": "CREATE VIRTUAL TABLE entries_by_trigram USING fts5(trigrams, content=entries,"
    " content_rowid=id, tokenize=ascii, detail=none, columnsize=0)",
    "postgresql": "CREATE INDEX entries_by_trigram ON entries"
    " USING gin (string_to_array(trigrams, ' ')) WITH (gin_pending_list_limit = 1024)",
}

# Every transaction asks, and SQLAlchemy's reflection takes longer than most of them.
_ANY_TABLE = {
    "sqlite": "SELECT 1 FROM sqlite_master LIMIT 1",
    "postgresql": "SELECT 1 FROM pg_tables WHERE schemaname = current_schema() LIMIT 1",
}

# Alembic's own table, declared here because importing Alembic takes longer than a small tune.
_version = sa.Table(
    "alembic_version",
    metadata,
    sa.Column("version_num", sa.String(32)),
    sa.PrimaryKeyConstraint("version_num", name="alembic_version_pkc"),
)


def revision_of(connection: sa.Connection) -> str | None:
    """Return the database's revision, or None if it is empty."""
    if connection.exec_driver_sql(_ANY_TABLE[connection.dialect.name]).first() is None:
        return None
    return _stored_revision(connection)


def _stored_revision(connection: sa.Connection) -> str:
    return str(connection.exec_driver_sql("SELECT version_num FROM alembic_version").scalar_one())


def is_indexed(connection: sa.Connection) -> bool:
    return _stored_revision(connection) != UNINDEXED_REVISION


def create(connection: sa.Connection) -> None:
    """Create the tables at the newest revision."""
    metadata.create_all(connection, checkfirst=False)
    connection.exec_driver_sql(_TRIGRAM_INDEXES[connection.dialect.name])
    connection.execute(sa.insert(summary), {"records": 0, "mark": ""})
    write_revision(connection)


def write_revision(connection: sa.Connection) -> None:
    connection.execute(sa.delete(_version))
    connection.execute(sa.insert(_version), {"version_num": REVISION})


def upgrade(connection: sa.Connection) -> None:
    """Migrate the tables to the newest revision."""
    from alembic import command
    from alembic.config import Config

    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", str(MIGRATIONS).replace("%", "%%"))
    command.upgrade(config, "head")
