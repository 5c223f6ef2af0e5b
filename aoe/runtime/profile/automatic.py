"""Writes the profile that a run leaves behind under `PROFILING_MODE`."""

from __future__ import annotations

import json
import os
from collections.abc import Mapping
from datetime import datetime
from pathlib import Path
from typing import Any

from aoe.artifact.build import Build
from aoe.runtime.open_sizes import describing
from aoe.runtime.profile.layers import profile_of, retimed
from aoe.runtime.profile.tables import profile_csv, profile_json
from aoe.runtime.profile.trace import write_trace
from aoe.support import environment
from aoe.support.files import replacing, write_file


def write_profile_folder(build: Build, inputs: Mapping[str, Any]) -> Path:
    """Write the build's profile and trace into a new folder, and return that folder."""
    time = None
    if build.target.packager.linker:
        from aoe.runtime.profile.stopwatch import on_this_machine, time_steps

        build = on_this_machine(describing(build, inputs))
        time = time_steps(build, inputs, loops=1)
    name = f"PROF_{datetime.now().astimezone():%Y%m%d%H%M%S%f}_{os.getpid()}"
    folder, build = environment.results_folder() / name, retimed(build)
    document = profile_json(profile_of(build, time), loops=1, gear=build.interface.gear)
    write_file(folder / "profile.json", json.dumps(document, indent=2).encode())
    write_file(folder / "profile.csv", profile_csv(document))
    with replacing(folder / "trace.json") as file:
        write_trace(build, file, time)
    return folder
