"""Flags and ways of printing that the commands share."""

from __future__ import annotations

import json
import os
import sys
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from aoe.cli.cann_flags import apply_cann_flags
from aoe.errors import AoeError
from aoe.support.files import printable

if TYPE_CHECKING:
    from pydantic.fields import FieldInfo
    from rich.console import Console

    from aoe.options import TuningOption

_SHAPES_SHOWN = 4

MODEL_HELP = "The model's file: ONNX, Caffe or TensorFlow."
DEBUG_DIR_HELP = (
    "The folder under which --op_debug_level writes. Default: ASCEND_WORK_PATH, "
    "or else the current folder."
)

_SHORT_FLAGS = {"output": "-o", "job_type": "-j", "framework": "-f", "weight": "-w"}
_UNLIMITED_WIDTH = 10_000


def add_model_flag(parser: ArgumentParser) -> None:
    parser.add_argument("--model", "-m", required=True, metavar="FILE", help=MODEL_HELP)


def add_json_flag(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--json", action="store_true", help="Print one JSON document in place of text."
    )


def add_option_flags(
    parser: ArgumentParser, names: Collection[str] | None = None, *, short: bool = True
) -> None:
    """Add a flag for each named field of `TuningOption`, by default those that a compile takes."""
    from aoe.options import SEARCH_OPTIONS, TuningOption
    from aoe.options.syntax import entries

    fields = TuningOption.model_fields
    for name in names or [name for name in fields if name not in SEARCH_OPTIONS]:
        field = fields[name]
        switch: dict[str, Any] = {"nargs": "?", "const": True, "metavar": "BOOL"}
        settings = switch if field.annotation is bool else {}
        if name == "sample_input":  # It may be repeated, as `aoe run --input` may.
            settings = {"action": "extend", "type": entries, "metavar": "PATH"}
        flags = [f"--{name}", *([_SHORT_FLAGS[name]] if short and name in _SHORT_FLAGS else [])]
        parser.add_argument(*flags, help=help_for(field), **settings)


def help_for(field: FieldInfo) -> str:
    """Return the help of a field's flag: its description, and its default if that is a value.

    What happens without a value is for the description to say.
    """
    text = str(field.description).removesuffix(".").replace("%", "%%")  # For argparse.
    default = None if field.default_factory else field.default
    if isinstance(default, bool):
        default = "on" if default else "off"
    elif isinstance(default, tuple):
        default = ",".join(map(str, default))
    sentence = f"{text[0].upper()}{text[1:]}.".replace("`", "")
    return sentence if default in (None, "", {}) else f"{sentence} Default: {default}."


def whole_number(text: str) -> int:
    """Parse a flag's value as a whole number, 0 or more."""
    if not text.strip().isdecimal() or len(text) > 18:
        raise ArgumentTypeError(f"'{text}' is not a whole number")
    return int(text)


def positive(text: str) -> int:
    """Parse a flag's value as a whole number, 1 or more."""
    if not (number := whole_number(text)):
        raise ArgumentTypeError("it must be at least 1")
    return number


def file_to_write(text: str) -> Path:
    """Parse a path to write to. One that cannot be a file is refused now, before the work."""
    path = Path(os.path.expanduser(text))
    if os.path.isdir(path):
        raise ArgumentTypeError(f"'{text}' is a folder. Name a file")
    if file := next(filter(os.path.isfile, path.parents), None):
        raise ArgumentTypeError(f"'{file}' is a file. Name a file in a folder")
    return path


def options_from(arguments: Namespace) -> TuningOption:
    """Return the options that the flags give."""
    from aoe.options import TuningOption, parse_options

    apply_cann_flags(arguments)
    given = {name: getattr(arguments, name, None) for name in TuningOption.model_fields}
    return parse_options({name: value for name, value in given.items() if value is not None})


def print_text(text: str = "") -> None:
    print(printable(text))


def print_error(text: str) -> None:
    print(printable(text), file=sys.stderr)


def report_error(error: AoeError, about: str | None = None) -> int:
    """Print an error and return its exit status. A bad option's code is E10001 by default."""
    code = error.code or ("E10001" if getattr(error, "field", None) else None)
    print_error(": ".join(filter(None, ["error", code, about, str(error)])))
    return error.exit_status


def print_json(document: Any) -> None:
    print(json.dumps(document, indent=2, allow_nan=False))


def console(*, stderr: bool = False) -> Console:
    """Return a console that takes text literally, and wraps it only on a terminal."""
    from rich.console import Console

    width = None if (sys.stderr if stderr else sys.stdout).isatty() else _UNLIMITED_WIDTH
    return Console(stderr=stderr, width=width, markup=False, emoji=False, highlight=False)


@contextmanager
def status_line(first: str, *, is_wanted: bool = True) -> Iterator[Callable[[str], None]]:
    """Yield a callback that shows what is being done, if there is a terminal to show it on."""
    if not (is_wanted and sys.stderr.isatty()):
        yield lambda text: None
        return
    with console(stderr=True).status(first) as status:
        yield lambda text: status.update(printable(text))


def print_table(headers: Sequence[str], rows: Iterable[Sequence[object]], *, left: int = 1) -> None:
    """Print a table. The first `left` columns hold text, and the rest right-aligned numbers."""
    from rich.table import Table

    table = Table(box=None, pad_edge=False)
    for position, header in enumerate(headers):
        table.add_column(header, justify="left" if position < left else "right", overflow="fold")
    for row in rows:
        table.add_row(*(printable(str(cell)).replace("\n", "\\n") for cell in row))
    console().print(table)


def shapes_text(shapes: Mapping[str, Sequence[int | str]]) -> str:
    """Return the first few shapes as `input_shape` writes them."""
    entries = [f"{name}:{','.join(map(str, shape))}" for name, shape in shapes.items()]
    return ";".join(entries[:_SHAPES_SHOWN]) + (";..." if entries[_SHAPES_SHOWN:] else "")
