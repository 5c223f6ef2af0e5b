"""The environment variables that `aoe` reads. They keep the names that CANN gives them."""

import os
from pathlib import Path

from aoe.errors import InputError


def bank_folder() -> Path:
    """`TUNE_BANK_PATH`, or else the user's data folder."""
    if folder := os.environ.get("TUNE_BANK_PATH"):
        return Path(os.path.expanduser(folder))
    return Path(os.environ.get("XDG_DATA_HOME") or os.path.expanduser("~/.local/share"), "aoe")


def work_folder() -> Path:
    """Where checkpoints go: under `ASCEND_WORK_PATH`, or else the user's state folder."""
    if folder := os.environ.get("ASCEND_WORK_PATH"):
        return Path(os.path.expanduser(folder), "aoe_checkpoints")
    state = os.environ.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state")
    return Path(state, "aoe", "checkpoints")


def repeat_tune() -> bool:
    value = os.environ.get("REPEAT_TUNE", "").strip()
    if value.lower() not in ("", "true", "false", "1", "0"):
        raise InputError(f"REPEAT_TUNE is '{value}'. Set it to True or False.")
    return value.lower() in ("true", "1")
