"""A job's compiled models and debugging files, which a planner packs as one download each."""

from __future__ import annotations

import shutil
from dataclasses import replace
from pathlib import Path, PureWindowsPath
from typing import Any

from aoe.api.work.unpacking import plain_name
from aoe.compiler.outputs import write_outputs
from aoe.options import TuningOption, has_several_models
from aoe.runtime.model import CompiledModel, summary_of

MODEL, DEBUG, KEEP_DTYPE = "model", "debug", "keep_dtype"


class Artifacts:
    """A folder with a subfolder for each kind of download, which holds its one file."""

    def __init__(self, folder: Path, options: TuningOption, name: str) -> None:
        self._folder, self._is_several = folder, has_several_models(options)
        # `output` only names the download. It is never a path on this machine.
        given = PureWindowsPath(options.output or "").name
        words = plain_name(given or Path(name).stem or MODEL).split()
        self._stem = " ".join(words)[:50].strip(". ") or MODEL

    def add(self, compiled: CompiledModel, options: TuningOption, name: str) -> dict[str, Any]:
        """Write a compiled model's files, and return what `aoe compile --json` would print."""
        output = self._folder / "several" if self._is_several else self._folder / MODEL / self._stem
        placed = options.model_copy(update={"output": str(output)})
        path = write_outputs(compiled, placed, name, debug_dir=self._folder / "kernels")
        if (precision := compiled.precision) and precision.keep_dtype:
            listing = Path(precision.keep_dtype)
            compiled.precision = replace(precision, keep_dtype=listing.name)
            if not self._is_several:
                (self._folder / KEEP_DTYPE).mkdir()
                listing.rename(self._folder / KEEP_DTYPE / listing.name)
        return summary_of(compiled, Path(path or "").name)

    def close(self) -> None:
        """Pack each download that has several files into a tar archive."""
        for loose, kind, stem in (
            ("several", MODEL, self._stem),
            ("kernels", DEBUG, "kernel_meta"),
        ):
            if (self._folder / loose).exists():
                shutil.make_archive(str(self._folder / kind / stem), "tar", self._folder / loose)
