"""What the benchmarks share: exported models, published figures, process timing and tables."""

import csv
import json
import os
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

BENCHMARKS = Path(__file__).resolve().parent
PROJECT = BENCHMARKS.parent
DATA = BENCHMARKS / "data"
PEERS = BENCHMARKS / "peers"
AOE = (sys.executable, "-m", "aoe")


@dataclass(frozen=True)
class Usage:
    """The resources that a finished process used, and what it printed."""

    cpu_s: float
    """User and system time, of the process and of its children."""
    peak_bytes: int
    stdout: str


def measure(command: Sequence[object], **environment: str) -> Usage:
    """Run a command with extra environment variables, and exit if it fails."""
    settings = os.environ | environment
    # An installed package has its bytecode, and so has the peer.
    settings.pop("PYTHONDONTWRITEBYTECODE", None)
    with tempfile.TemporaryFile("w+") as output:
        process = subprocess.Popen(list(map(str, command)), stdout=output, env=settings)
        _, status, usage = os.wait4(process.pid, 0)
        if status:
            sys.exit(f"{command} failed")
        output.seek(0)
        return Usage(usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024, output.read())


class Contender:
    """A runtime in its own process. It is stopped between requests, so no idle thread spins."""

    def __init__(self, command: Sequence[object]) -> None:
        self._words = list(map(str, command))
        settings = {k: v for k, v in os.environ.items() if k != "PYTHONDONTWRITEBYTECODE"}
        self._process = subprocess.Popen(
            self._words, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, env=settings
        )
        self.greeting = self._answer()
        """What it said once it was ready."""

    def ask(self, request: object) -> Any:
        """Send a line of JSON, and return the one that answers it."""
        self._process.send_signal(signal.SIGCONT)
        print(json.dumps(request), file=self._process.stdin, flush=True)
        return self._answer()

    def close(self) -> None:
        self._process.kill()
        self._process.communicate()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _answer(self) -> Any:
        if not (line := self._process.stdout.readline()):
            sys.exit(f"{self._words[:5]} failed")
        self._process.send_signal(signal.SIGSTOP)
        return json.loads(line)


def model_folder(collection: str) -> Path:
    """Return the folder of a collection of `export_models.py`, or exit if it is not exported."""
    folder = Path(os.environ.get("AOE_MODELS") or PROJECT / ".cache" / "models", collection)
    if not (folder / "exported").exists():
        sys.exit(
            f"The {collection} models are not in {folder}. Run `make models`, or set AOE_MODELS to "
            "the folder that it filled."
        )
    return folder.resolve()


def exported_model(name: str, collection: str = "seeded") -> Path:
    """Return the path of an exported model, or exit if there is none of that name."""
    paths = {path.stem: path for path in sorted(model_folder(collection).glob("*.onnx"))}
    if name not in paths:
        sys.exit(f"There is no {collection} model '{name}'. Choose from {', '.join(paths)}.")
    return paths[name]


def published_rows(table: str) -> list[dict[str, str]]:
    """Return the rows of one of the CSV files in `data/`."""
    with open(DATA / table, newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def input_shape(name: str, batch: int) -> str:
    """Return the value of `--input_shape` for a seeded model."""
    if name.startswith("bert"):
        inputs = ("input_ids", "attention_mask", "token_type_ids")
        return ";".join(f"{tensor}:{batch},128" for tensor in inputs)
    return f"image:{batch},3,224,224"


def print_table(headers: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print a Markdown table, each row as soon as it is ready."""
    print(f"| {' | '.join(headers)} |\n{'|---' * len(headers)}|", flush=True)
    for row in rows:
        print(f"| {' | '.join(map(str, row))} |", flush=True)
