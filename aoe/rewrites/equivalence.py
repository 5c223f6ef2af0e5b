"""Checks in ONNX Runtime that a rewritten model gives the outputs of its source."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from math import prod
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import onnx

from aoe.errors import AoeError, InputError
from aoe.frontend.host.deadline import time_limit
from aoe.frontend.host.session import Run, load_session
from aoe.frontend.importer.inputs import ModelInput, example_shapes, model_inputs, with_sums
from aoe.frontend.importer.model_file import ModelFile, read_model
from aoe.frontend.reference.custom_operators import custom_labels, load_with_custom
from aoe.frontend.shape_search import importable_shapes
from aoe.kernels.compare import EXACT, StructureError, Tolerance, array_pairs, mismatches
from aoe.kernels.ir.formats import Array, Shape
from aoe.rewrites.narrow_types import outputs_through_float16
from aoe.rewrites.net import Net
from aoe.rewrites.serialization import write_model
from aoe.rewrites.source import Source

_SHARES = {"float16": 2e-2, "float32": 1e-4, "float64": 1e-6}
"""The error allowed, as a share of an output's largest value. Other types must be equal."""
_OTHER_BATCH, _OTHER_LENGTH = 3, 96
_LARGEST_TENSOR = 2**30


class CheckLimitError(AoeError):
    """Checking a model would take too much time or memory."""


class Reference:
    """Holds the source's outputs for two seeded inputs, which differ in any dynamic size.

    A model that may take a mask gets a third, in which everything is masked.
    """

    def __init__(
        self,
        path: Path,
        file: ModelFile,
        shapes: Mapping[str, Shape],
        fixed: Mapping[str, Array],
        seconds: float,
    ) -> None:
        """`fixed` has the inputs of the file at `path` that are constants in `file`.

        A run that takes over `seconds` raises `CheckLimitError`.
        """
        self._path, self._fixed, self._seconds = path, dict(fixed), seconds
        self.custom_operators = custom_labels(file.proto)
        self.samples: list[tuple[dict[str, Array], dict[str, Any]]] = []
        self._in_float16 = outputs_through_float16(file.proto.graph)
        inputs = model_inputs(file.proto.graph)
        errors = self._add_samples(inputs, shapes)
        if not self.samples:
            with suppress(InputError):
                self._add_samples(inputs, _searched_shapes(file, inputs, shapes))
        if not self.samples:
            if isinstance(errors[0], InputError):  # A custom operator's own.
                raise errors[0]
            raise InputError(
                f"ONNX Runtime cannot run {path.name}, so nothing can be checked: "
                f"{errors[0]}. Give --input_shape if the sizes are at fault, set "
                "ASCEND_CUSTOM_OPP_PATH if an operator is your own, or use --check none."
            )

    def _add_samples(
        self, inputs: list[ModelInput], shapes: Mapping[str, Shape]
    ) -> list[Exception]:
        """Run the source on seeded inputs, and return the errors of those that it refuses."""
        run, errors = None, []
        for feeds in _seeded_inputs(inputs, shapes):
            try:
                run = run or self._load(self._path)
                self.samples.append((feeds, run(feeds)))
            except CheckLimitError:
                raise
            except Exception as error:  # noqa: BLE001 (a model with custom operators runs in parts)
                errors.append(error)
        return errors

    def _load(self, path: Path) -> Run:
        if self.custom_operators:
            run = load_with_custom(read_model(path).proto, path.parent)
        else:
            run = load_session(path, path.parent, plans_memory=False)
        fixed = self._fixed if path == self._path else {}

        def run_in_time(feeds: Mapping[str, Any]) -> dict[str, Any]:
            try:
                with time_limit(self._seconds):
                    return run({**feeds, **fixed})
            except TimeoutError:
                what = self._path.name if path == self._path else "the result"
                raise CheckLimitError(
                    f"One run of {what} took over {self._seconds:g} seconds, so it cannot be "
                    "checked. Nothing was written. Raise --check_seconds, or use --check none."
                ) from None

        return run_in_time

    def require_repeatable(self) -> None:
        """Raise `InputError` if the source's own outputs change from run to run."""
        if self._difference_of(self._path, runs=2):
            raise InputError(
                f"{self._path.name} draws random numbers, so it cannot be checked. "
                "Use --check none."
            )

    def difference(self, net: Net, source: Source) -> str | None:
        """Describe the first output of `net` that differs from the source's, or return None."""
        with TemporaryDirectory(prefix="aoe-") as folder:
            write_model(net, source, path := Path(folder, "candidate.onnx"))
            return self._difference_of(path)

    def _difference_of(self, path: Path, runs: int = 1) -> str | None:
        try:
            run = self._load(path)
            results = [(old, run(feeds)) for feeds, old in self.samples * runs]
        except CheckLimitError:
            raise
        except Exception as error:  # noqa: BLE001
            return f"ONNX Runtime cannot run the result: {str(error).rstrip('.')}"
        for old, new in results:
            for name in old:
                share = _SHARES["float16"] if name in self._in_float16 else 0
                if difference := _difference(new[name], old[name], share):
                    return f"in output {name!r}, {difference}"
        return None


def require_room(net: Net) -> None:
    """Raise `CheckLimitError` if some node is known to make more than a check may hold."""
    for node in net.nodes:
        sizes = (prod(n for n in t.shape or () if isinstance(n, int)) for t in node.outputs)
        if (largest := max(sizes, default=0)) > _LARGEST_TENSOR:
            raise CheckLimitError(
                f"Node '{node.origins[0].name}' ({node.op}) makes {largest:,} elements, and a "
                f"check takes tensors of up to {_LARGEST_TENSOR:,}. Nothing was written. "
                "Use --check none, or give a smaller --input_shape."
            )


def _searched_shapes(
    file: ModelFile, inputs: list[ModelInput], given: Mapping[str, Shape]
) -> dict[str, Shape]:
    shapes = example_shapes(inputs, given)
    guessed = shapes.keys() - given.keys()
    axes = {(name, axis) for name in guessed for axis in range(len(shapes[name]))}
    return importable_shapes(file, shapes, axes)[0]


def _seeded_inputs(
    inputs: list[ModelInput], given: Mapping[str, Shape]
) -> Iterator[dict[str, Array]]:
    if unsupported := [
        each.name for each in inputs if not each.is_tensor or each.dtype == "string"
    ]:
        raise InputError(f"Cannot generate values for input {unsupported[0]!r}. Use --check none.")
    examples = example_shapes(inputs, given)
    for seed in range(2):
        random, feeds = np.random.default_rng(seed), {}
        sizes: dict[str, int] = {}
        shapes = {}
        for each in inputs:
            shape = list(examples.get(each.name) or map(int, each.dimensions or ()))
            for axis, symbol in enumerate(() if each.name in given else each.dimensions or ()):
                if isinstance(symbol, str):
                    size = (_OTHER_LENGTH if axis else _OTHER_BATCH) if seed else shape[axis]
                    shape[axis] = size if symbol == "?" else sizes.setdefault(symbol, size)
            shapes[each.name] = tuple(shape)
        shapes = with_sums(inputs, shapes) | dict(given)
        for each in inputs:
            # Zero and one are valid as a mask and as an index alike.
            values = (
                random.normal(size=shapes[each.name])
                if "float" in each.dtype
                else random.integers(2, size=shapes[each.name])
            )
            dtype = onnx.helper.tensor_dtype_to_np_dtype(each.type.tensor_type.elem_type)
            feeds[each.name] = np.asarray(values).astype(dtype)
        yield feeds
    if masks := {name: np.zeros_like(x) for name, x in feeds.items() if x.dtype.kind in "biu"}:
        yield feeds | masks


def _difference(actual: Any, expected: Any, least_share: float) -> str | None:
    try:
        pairs = array_pairs(actual, expected)
    except StructureError as error:
        return str(error)
    return next(filter(None, (_array_difference(*pair, least_share) for pair in pairs)), None)


def _array_difference(actual: Array, expected: Array, least_share: float) -> str | None:
    if actual.dtype != expected.dtype:
        return f"its type is {actual.dtype}, not {expected.dtype}"
    share = _SHARES.get(expected.dtype.name)
    tolerance = Tolerance(of_largest=max(share, least_share)) if share else EXACT
    is_wrong = mismatches(actual, expected, tolerance)
    if not is_wrong.any():
        return None
    if tolerance == EXACT:
        return f"{np.count_nonzero(is_wrong)} of {expected.size} elements differ"
    error = np.abs(actual[is_wrong].astype(float) - expected[is_wrong]).max()
    return f"an element is off by {error:.3g}, where {tolerance.margin(expected):.3g} is allowed"
