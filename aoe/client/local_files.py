"""The files on this machine that make up a model."""

from __future__ import annotations

import mmap
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, BinaryIO

from aoe.errors import InputError

if TYPE_CHECKING:
    from aoe.importer import ModelSource


def open_file(path: Path) -> BinaryIO:
    try:
        return path.open("rb")
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check the path.") from None


@contextmanager
def files_of(model: ModelSource) -> Iterator[dict[str, Path]]:
    """The model's file and those of its external data, by their paths in the upload."""
    if isinstance(model, str | os.PathLike):
        yield _with_external_data(Path(model))
        return
    from aoe.importer import read_model

    file = read_model(model)
    with TemporaryDirectory(prefix="aoe-model-") as folder:
        path = Path(folder, "model")
        path.write_bytes(file.proto.SerializeToString())
        yield {file.name: path}


def _with_external_data(path: Path) -> dict[str, Path]:
    # Parsing a model takes longer than sending it, and few have external data.
    if path.is_file() and path.stat().st_size:
        with open_file(path) as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
            if data.find(b"\n\x08location") < 0:
                return {path.name: path}
    from aoe.importer import read_model
    from aoe.importer.nodes import stored_tensors
    from aoe.importer.tensors import external_file

    model = read_model(path)
    named = {external_file(tensor, model.folder) for tensor in stored_tensors(model.proto.graph)}
    present = sorted(each for each in named if each is not None and each.is_file())
    data_files = {os.path.relpath(each, model.folder): each for each in present}
    has_suffix = path.suffix.lower() == ".onnx" or not data_files
    return {path.name if has_suffix else f"{path.name}.onnx": path} | data_files
