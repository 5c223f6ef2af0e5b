"""Models, whole-process measurements and tables for the benchmarks."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

SHARED = Path(__file__).resolve().parents[2] / "shared"


@dataclass(frozen=True)
class Usage:
    cpu_s: float
    """User and system time, of the process and of its children."""
    peak_bytes: int
    stdout: str


def measure(command: Sequence[object], **environment: str) -> Usage:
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


def filled_model(name: str, folder: Path) -> Path:
    script = SHARED / "models" / "fill.py"
    if not script.exists():
        sys.exit(f"The benchmarks need the models in {SHARED}.")
    subprocess.run([sys.executable, script, folder, name], check=True, stdout=subprocess.DEVNULL)
    return folder / f"{name}.onnx"


def input_shape(name: str, batch: int) -> str:
    if name.startswith("bert"):
        inputs = ("input_ids", "attention_mask", "token_type_ids")
        return ";".join(f"{tensor}:{batch},128" for tensor in inputs)
    return f"image:{batch},3,224,224"


def print_table(headers: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Markdown, a row at a time."""
    print(f"| {' | '.join(headers)} |\n{'|---' * len(headers)}|", flush=True)
    for row in rows:
        print(f"| {' | '.join(map(str, row))} |", flush=True)
