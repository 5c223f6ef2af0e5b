"""Runs builds of one model, and ONNX Runtime, in interleaved rounds, inside a child process."""

from __future__ import annotations

import time
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np

from aoe.artifact.build import Build
from aoe.artifact.compiled_file import read_builds
from aoe.errors import AoeError
from aoe.frontend.host.session import SessionError, plain_session
from aoe.kernels.runner import Failure, Timing
from aoe.runtime.inputs import gear_and_inputs
from aoe.runtime.interpreter import accepted_inputs
from aoe.runtime.native import LoadedWeights, NativeExecutor

Ready = TypeVar("Ready")

_MOST_ROUNDS, _SECONDS = 21, 0.3
"""Rounds beyond the fewest that were asked for end at either limit."""
_TURN_SECONDS = 0.002
_WARM_UP_BELOW_SECONDS = 0.05
"""A longer run gains nothing from what the run before left in the caches."""
_IDLE_SECONDS, _LONGEST_WAIT_SECONDS = 0.002, 0.2


class Source(NamedTuple):
    """The source model's file, and the folder of its external weights."""

    path: Path
    folder: Path | None


@dataclass(frozen=True, slots=True)
class Entry:
    """One build's time in each round: whole, and for all the uses of each workload, by its key."""

    whole: Timing
    kernels: Mapping[str, Timing]


class Results(NamedTuple):
    """The times of each build and of ONNX Runtime, or why it has none."""

    entries: Sequence[Entry | Failure]
    onnxruntime: Timing | Failure


def time_in_rounds(
    path: Path, source: Source, attempts: Sequence[Mapping[str, Any]], fewest_rounds: int
) -> Results:
    """Time the builds in a file on the first of `attempts` that the first build runs.

    Raises `AoeError` if it runs none.
    """
    builds, loaded = read_builds(path, stays_mapped=True), LoadedWeights()
    first = _BuildRunner(builds[0], loaded)
    inputs = first.first_that_runs(attempts)
    ours = [first, *(_tried(partial(_ready, build, loaded, inputs)) for build in builds[1:])]
    peer = _tried(partial(_OnnxRuntimeRunner, source, builds[0], inputs, first.executor.threads))
    runners = [each for each in (*ours, peer) if isinstance(each, _Runner)]
    deadline = time.monotonic() + _SECONDS
    for done in range(_MOST_ROUNDS):
        if done >= fewest_rounds and time.monotonic() > deadline:
            break
        # The order alternates, so that none gains from its place in a round.
        for runner in runners if done % 2 else reversed(runners):
            _wait_for_idle_threads()
            runner.take_turn()
    return Results(
        [each.entry() if isinstance(each, _BuildRunner) else each for each in ours],
        peer if isinstance(peer, Failure) else Timing(tuple(peer.us)),
    )


class _Runner(ABC):
    """Something that runs the model, with its mean microseconds in each turn so far."""

    def __init__(self) -> None:
        self.us: list[float] = []

    @abstractmethod
    def _run(self) -> None: ...

    def take_turn(self) -> None:
        if not self.us or self.us[-1] < _WARM_UP_BELOW_SECONDS * 1e6:
            self._run()
        self._time_runs()

    def _time_runs(self) -> int:
        runs, seconds, started = 0, 0.0, time.perf_counter()
        while seconds < _TURN_SECONDS:
            self._run()
            runs, seconds = runs + 1, time.perf_counter() - started
        self.us.append(seconds / runs * 1e6)
        return runs


class _BuildRunner(_Runner):
    def __init__(self, build: Build, loaded: LoadedWeights) -> None:
        super().__init__()
        self.executor, self._plan = NativeExecutor(build, loaded=loaded), build.running_plan
        self._build = build
        self._has_dynamic_aipp = any(x.is_dynamic for x in build.interface.inlets.values())
        self._inputs: Mapping[str, Any] = {}
        self._kernel_us = np.zeros(len(self._plan.kernels))
        self._turns: list[Any] = []

    def first_that_runs(self, attempts: Sequence[Mapping[str, Any]]) -> Mapping[str, Any]:
        """Choose the inputs to time."""
        errors = []
        for inputs in attempts:
            self._inputs = inputs
            try:
                self._run()
            except AoeError as error:
                errors.append(error)
            else:
                return inputs
        raise errors[0]

    def entry(self) -> Entry:
        by_key = defaultdict[str, Any](float)
        for kernel, us in zip(self._plan.kernels, np.transpose(self._turns), strict=True):
            by_key[kernel.workload.key] += us
        kernels = {key: Timing(tuple(us.tolist())) for key, us in by_key.items()}
        return Entry(Timing(tuple(self.us)), kernels)

    def _run(self) -> None:
        """Do what `CompiledModel.run` does, whose checks count in a short model."""
        inputs = self._inputs
        if not self._has_dynamic_aipp:  # Its settings are among the inputs already.
            _, inputs = gear_and_inputs([self._build], inputs, None)
        accepted = accepted_inputs(self._plan, inputs)
        self.executor.run_accepted(accepted, kernel_us=self._kernel_us)

    def _time_runs(self) -> int:
        self._kernel_us.fill(0)
        runs = super()._time_runs()
        self._turns.append(self._kernel_us / runs)
        return runs


class _OnnxRuntimeRunner(_Runner):
    """The source model with ONNX Runtime's default settings. Making one raises `SessionError`."""

    def __init__(
        self, source: Source, build: Build, inputs: Mapping[str, Any], threads: int
    ) -> None:
        import onnxruntime

        super().__init__()
        onnxruntime.set_default_logger_severity(4)  # This process's terminal is the user's.
        self._session = plain_session(source.path.read_bytes(), source.folder, None, threads)
        self._feeds = build.interface.source_inputs(inputs)
        try:
            self._run()
        except Exception as error:  # noqa: BLE001 - its errors share no base class
            raise SessionError("run", error) from None

    def _run(self) -> None:
        self._session.run(None, self._feeds)


def _ready(build: Build, loaded: LoadedWeights, inputs: Mapping[str, Any]) -> _BuildRunner:
    runner = _BuildRunner(build, loaded)
    runner.first_that_runs([inputs])
    return runner


def _tried(prepare: Callable[[], Ready]) -> Ready | Failure:
    try:
        return prepare()
    except SessionError as error:
        return Failure(f"it cannot {error.action} the model ({error.cause})")
    except AoeError as error:
        return Failure(str(error))


def _wait_for_idle_threads() -> None:
    """Wait until the last runner's threads stop spinning, which would slow the next one."""
    deadline = time.monotonic() + _LONGEST_WAIT_SECONDS
    while time.monotonic() < deadline:
        used = time.process_time()
        time.sleep(_IDLE_SECONDS)
        if time.process_time() - used < _IDLE_SECONDS / 4:
            return
