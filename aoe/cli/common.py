"""Flags and ways of printing that the commands share."""

from __future__ import annotations

import json
import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from aoe.errors import InputError

if TYPE_CHECKING:
    from rich.console import Console

    from aoe.options import TuningOption

COMPILED_SUFFIX = ".aoem"

_ESCAPES = {code: f"\\x{code:02x}" for code in (*range(32), *range(127, 160)) if code != ord("\n")}
_UNLIMITED_WIDTH = 10_000


def add_model_flag(parser: ArgumentParser) -> None:
    parser.add_argument("--model", "-m", required=True, metavar="FILE", help="the ONNX model")


def add_json_flag(parser: ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print one JSON document")


def add_option_flags(parser: ArgumentParser, names: Collection[str] | None = None) -> None:
    """A flag for each named field of `TuningOption`; by default, for those that a compile takes."""
    from aoe.options import SEARCH_OPTIONS, TuningOption

    fields = TuningOption.model_fields
    for name in names or [name for name in fields if name not in SEARCH_OPTIONS]:
        field = fields[name]
        default = f" (default: {field.default})" if field.default else ""
        switch: dict[str, Any] = {"nargs": "?", "const": True, "metavar": "BOOL"}
        settings = switch if field.annotation is bool else {}
        parser.add_argument(f"--{name}", help=f"{field.description}{default}", **settings)


def options_from(arguments: Namespace) -> TuningOption:
    from aoe.options import TuningOption, parse_options

    given = {name: getattr(arguments, name, None) for name in TuningOption.model_fields}
    return parse_options({name: value for name, value in given.items() if value is not None})


def compiled_path(given: str) -> str:
    if not Path(given).name or given.endswith("/"):
        raise InputError(
            f"--output '{given}' names no file. Add one, such as model{COMPILED_SUFFIX}."
        )
    return given if given.lower().endswith(COMPILED_SUFFIX) else given + COMPILED_SUFFIX


def printable(text: str) -> str:
    """Names come from users' files, and must not steer the terminal."""
    return text.translate(_ESCAPES)


def print_text(text: str = "") -> None:
    print(printable(text))


def print_error(text: str) -> None:
    print(printable(text), file=sys.stderr)


def print_json(document: Any) -> None:
    print(json.dumps(document, indent=2, allow_nan=False))


def console(*, stderr: bool = False) -> Console:
    """Takes text literally, and wraps it only on a terminal."""
    from rich.console import Console

    width = None if (sys.stderr if stderr else sys.stdout).isatty() else _UNLIMITED_WIDTH
    return Console(stderr=stderr, width=width, markup=False, emoji=False, highlight=False)


def print_table(headers: Sequence[str], rows: Iterable[Sequence[object]], *, left: int = 1) -> None:
    """The first `left` columns hold text; the others hold numbers, and are aligned right."""
    from rich.table import Table

    table = Table(box=None, pad_edge=False)
    for position, header in enumerate(headers):
        table.add_column(header, justify="left" if position < left else "right", overflow="fold")
    for row in rows:
        table.add_row(*(printable(str(cell)) for cell in row))
    console().print(table)
