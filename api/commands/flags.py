"""What `aoe serve` and `aoe worker` share: their settings, their platform and their log."""

from __future__ import annotations

import logging
import sys
from argparse import ArgumentParser, Namespace
from typing import TypeVar

from aoe.api.settings import WorkerSettings
from aoe.cli.common import help_for
from aoe.errors import ServiceError
from aoe.support import environment
from aoe.support.validation import validated

Settings = TypeVar("Settings", bound=WorkerSettings)


def require_linux(command: str) -> None:
    """Refuse another system: the service needs Linux's file locks and caps on memory."""
    if sys.platform != "linux":
        raise ServiceError(
            f"`aoe {command}` needs Linux. Run it there, and use it from here with `aoe submit`."
        )


def add_setting_flags(parser: ArgumentParser, settings: type[WorkerSettings]) -> None:
    """Add a flag for each field of the settings."""
    parser.epilog = "Each flag may also be a variable, such as AOE_DATABASE for --database."
    for name, field in settings.model_fields.items():
        parser.add_argument(f"--{name}", help=help_for(field))


def settings_from(arguments: Namespace, settings: type[Settings]) -> Settings:
    """Return the settings that the flags give, or else the environment variables."""
    given = {}
    for name in settings.model_fields:
        flag = getattr(arguments, name)
        if (value := environment.service_setting(name) if flag is None else flag) is not None:
            given[name] = value
    return validated(settings, given, noun="setting")


def log_to_standard_error() -> None:
    """Log to standard error with times and tracebacks, which a command's warnings lack."""
    logging.getLogger("aoe").handlers.clear()
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
