"""Times the steps of a model that holds machine code, in real runs on this machine."""

from __future__ import annotations

import logging
import os
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from aoe.artifact.build import Build
from aoe.artifact.latency import PlanTime
from aoe.errors import InputError
from aoe.kernels.cores import cores_to_bind, usable_cores
from aoe.kernels.errors import ChipError
from aoe.kernels.quiet import measuring
from aoe.runtime.native import NativeExecutor, require_compatible


def on_this_machine(build: Build, threads: int | None = None) -> Build:
    """Return the build with this processor as its target, so that its peaks are the ones shown."""
    require_compatible(build)
    target = build.target.on_this_machine()
    try:
        target = target.with_cores(threads) if threads else target
    except ChipError as error:
        raise InputError(f"That is {threads} threads, but {error}. Use fewer.") from None
    if target.hardware.cores > build.target.hardware.cores:
        logging.getLogger("aoe").warning(
            "The model's work is split for %d thread(s). To gain from more, give its source.",
            build.target.hardware.cores,
        )
    return replace(build, target=target)


def time_steps(build: Build, inputs: Mapping[str, Any], loops: int, bind_mode: int = 0) -> PlanTime:
    """Return each step's mean time over `loops` runs, with threads pinned as `bind_mode` asks."""
    threads = build.target.hardware.cores
    cores, before = cores_to_bind(bind_mode, threads), usable_cores()
    executor = NativeExecutor(build, threads, cores)
    try:
        os.sched_setaffinity(0, cores[:1] if cores else before)
        with measuring():
            return executor.timed(inputs, loops)
    finally:
        os.sched_setaffinity(0, before)
