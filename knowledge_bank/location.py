"""Where a bank's file lies, and whether it has changed. Neither takes SQLAlchemy."""

import sqlite3
from contextlib import closing
from pathlib import Path

LOCATION = Path("aoe_tune_bank", "bank.sqlite")
"""The file has a subfolder of its own, since a CANN bank may share the root."""


def mark_of(path: Path) -> str | None:
    """Return what changes with any of a bank's records, or None if the file does not say."""
    try:
        uri = f"{path.absolute().as_uri()}?mode=ro"
        with closing(sqlite3.connect(uri, timeout=0, uri=True)) as connection:
            return str(connection.execute("SELECT mark FROM summary").fetchall())
    except sqlite3.Error:
        return None
