"""The environment variables that `aoe` reads. Those that CANN has keep its names."""

import os
from pathlib import Path

from aoe.errors import InputError


def bank_folder() -> Path:
    """`TUNE_BANK_PATH`, or else the user's data folder."""
    if folder := os.environ.get("TUNE_BANK_PATH"):
        return Path(os.path.expanduser(folder))
    return _data_folder()


def work_folder() -> Path:
    """Where checkpoints go: under `ASCEND_WORK_PATH`, or else the user's state folder."""
    if folder := os.environ.get("ASCEND_WORK_PATH"):
        return Path(os.path.expanduser(folder), "aoe_checkpoints")
    state = os.environ.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state")
    return Path(state, "aoe", "checkpoints")


def service_folder() -> Path:
    """Where a service keeps its jobs: under `ASCEND_WORK_PATH`, or else the user's data folder."""
    if folder := os.environ.get("ASCEND_WORK_PATH"):
        return Path(os.path.expanduser(folder), "aoe_service")
    return _data_folder() / "service"


def service_setting(name: str) -> str | None:
    """`AOE_TOKEN` for "token", and so on."""
    return os.environ.get(f"AOE_{name.upper()}", "").strip() or None


def _data_folder() -> Path:
    return Path(os.environ.get("XDG_DATA_HOME") or os.path.expanduser("~/.local/share"), "aoe")


def repeat_tune() -> bool:
    value = os.environ.get("REPEAT_TUNE", "").strip()
    if value.lower() not in ("", "true", "false", "1", "0"):
        raise InputError(f"REPEAT_TUNE is '{value}'. Set it to True or False.")
    return value.lower() in ("true", "1")
