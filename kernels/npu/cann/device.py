"""A real device, behind a user's command. `docs/ascend.md` has the protocol."""

from __future__ import annotations

import json
import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass
from tempfile import TemporaryFile
from typing import IO, Annotated, Any, Literal, NamedTuple

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from aoe.kernels.npu.cann.bank_file import OPERATOR, line_of, location, tiling_from
from aoe.kernels.npu.cann.key import Key
from aoe.kernels.npu.cann.knowledge import Knowledge, MatmulShape
from aoe.kernels.npu.chip import Chip
from aoe.kernels.runner import Failure, Timer, Timing

PROTOCOL = 1
WRONG_NUMBERS = Failure("the device computed wrong numbers")

_TOO_FAST = Failure(
    "the runner's time is far below what the chip's peak rate allows; it must wait for the device "
    "to finish, and answer in microseconds"
)
_POLL_SECONDS = 1.0
_MOST_OUTPUT_BYTES = 1 << 28
_TAIL_BYTES = 1 << 22
_LONGEST_QUOTE = 200
_WATCHDOG = "import os, signal, sys; sys.stdin.read(); os.killpg(int(sys.argv[1]), signal.SIGKILL)"
"""It kills a process group when its standard input ends, as that does when its parent dies."""


class Reply(NamedTuple):
    outcome: Timing | Failure
    only: tuple[Knowledge, ...] | None = None
    """The tilings that the command can time, if it cannot time every one."""


class _Answer(BaseModel):
    model_config = ConfigDict(strict=True)

    protocol: Literal[1]
    error: str | None = None
    correct: bool | None = None
    us: list[Annotated[float, Field(ge=1e-3, le=1e12, allow_inf_nan=False)]] = []
    only: list[Any] | None = None


@dataclass(frozen=True, slots=True)
class DeviceRunner(Timer[MatmulShape, Knowledge | None]):
    """Times and checks MatMulV3 with each tiling. None stands for CANN's own choice.

    Each tiling gets a process of its own, since CANN reads its bank only once in a process.
    """

    command: Sequence[str]
    chip: Chip
    seconds: float
    on_wait: Callable[[], None] = lambda: None
    """It is called now and then while the command runs."""

    def measure(
        self, shape: MatmulShape, tilings: Sequence[Knowledge | None], /
    ) -> list[Timing | Failure]:
        return [self.ask(shape, tiling).outcome for tiling in tilings]

    def ask(self, shape: MatmulShape, tiling: Knowledge | None) -> Reply:
        """Run the command once. Whatever goes wrong is a `Failure`."""
        request = {
            "protocol": PROTOCOL,
            "op": OPERATOR,
            "soc_version": self.chip.name,
            "shape": asdict(shape),
            "knowledge": tiling and asdict(tiling),
            "bank_file": str(location(self.chip)),
            "bank_line": tiling and line_of(Key.of(shape), tiling),
        }
        with TemporaryFile() as given, TemporaryFile() as output, TemporaryFile() as errors:
            given.write(f"{json.dumps(request)}\n".encode())
            given.seek(0)
            if problem := self._run(given, output, errors):
                last_words = "".join(f": {_quoted(line)}" for line in _last_lines(errors)[-1:])
                return Reply(Failure(f"the runner {problem}{last_words}"))
            reply = _reply_in(_last_lines(output))
        if isinstance(reply.outcome, Timing) and reply.outcome.us < self._least_us(shape):
            return Reply(_TOO_FAST)
        return reply

    def _least_us(self, shape: MatmulShape) -> float:
        """Return a time that no device can beat: half of that at the peak, as clocks differ."""
        flops = 2 * shape.m * shape.n * shape.k
        return flops / (self.chip.peak_tflops * 1e6) / 2

    def _run(self, given: IO[bytes], output: IO[bytes], errors: IO[bytes]) -> str | None:
        """Run the command, and return what went wrong, if anything."""
        try:
            process = subprocess.Popen(
                self.command, stdin=given, stdout=output, stderr=errors, start_new_session=True
            )
        except OSError as error:
            return f"cannot be started ({error.strerror})"
        deadline = time.monotonic() + self.seconds
        with _ending(process):
            while (left := deadline - time.monotonic()) > 0:
                self.on_wait()
                with suppress(subprocess.TimeoutExpired):
                    status = process.wait(min(left, _POLL_SECONDS))
                    if status < 0:
                        return f"was killed by signal {-status}"
                    return f"exited with status {status}" if status else None
                if _size(output) + _size(errors) > _MOST_OUTPUT_BYTES:
                    return f"printed over {_MOST_OUTPUT_BYTES >> 20} MiB"
            return f"gave no answer in {self.seconds:g} seconds"


@contextmanager
def _ending(process: subprocess.Popen[bytes]) -> Iterator[None]:
    """End the command after the block, or as soon as we are killed, as a cancelled job is."""
    try:
        with subprocess.Popen(
            [sys.executable, "-I", "-S", "-c", _WATCHDOG, str(process.pid)],
            stdin=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        ) as watchdog:
            try:
                yield
            finally:
                watchdog.kill()
    finally:
        _end(process)


def _end(process: subprocess.Popen[bytes]) -> None:
    """End the command and whatever it started, which could otherwise keep the device."""
    if sys.platform != "win32":
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid, signal.SIGKILL)
    process.kill()
    with suppress(subprocess.TimeoutExpired):  # A process that is stuck in a driver cannot die.
        process.wait(_POLL_SECONDS)


def _size(file: IO[bytes]) -> int:
    return os.fstat(file.fileno()).st_size


def _last_lines(file: IO[bytes]) -> list[str]:
    file.seek(max(_size(file) - _TAIL_BYTES, 0))
    lines = file.read(_TAIL_BYTES).decode("utf-8-sig", "replace").split("\n")
    return [line.strip() for line in lines if line.strip()]


def _quoted(text: str) -> str:
    return text[:_LONGEST_QUOTE]


def _reply_in(lines: list[str]) -> Reply:
    """Read the last line that opens a JSON object. CANN may print its log around it."""
    line = next((line for line in reversed(lines) if line.startswith("{")), None)
    if line is None:
        return Reply(Failure("the runner printed no line of JSON"))
    try:
        answer = _Answer.model_validate_json(line)
        only = None if answer.only is None else tuple(map(tiling_from, answer.only))
    except ValidationError as error:
        problem = error.errors()[0]
        field = problem["loc"][0] if problem["loc"] else "line"
        return Reply(Failure(f"the runner's answer has a bad {field} ({problem['msg'].lower()})"))
    except ValueError as error:
        return Reply(Failure(f"the runner offers a bad tiling: {error}"))
    if answer.error is not None:
        return Reply(Failure(f"the runner says: {_quoted(answer.error)}"))
    if answer.correct is False:
        return Reply(WRONG_NUMBERS)
    if not (answer.correct and answer.us):
        return Reply(Failure("the runner's answer lacks correct or us"))
    return Reply(Timing(tuple(answer.us)), only)
