"""Reads `sample_input`: the user's real inputs, before there is a compiled model to take them."""

from __future__ import annotations

import logging
import os
from collections.abc import Mapping, Sequence
from math import prod
from pathlib import Path
from typing import NamedTuple

import numpy as np

from aoe.errors import InputError, blaming_option
from aoe.frontend.gears import gears_of
from aoe.frontend.importer import ModelFile
from aoe.frontend.importer.inputs import ModelInput, input_name, model_inputs
from aoe.kernels.ir.formats import Array, Shape
from aoe.kernels.ir.graph import ALL_DTYPES
from aoe.options import TuningOption
from aoe.options.sample_arrays import SampleArrays
from aoe.runtime import tensor_files
from aoe.runtime.model import TensorInfo


class Sample(NamedTuple):
    """The inputs of one inference, as the compiled model takes them."""

    name: str
    feeds: dict[str, Array]

    @property
    def shapes(self) -> dict[str, Shape]:
        return {name: np.shape(array) for name, array in self.feeds.items()}


def read_samples(options: TuningOption, file: ModelFile) -> list[Sample]:
    """Return the samples that `sample_input` gives for this model, or none without that option."""
    inputs = {each.name: each for each in model_inputs(file.proto.graph)}
    given = options.sample_input
    with blaming_option("sample_input"):
        if isinstance(given, SampleArrays):
            labelled = {f"sample {n}": each for n, each in enumerate(given.samples, 1)}
            return [
                Sample(n, _by_input(n, each, inputs, file, options)) for n, each in labelled.items()
            ]
        paths = [Path(os.path.expanduser(path)) for path in given]
        return [_read(files, inputs, file, options) for files in _files_by_sample(paths, inputs)]


def _files_by_sample(paths: Sequence[Path], inputs: Mapping[str, ModelInput]) -> list[list[Path]]:
    if missing := [path for path in paths if not os.path.exists(path)]:
        raise InputError(f"Cannot read the sample {missing[0]}: there is no such file. Check it.")
    if len(inputs) > 1 and paths and not any(map(_holds_every_input, paths)):
        return [list(paths)]
    samples = []
    for path in paths:
        if not path.is_dir():
            samples.append([path])
        elif files := tensor_files.samples_in(path, inputs):
            samples += [[each] for each in files]
        else:
            samples.append(tensor_files.files_named_after(inputs, path))
    return samples


def _holds_every_input(path: Path) -> bool:
    return path.is_dir() or path.suffix.lower() == ".npz"


def _read(
    paths: Sequence[Path], inputs: Mapping[str, ModelInput], file: ModelFile, options: TuningOption
) -> Sample:
    name = paths[0].name
    if len(paths) == 1 and paths[0].suffix.lower() == ".npz":
        with tensor_files.open_archive(paths[0]) as archive:
            arrays = {key: np.asarray(archive[key]) for key in archive}
        return Sample(name, _by_input(name, arrays, inputs, file, options))
    files = tensor_files.one_file_each(inputs, paths)
    raw = {n: path.stat().st_size for n, path in files.items() if path.suffix.lower() == ".bin"}
    types = _raw_types(raw, inputs, file, options) if raw else {}
    unknown = TensorInfo((), "")
    return Sample(
        name, {n: tensor_files.read_array(path, types.get(n, unknown)) for n, path in files.items()}
    )


def _by_input(
    label: str,
    arrays: Mapping[str, Array] | tuple[Array, ...],
    inputs: Mapping[str, ModelInput],
    file: ModelFile,
    options: TuningOption,
) -> dict[str, Array]:
    names = ", ".join(map(repr, inputs)) or "none"
    if isinstance(arrays, tuple):
        if len(arrays) != len(inputs):
            raise InputError(
                f"sample_input has {len(arrays)} array(s), and the model's inputs are {names}. "
                "Give one for each, or for several samples a list of dicts."
            )
        return dict(zip(inputs, arrays, strict=True))
    found = {input_name(written, inputs): array for written, array in arrays.items()}
    if missing := [name for name in inputs if name not in found]:
        raise InputError(
            f"{label} has no array '{missing[0]}'; it has {', '.join(map(repr, arrays)) or 'none'}."
            f" Key the arrays by the model's inputs: {names}."
        )
    # A run takes a fixed input too, and checks that it has the value that it was fixed at.
    taken = {*inputs, *(input_name(written, found) for written in options.fixed_input)}
    if unused := [name for name in found if name not in (*taken, *file.original_inputs)]:
        logging.getLogger("aoe").warning("%s: the model has no input for %r.", label, unused[0])
    return {name: array for name, array in found.items() if name in taken}


def _raw_types(
    sizes: Mapping[str, int],
    inputs: Mapping[str, ModelInput],
    file: ModelFile,
    options: TuningOption,
) -> dict[str, TensorInfo]:
    """Return the shapes and types of raw files. They hold none, so their sizes tell the gear."""
    from aoe.artifact.recipe import recipe_of

    aipp, order = recipe_of(options).aipp, list(file.original_inputs or inputs)
    images = {
        input_name(block.related_input_name, inputs)
        if block.related_input_name
        else "".join(order[block.related_input_rank :][:1])
        for block in aipp
    }
    halves = {input_name(written, inputs) for written in options.input_fp16_nodes}

    def type_of(name: str, shapes: Mapping[str, Sequence[int]]) -> TensorInfo:
        if name in images:
            return TensorInfo((sizes[name],), "uint8")
        axes = shapes.get(name) or file.default_shapes.get(name) or inputs[name].dimensions
        if axes is None or any(isinstance(axis, str) or axis == -1 for axis in axes):
            raise InputError(
                f"A .bin file holds no shape, and the model leaves that of '{name}' open. "
                "Give input_shape, or a .npy file."
            )
        return TensorInfo(
            tuple(map(int, axes)), "float16" if name in halves else inputs[name].dtype
        )

    def fits(info: TensorInfo, size: int) -> bool:
        return info.dtype in ALL_DTYPES and prod(info.shape) * np.dtype(info.dtype).itemsize == size

    by_gear = []
    for gear in gears_of(options):
        shapes = {input_name(written, inputs): shape for written, shape in gear.shapes.items()}
        by_gear.append(tuple(type_of(name, shapes) for name in sizes))
    fitting = {types for types in by_gear if all(map(fits, types, sizes.values()))}
    if len(by_gear) > 1 and len(fitting) != 1:
        raise InputError(
            f"The sizes of the .bin files fit {len(fitting)} of the gears. "
            "Check them, or give .npy files, which hold their shapes."
        )
    return dict(zip(sizes, fitting.pop() if fitting else by_gear[0], strict=True))
