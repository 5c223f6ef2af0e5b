"""The command line. Each command is a module with `add_arguments(parser)` and `run(arguments)`.

Only the chosen command's module is imported. Flags are declared with underscores.
"""

from __future__ import annotations

import argparse
import atexit
import gc
import io
import logging
import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib import import_module
from typing import Any, NoReturn

from aoe.cli.cann_flags import in_strict_syntax
from aoe.cli.common import print_error, report_error
from aoe.errors import AoeError, InputError, option_error
from aoe.kernels.errors import KernelError, ToolError
from aoe.support.collector import lasting_imports

COMMANDS = {
    "demo": "Tune, compile and verify a built-in ResNet-50.",
    "inspect": "Show a model's inputs, host operators and weights, and how to tune it.",
    "optimize": "Simplify an ONNX model, and write it as ONNX again.",
    "quantize": "Make an int8 model, keeping in float16 the layers that accuracy needs.",
    "tune": "Find the best cuts, formats and tilings, and put them in the tune bank.",
    "compile": "Apply the tune bank to a model, and write a .aoem file.",
    "run": "Run a compiled model, on the simulated chip or on this processor.",
    "verify": "Compare a compiled model with its source, layer by layer.",
    "profile": "Show a model's time by layer and by type; write a trace or a report.",
    "perf": "Show a model's latency and throughput under load, and what limits them.",
    "sweep": "Tune a model on several chips, with changed figures, at several batches.",
    "op": "Test a custom operator on the simulated chip, against numpy.",
    "llm-perf": "Time a language model's prefill and decode, and size its memory.",
    "bank": "List, exchange, check and prune the records in the tune bank.",
    "replay": "Stand in for a device in `tune --runner`, with a table of its trials.",
    "targets": "List the preset chips, print one as a file to edit, or import CANN's.",
    "serve": "Run the tuning service, with its dashboard and workers of its own.",
    "worker": "Run a service's jobs on this machine too.",
    "submit": "Send a model to a service, and wait for it to be tuned.",
    "jobs": "List, watch, cancel, resume and download a service's jobs.",
}
_CANN_COMMANDS = ("tune", "compile", "submit")
_SERVICE_COMMANDS = ("serve", "worker")
"""These commands' modules are found through entry points, as `aoe` never imports the service."""
INTERRUPTED = 130


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command, and return its exit status."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    atexit.register(gc.freeze)  # Python would search every object for cycles as it exits.
    try:
        with _printing_warnings(), _flushing_output():
            return _dispatch(_with_underscores(sys.argv[1:] if argv is None else argv))
    except SystemExit as stop:  # This is how argparse ends after --help.
        return int(stop.code or 0)
    except AoeError as error:
        return report_error(error)
    except KeyboardInterrupt as interrupt:
        print_error(". ".join(["interrupted", *interrupt.args]))
        return INTERRUPTED
    except BrokenPipeError:
        pass  # The reader has seen enough, as with `| head`.
    except (KernelError, ToolError, OSError) as error:
        print_error(f"error: {error}")
    except MemoryError:
        print_error("error: Out of memory. Use a smaller batch, or a machine with more memory.")
    return 1


def _dispatch(words: list[str]) -> int:
    if not words or words[0] in ("-h", "--help", "--version"):
        return _print_overview(words)
    # CANN's `aoe` has no commands: flags alone mean tuning.
    name, *rest = ["tune", *words] if words[0].startswith("-") else words
    if name not in COMMANDS:
        raise InputError(f"There is no command '{name}'. Use one of: {', '.join(COMMANDS)}.")
    if name in ("tune", "llm-perf"):
        # A search multiplies small tiles, where idle BLAS threads only burn CPU time.
        os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
        gc.set_threshold(5000)  # Python 3.11's 700 is for programs that make far fewer objects.
    with lasting_imports():
        command = (
            _service_command(name)
            if name in _SERVICE_COMMANDS
            else import_module(f"aoe.cli.{name.replace('-', '_')}")
        )
    parser = _Parser(prog=f"aoe {name}", description=COMMANDS[name])
    command.add_arguments(parser)
    strict = in_strict_syntax(rest, parser) if name in _CANN_COMMANDS else rest
    status: int = command.run(parser.parse_args(strict, argparse.Namespace(words=rest)))
    return status


def _service_command(name: str) -> Any:
    from importlib.metadata import entry_points

    for entry in entry_points(group="aoe.commands", name=name):
        return entry.load()
    raise AoeError(f"The command '{name}' is not installed. Install aoe again with pip.")


def _print_overview(words: list[str]) -> int:
    commands = "\n".join(f"  {name:9}{summary}" for name, summary in COMMANDS.items())
    parser = _Parser(
        prog="aoe",
        usage="aoe COMMAND [flags]",
        description=f"Tunes neural networks for a simulated Ascend NPU, and for this processor."
        f"\n\ncommands:\n{commands}",
        epilog="`aoe COMMAND --help` lists a command's flags. Flags with no command mean tune.",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action="store_true", help="Show the version and exit.")
    if parser.parse_args(words).version:
        from importlib.metadata import version

        print("aoe", version("aoe"))
    else:
        parser.print_help()
    return 0


class _Parser(argparse.ArgumentParser):
    def __init__(self, **settings: Any) -> None:
        # An abbreviation that works today would break when a similar flag is added.
        super().__init__(**settings, allow_abbrev=False)

    def error(self, message: str) -> NoReturn:
        code = "E10053" if self.prog.split()[-1] in _CANN_COMMANDS else None
        raise option_error(None, f"{message}. See `{self.prog} --help`.", code)


def _with_underscores(words: Sequence[str]) -> list[str]:
    """Spell flags with underscores: `--soc-version=a-b` becomes `--soc_version=a-b`."""
    spelled = list(words)
    for position, word in enumerate(words):
        if word == "--":
            break
        if word.startswith("--"):
            name, equals, value = word[2:].partition("=")
            spelled[position] = f"--{name.replace('-', '_')}{equals}{value}"
    return spelled


class _WarningPrinter(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        print_error(f"{record.levelname.lower()}: {record.getMessage()}")


@contextmanager
def _printing_warnings() -> Iterator[None]:
    logger, printer = logging.getLogger("aoe"), _WarningPrinter(logging.WARNING)
    logger.addHandler(printer)
    try:
        yield
    finally:
        logger.removeHandler(printer)


@contextmanager
def _flushing_output() -> Iterator[None]:
    """Flush standard output, so that a full or closed one fails here and not as Python exits."""
    try:
        yield
    finally:
        try:
            print(end="", flush=True)
        except OSError as error:
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            if isinstance(error, BrokenPipeError):
                raise
            raise AoeError(
                f"Cannot write the output: {error.strerror}. Send it somewhere else."
            ) from None
