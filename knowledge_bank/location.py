"""Where a bank's file lies. Finding it takes no database library."""

from pathlib import Path

LOCATION = Path("aoe_tune_bank", "bank.sqlite")
"""The file has a subfolder of its own, since a CANN bank may share the root."""
