"""Files from other projects: from their wheels, from Hugging Face, and as optimum exports them."""

import subprocess
import sys
import tempfile
import zipfile
from functools import cache
from pathlib import Path

_SCRATCH = tempfile.TemporaryDirectory()
"""Removed when the process ends."""


def scratch_path(name: str) -> Path:
    """Return a path that lasts as long as the process."""
    return Path(_SCRATCH.name, name)


def wheel_file(requirement: str, member: str) -> bytes:
    """Return one file of a package's wheel, which is downloaded but not installed."""
    with zipfile.ZipFile(_wheel(requirement)) as wheel:
        return wheel.read(member)


@cache
def _wheel(requirement: str) -> Path:
    folder = scratch_path(requirement)
    flags = ["--quiet", "--no-deps", "--only-binary=:all:", "--dest", folder]
    subprocess.run([sys.executable, "-m", "pip", "download", *flags, requirement], check=True)
    return next(folder.glob("*.whl"))


@cache
def optimum_export(checkpoint: str, task: str) -> Path:
    """Return the folder that optimum writes for a model, with its default options."""
    from optimum.exporters.onnx import main_export  # It takes seconds to import.

    folder = scratch_path(checkpoint)
    main_export(checkpoint, folder, task=task, do_validation=False)
    return folder
