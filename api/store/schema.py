"""The job database's tables. Times are seconds since 1970, and documents are JSON text."""

import sqlalchemy as sa

FORMAT_VERSION = 2
POSTGRES_SCHEMA = "aoe_service"

metadata = sa.MetaData()


def _serial() -> sa.Column[int]:
    return sa.Column("number", sa.BigInteger().with_variant(sa.Integer, "sqlite"), primary_key=True)


def _of_job(*, primary_key: bool = True) -> sa.Column[str]:
    parent = sa.ForeignKey("jobs.id", ondelete="CASCADE")
    return sa.Column("job", sa.Text, parent, primary_key=primary_key, index=not primary_key)


version = sa.Table("format", metadata, sa.Column("version", sa.Integer, nullable=False))

files = sa.Table(
    "files",
    metadata,
    sa.Column("id", sa.Text, primary_key=True),
    sa.Column("name", sa.Text, nullable=False),
    sa.Column("size", sa.BigInteger, nullable=False),
    sa.Column("members", sa.Text, nullable=False),
    sa.Column("location", sa.Text, nullable=False),
    sa.Column("is_upload", sa.Boolean, nullable=False),
    sa.Column("used_at", sa.Double, nullable=False),
    sa.Column("holder", sa.Text),  # The process with the only copy, while it stores that.
)

# Stored bytes that do not yet, or no longer, belong to a file.
orphans = sa.Table(
    "strays",
    metadata,
    sa.Column("location", sa.Text, primary_key=True),
    sa.Column("remove_at", sa.Double, nullable=False),
)

chunks = sa.Table(
    "chunks",
    metadata,
    sa.Column("location", sa.Text, primary_key=True),
    sa.Column("member", sa.Text, primary_key=True),
    sa.Column("number", sa.Integer, primary_key=True),
    sa.Column("data", sa.LargeBinary, nullable=False),
)

jobs = sa.Table(
    "jobs",
    metadata,
    _serial(),
    sa.Column("id", sa.Text, nullable=False, unique=True),
    sa.Column("kind", sa.Text, nullable=False),
    sa.Column("model", sa.Text),
    sa.Column("name", sa.Text, nullable=False),
    sa.Column("options", sa.Text, nullable=False),
    sa.Column("identity", sa.Text, nullable=False, index=True),
    sa.Column("state", sa.Text, nullable=False, index=True),
    sa.Column("turn", sa.Integer, key="epoch", nullable=False),
    sa.Column("is_parked", sa.Boolean, nullable=False, default=False),
    sa.Column("ready_at", sa.Double),  # When it began to wait for a planner.
    sa.Column("created_at", sa.Double, nullable=False),
    sa.Column("started_at", sa.Double),
    sa.Column("ended_at", sa.Double),
    sa.Column("done", sa.Integer, nullable=False, default=0),
    sa.Column("total", sa.Integer, nullable=False, default=0),
    sa.Column("stage_at", sa.Double),
    sa.Column("done_before_stage", sa.Integer, nullable=False, default=0),
    sa.Column("error", sa.Text),
    sa.Column("summary", sa.Text),
    sa.Column("downloads", sa.Text, nullable=False, default="{}"),  # By kind: a file's id and name.
    sa.Column("result", sa.Text),
    sa.Column("note", sa.Text),
    sa.Column("warnings", sa.Text, nullable=False, server_default="[]"),
    sa.Column("earlier_seconds", sa.Double, nullable=False, server_default="0"),  # Until a reload.
    sqlite_autoincrement=True,
)

# The files that each job needs, which may therefore not be deleted.
uses = sa.Table(
    "uses",
    metadata,
    _of_job(),
    sa.Column("file", sa.Text, sa.ForeignKey("files.id"), primary_key=True, index=True),
)

submissions = sa.Table(
    "submissions",
    metadata,
    sa.Column("idempotency_key", sa.Text, primary_key=True),
    sa.Column("request", sa.Text, nullable=False),
    _of_job(primary_key=False),
)

tasks = sa.Table(
    "tasks",
    metadata,
    _of_job(),
    sa.Column("key", sa.Text, primary_key=True),
    sa.Column("about", sa.Text, nullable=False),
    sa.Column("search", sa.Text),  # None for a search that the planner makes itself.
    sa.Column("rank", sa.Integer, nullable=False),
    sa.Column("deadline", sa.Double),  # None once it has begun, or if the job has no time budget.
    sa.Column("outcome", sa.Text),
    sa.Column("is_finished", sa.Boolean, nullable=False, default=False),
)

# The entries of a job's checkpoint, but for operators' outcomes, which are in `tasks`.
checkpoints = sa.Table(
    "notes",
    metadata,
    _of_job(),
    sa.Column("key", sa.Text, primary_key=True),
    sa.Column("value", sa.Text, nullable=False),
)

trials = sa.Table(
    "trials",
    metadata,
    _of_job(),
    sa.Column("search", sa.Text, primary_key=True),
    sa.Column("number", sa.Integer, primary_key=True),
    sa.Column("entry", sa.Text, nullable=False),
)

log = sa.Table(
    "log",
    metadata,
    _serial(),
    _of_job(primary_key=False),
    sa.Column("at", sa.Double, nullable=False),
    sa.Column("text", sa.Text, nullable=False),
)

workers = sa.Table(
    "workers",
    metadata,
    sa.Column("id", sa.Text, primary_key=True),
    sa.Column("processes", sa.Integer, nullable=False),
    sa.Column("beats", sa.BigInteger, nullable=False),
)
