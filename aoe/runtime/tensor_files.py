"""Reads inputs and writes outputs as `.npz`, `.npy` and raw `.bin` files, or folders of them."""

from __future__ import annotations

import logging
import re
import zipfile
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from math import prod
from pathlib import Path
from tokenize import TokenError
from typing import Any

import numpy as np

from aoe.errors import InputError
from aoe.frontend.importer.inputs import input_name
from aoe.kernels.ir.formats import BFLOAT16, Array
from aoe.kernels.ir.graph import ALL_DTYPES
from aoe.runtime.model import CompiledModel, TensorInfo
from aoe.support.files import make_folder, replacing

_ONE_ARRAY = (".npy", ".bin")
_SUFFIXES = (".npz", *_ONE_ARRAY)

logger = logging.getLogger("aoe")


def read_inputs(paths: Sequence[Path], model: CompiledModel) -> dict[str, Array]:
    """Read one `.npz`, a file for each input in order, or a folder of files named after them.

    An array for an input that `fixed_input` made a constant is read too, for the run to check.
    """
    inputs, fixed, also = model.inputs, model.build.recipe.fixed_inputs, {}
    if len(paths) == 1 and paths[0].is_dir():
        named = zip(fixed, (paths[0] / f"{stem}.npy" for stem in _stems(fixed)), strict=True)
        also = {n: read_array(path, TensorInfo((), "")) for n, path in named if path.is_file()}
        paths = files_named_after(inputs, paths[0])
    elif len(paths) == 1 and paths[0].suffix.lower() == ".npz":
        return _read_archive(paths[0], inputs, fixed)
    files = one_file_each(inputs, paths)
    inputs = _types_in_files(files, model)
    return {name: read_array(path, inputs[name]) for name, path in files.items()} | also


def one_file_each(inputs: Mapping[str, object], paths: Sequence[Path]) -> dict[str, Path]:
    """Pair the inputs with the files in order, or raise `InputError` if their counts differ."""
    if len(paths) != len(inputs):
        raise InputError(
            f"The model has {len(inputs)} input(s), {_quoted(inputs)}, but {len(paths)} file(s) "
            "were given. Give a file for each, in that order, or one .npz."
        )
    return dict(zip(inputs, paths, strict=True))


def _types_in_files(files: Mapping[str, Path], model: CompiledModel) -> dict[str, TensorInfo]:
    """Return the inputs' shapes and types. A raw file has no shape, so its size tells the gear."""
    raw = {
        n: p.stat().st_size for n, p in files.items() if p.suffix.lower() == ".bin" and p.is_file()
    }
    inlets = model.build.interface.inlets
    images = {
        n: TensorInfo((raw.pop(n),), "uint8") for n in list(raw) if n in inlets and inlets[n].aipp
    }

    def fits(info: TensorInfo, size: int) -> bool:
        return info.dtype in ALL_DTYPES and prod(info.shape) * np.dtype(info.dtype).itemsize == size

    fitting = [
        g.inputs for g in model.gears if all(fits(g.inputs[n], size) for n, size in raw.items())
    ]
    if len(model.gears) > 1 and len({tuple(inputs[n] for n in raw) for inputs in fitting}) != 1:
        gears = "; ".join(str(each.gear) for each in model.gears)
        raise InputError(
            f"The sizes of the .bin files fit {len(fitting)} of the gears, which are {gears}. "
            "Check them, or give .npy files, which hold their shapes."
        )
    return (fitting[0] if fitting else model.inputs) | images


def samples_in(folder: Path, inputs: Mapping[str, object]) -> list[Path]:
    """Return a folder's files if each is a whole inference's inputs, and else nothing."""
    files = tensor_files_in(folder) if folder.is_dir() else []
    stems = {file.stem for file in files if file.suffix.lower() in _ONE_ARRAY}
    if stems and (len(inputs) > 1 or [file.stem for file in files] == _stems(inputs)):
        return []
    if len({file.stem for file in files}) < len(files):
        raise InputError(f"Files in {folder} differ only in their ending. Keep one of each name.")
    return files


def check_destination(path: Path, outputs: Mapping[str, TensorInfo]) -> None:
    """Raise `InputError` unless `write_outputs` can put these outputs at this path."""
    if path.suffix.lower() in _ONE_ARRAY and len(outputs) != 1:
        raise InputError(
            f"The model has {len(outputs)} outputs, and {path} can hold one. "
            "Name a .npz file or a folder."
        )
    if path.suffix.lower() not in ("", *_SUFFIXES) and not path.is_dir():
        raise InputError(f"Cannot tell how to write {path}. Name a .npz, .npy, .bin or folder.")


def write_outputs(path: Path, outputs: Mapping[str, Any]) -> None:
    """Write a `.npz`, a `.npy` or `.bin` of a single output, or else a folder of `.npy` files."""
    suffix = path.suffix.lower()
    arrays = {name: _storable(name, value, suffix) for name, value in outputs.items()}
    if suffix not in _SUFFIXES:
        write_folder(path, arrays)
        return
    with replacing(path) as file:
        if suffix == ".npz":
            # Not `np.savez`, which takes names as keywords: an output may be called `file`.
            with zipfile.ZipFile(file, "w") as archive:
                for name, array in arrays.items():
                    with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                        np.save(member, array, allow_pickle=False)
        elif suffix == ".npy":
            np.save(file, next(iter(arrays.values())), allow_pickle=False)
        else:
            file.write(next(iter(arrays.values())).tobytes())


def write_folder(folder: Path, outputs: Mapping[str, Any]) -> None:
    """Write each output as a `.npy` file that is named after it."""
    make_folder(folder)
    for stem, (name, array) in zip(_stems(outputs), outputs.items(), strict=True):
        write_outputs(folder / f"{stem}.npy", {name: array})


def read_present(folder: Path, tensors: Mapping[str, TensorInfo]) -> dict[str, Array]:
    """Read those of the tensors that have a file in the folder."""
    files = {
        file.stem: file for file in tensor_files_in(folder) if file.suffix.lower() in _ONE_ARRAY
    }
    found = {
        n: files.get(n) or files.get(stem) for n, stem in zip(tensors, _stems(tensors), strict=True)
    }
    return {name: read_array(file, tensors[name]) for name, file in found.items() if file}


def _storable(name: str, value: Any, suffix: str) -> Array:
    if isinstance(value, list) and value and all(isinstance(row, dict) for row in value):
        # A classifier's ZipMap gives these, all with the same keys.
        fields = [(str(label), np.float32) for label in value[0]]
        return np.array([tuple(row[label] for label in value[0]) for row in value], fields)
    if not isinstance(value, np.ndarray | np.generic):
        raise InputError(
            f"Output '{name}' is not a tensor. Run the model from Python to get it, or compile it "
            "with --out_nodes that name tensors."
        )
    if value.dtype == BFLOAT16 and suffix != ".bin":  # numpy's own files cannot name that type.
        return np.asarray(value, np.float32)
    return np.asarray(value, str if value.dtype == object else None)


def _stems(names: Mapping[str, object]) -> list[str]:
    """Turn tensor names into distinct file names: `gpu_0/data:0` -> `gpu_0_data_0`."""
    stems: list[str] = []
    for name in names:
        stem = re.sub(r"^\.|[^\w.-]", "_", name)[:200]
        while stem.lower() in map(str.lower, stems):
            stem += "_"
        stems.append(stem)
    return stems


def tensor_files_in(folder: Path) -> list[Path]:
    """Return the folder's files that hold arrays, in order."""
    files = (file for file in folder.iterdir() if not file.name.startswith("."))
    return sorted(file for file in files if file.suffix.lower() in _SUFFIXES)


def files_named_after(inputs: Mapping[str, object], folder: Path) -> list[Path]:
    """Return the folder's file for each input, in order."""
    files = tensor_files_in(folder)
    paths = []
    for name, stem in zip(inputs, _stems(inputs), strict=True):
        matches = [file for file in files if file.stem in (name, stem)]
        if len(matches) != 1:
            raise InputError(
                f"{folder} has {len(matches)} files for input '{name}'. "
                f"It needs one, {stem}.npy or {stem}.bin."
            )
        paths += matches
    return paths


@contextmanager
def open_archive(path: Path) -> Iterator[Mapping[str, Array]]:
    """Open a `.npz` file, whose arrays are read as they are asked for, and never unpickled."""
    with reading_arrays(path), open(path, "rb") as file, np.lib.npyio.NpzFile(file) as archive:
        yield archive


def _read_archive(
    path: Path, inputs: Mapping[str, TensorInfo], fixed: Iterable[str]
) -> dict[str, Array]:
    with open_archive(path) as archive:
        if missing := [name for name in inputs if name not in archive]:
            raise InputError(
                f"{path} has no array '{missing[0]}'; it has {_quoted(archive)}. "
                f"Key the arrays by the model's inputs: {_quoted(inputs)}."
            )
        taken = {*inputs, *(input_name(written, archive) for written in fixed)}
        if unused := {name: None for name in archive if name not in taken}:
            logger.warning("%s: the model has no input for %s.", path, _quoted(unused))
        return {name: archive[name] for name in archive if name in taken}


def read_array(path: Path, info: TensorInfo) -> Array:
    """Read a `.npy` file, or a raw `.bin` file that has the shape and type of `info`."""
    with reading_arrays(path), open(path, "rb") as file:
        if path.suffix.lower() == ".npy":
            return np.asarray(np.lib.format.read_array(file, allow_pickle=False))
        if path.suffix.lower() != ".bin" or info.dtype not in ALL_DTYPES:
            raise InputError(f"Cannot tell how to read {path}. Give a .npz, .npy, .bin or folder.")
        dtype = np.dtype(info.dtype).newbyteorder("<")
        needed, size = prod(info.shape) * dtype.itemsize, path.stat().st_size
        if size != needed:
            raise InputError(
                f"{path} has {size} bytes, but {info.dtype} {list(info.shape)} takes {needed}. "
                "Write the elements in that type, with no header."
            )
        return np.fromfile(file, dtype).reshape(info.shape)


@contextmanager
def reading_arrays(path: Path) -> Iterator[None]:
    """Turn numpy's errors on reading a file into an `InputError` that names it."""
    try:
        yield
    except OSError as error:
        raise InputError(
            f"Cannot read {path}: {error.strerror or error}. Check the path."
        ) from None
    except (ValueError, EOFError, RuntimeError, TokenError, zipfile.BadZipFile, zlib.error):
        raise InputError(
            f"{path} is damaged, or it holds pickled objects, which are never read. "
            "Save plain arrays with numpy.save or numpy.savez."
        ) from None


def _quoted(names: Mapping[str, object]) -> str:
    return ", ".join(f"'{name}'" for name in names) or "none"
