"""The files to upload for `sample_input`."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from aoe.options import TuningOption
from aoe.options.sample_arrays import SampleArrays


@contextmanager
def sample_uploads(options: TuningOption) -> Iterator[list[dict[str, Path]]]:
    """Provide an upload for each path of `sample_input`, with its files by name."""
    if not isinstance(given := options.sample_input, SampleArrays):
        yield [_upload_of(Path(os.path.expanduser(path))) for path in given]
        return
    from aoe.runtime.tensor_files import write_outputs

    with TemporaryDirectory(prefix="aoe-samples-") as name:
        folder, in_order = Path(name), []
        for number, sample in enumerate(given.samples, 1):
            if isinstance(sample, Mapping):
                write_outputs(folder / f"sample_{number:04}.npz", sample)
                continue
            for position, array in enumerate(sample, 1):
                in_order.append(folder / f"input_{position}.npy")
                write_outputs(in_order[-1], {"": array})
        yield [_upload_of(path) for path in in_order or [folder]]


def _upload_of(path: Path) -> dict[str, Path]:
    from aoe.runtime.tensor_files import tensor_files_in

    files = tensor_files_in(path) if path.is_dir() else [path]
    # A file that is sent alone loses its name, and a .npz would be unpacked.
    return {file.name: file for file in files} | {".empty": Path(os.devnull)}
