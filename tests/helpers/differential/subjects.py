"""The ways in which the product computes a model. Each returns the outputs, and any warnings."""

import logging
from collections.abc import Callable
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache, partial
from logging.handlers import BufferingHandler
from pathlib import Path
from tempfile import TemporaryDirectory

import onnx

import aoe
from aoe.rewrites.catalogue import all_rules
from aoe.rewrites.optimizer import optimize
from differential.oracle import RejectedError, session

_CHIPS = ("Ascend310P3", "Ascend910B1", "Ascend310P3")


@dataclass(frozen=True)
class Subject:
    run: Callable
    precision: str


@contextmanager
def _warnings():
    logger, handler = logging.getLogger("aoe"), BufferingHandler(1000)
    handler.setLevel(logging.WARNING)
    logger.addHandler(handler)
    try:
        yield handler.buffer
    finally:
        logger.removeHandler(handler)


def _compiled(case, **options):
    options.setdefault("soc_version", _CHIPS[case.seed % len(_CHIPS)])
    with _warnings():
        compiled = aoe.compile(case.model, **options)
    with _warnings() as records:
        outputs = compiled.run({name: array.copy() for name, array in case.inputs.items()})
    return outputs, [record.getMessage() for record in records]


_rules = cache(lambda: all_rules([]))


def _optimized(case):
    """Optimize with the command's own check off, which could only turn a fault into a refusal."""
    with TemporaryDirectory() as folder, _warnings():
        source, result = Path(folder, "source.onnx"), Path(folder, "result.onnx")
        model = _with_open_sizes(case.model) if case.seed % 2 else case.model
        source.write_bytes(model.SerializeToString())
        optimize(source, result, _rules(), {}, check="none")
        return session(onnx.load(result))(case.inputs), []


def _with_open_sizes(model):
    """Return a copy in which every other size of the inputs is a symbol, one for each number."""
    copy = onnx.ModelProto()
    copy.CopyFrom(model)
    for info in copy.graph.input:
        for size in info.type.tensor_type.shape.dim[::2]:
            size.dim_param = f"n{size.dim_value}"
    try:
        session(copy)
    except RejectedError:  # Some of its own operators need fixed sizes.
        return model
    return copy


SUBJECTS = {
    "npu32": Subject(partial(_compiled, precision_mode="must_keep_origin_dtype"), "float32"),
    "npu16": Subject(_compiled, "float16"),
    "optimize": Subject(_optimized, "float32"),
    "cpu": Subject(partial(_compiled, soc_version="cpu"), "float32"),
}
