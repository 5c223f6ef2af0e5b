"""Compiles a language model's graphs with their lengths open, so that they serve every request.

They are for one text, with no padding. So the graphs make their own masks and positions.
"""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from aoe.compiler.driver import WeightPool, compile_model
from aoe.compiler.shared_weights import packing_alike
from aoe.frontend.importer import ModelFile
from aoe.frontend.importer.inputs import ModelInput, model_inputs
from aoe.llm.decoder import (
    BRANCH,
    CACHE_ROWS,
    IDS,
    LOGITS_KEPT,
    MASK,
    POSITIONS,
    STATES,
    Decoder,
    Step,
)
from aoe.llm.grouped_attention import appending_at
from aoe.llm.outline import Graphs
from aoe.llm.stages import stage_file
from aoe.options import TuningOption, target_of
from aoe.options.sample_arrays import SampleArrays
from aoe.runtime.model import CompiledModel

_USUAL_LENGTHS = (16, 128)
"""The lengths near which schedules are chosen."""
_PROBE = Step(batch=1, tokens=1_000_003, past=2_000_003, source=4_000_003)
"""Sizes that no model fixes, by which a shape shows which length each of its axes has."""
_PAST, _TOTAL = "aoe/past", "aoe/total"


class NotOpenError(Exception):
    """A graph compiles only for exact lengths."""


def compile_stages(graphs: Graphs, options: TuningOption) -> CompiledModel:
    """Return one model, whose gears are the encoder if there is one, the decode and the prefill."""
    stages, encoder = graphs.stages, graphs.encoder
    states = encoder and ModelInput(STATES, encoder.proto.graph.output[0].type).dimensions
    source = states[1] if states and isinstance(states[1], int) else _PROBE.source
    files = [
        *filter(None, [encoder]),
        _open_stage(stages.decode, _PROBE._replace(tokens=1, source=source)),
        _open_stage(stages.prefill, _PROBE._replace(past=0, source=source)),
    ]
    longest = max(stages.lengths.limit.tokens - 1, 1) if stages.lengths.limit else 2**31
    lengths, pool, builds = {min(each, longest) for each in _USUAL_LENGTHS}, WeightPool(), []
    for file in files:
        build = compile_model(file, _opened(options, file, sorted(lengths)), measures=False).build
        if build.source:
            raise NotOpenError(file.name)
        builds.append(replace(build, weights={t: pool.shared(w) for t, w in build.weights.items()}))
    linker = target_of(options).packager.linker
    assert linker is not None
    return CompiledModel(*packing_alike(builds, linker))


def _opened(options: TuningOption, file: ModelFile, lengths: list[int]) -> TuningOption:
    """Return options for a batch of one, with the other sizes open, and a sample of each length."""
    inputs = model_inputs(file.proto.graph)

    def shape(each: ModelInput, length: int | str) -> tuple[int | str, ...]:
        return (1, *(n if isinstance(n, int) else length for n in (each.dimensions or ())[1:]))

    samples = [
        {each.name: np.ones(tuple(map(int, shape(each, length))), each.dtype) for each in inputs}
        for length in lengths
    ]
    shapes = {each.name: shape(each, "1~-1") for each in inputs}
    return options.model_copy(update={"input_shape": shapes, "sample_input": SampleArrays(samples)})


def _open_stage(decoder: Decoder, step: Step) -> ModelFile:
    """Return the model of a step, in which each length that is the probe's stays open."""
    names = {size: name for name, size in _PROBE._asdict().items() if name != "batch"}
    nodes, inputs, constants = _lengths(decoder, step), [], []
    for name, each in decoder.used_inputs.items():
        element = each.type.tensor_type.elem_type
        if name in (BRANCH, *LOGITS_KEPT):
            constants.append(decoder.setting(name, step))
        elif name in (MASK, POSITIONS, CACHE_ROWS):
            nodes += _mask(each) if name == MASK else _positions(each)
        elif 0 in (shape := decoder.shape_of(name, step)):
            constants.append(helper.make_tensor(name, element, shape, []))
        else:
            axes = [names.get(size, size) for size in shape]
            inputs.append(helper.make_tensor_value_info(name, element, axes))
    return stage_file(decoder, step, [*nodes, *appending_at(decoder, _TOTAL)], inputs, constants)


def _lengths(decoder: Decoder, step: Step) -> list[onnx.NodeProto]:
    """Return nodes that give the rows of the cache before the step and after it, as scalars."""

    def length(result: str, tensor: str, axis: int) -> list[onnx.NodeProto]:
        shape, index = f"{result}/shape", f"{result}/axis"
        picked = _node("Gather", [shape, index], result)
        return [_node("Shape", [tensor], shape), _constant(index, axis), picked]

    cache = decoder.pasts[0] if step.past else None
    return [
        *(length(_PAST, cache, decoder.cache_axis(cache)) if cache else [_constant(_PAST, 0)]),
        *length("aoe/tokens", IDS, 1),
        _node("Add", [_PAST, "aoe/tokens"], _TOTAL),
    ]


def _mask(mask: ModelInput) -> list[onnx.NodeProto]:
    one = numpy_helper.from_array(np.ones(1, mask.dtype))
    return [
        _constant("aoe/batch", [1]),
        _node("Reshape", [_TOTAL, "aoe/batch"], "aoe/row"),
        _node("Concat", ["aoe/batch", "aoe/row"], "aoe/mask_shape", axis=0),
        _node("ConstantOfShape", ["aoe/mask_shape"], mask.name, value=one),
    ]


def _positions(positions: ModelInput) -> list[onnx.NodeProto]:
    step, shape, row, shaped = (f"aoe/{positions.name}/{n}" for n in range(4))
    *outer, _ = positions.dimensions or [0]
    leading = [size if isinstance(size, int) else 1 for size in outer]
    return [
        _constant(step, 1),
        _constant(shape, [*leading, 1]),
        _node("Range", [_PAST, _TOTAL, step], row),
        _node("Expand", [row, shape], shaped),
        _node("Cast", [shaped], positions.name, to=positions.type.tensor_type.elem_type),
    ]


def _constant(name: str, values: int | list[int]) -> onnx.NodeProto:
    return _node("Constant", [], name, value=numpy_helper.from_array(np.array(values, np.int64)))


def _node(op_type: str, inputs: list[str], name: str, **attributes: Any) -> onnx.NodeProto:
    return helper.make_node(op_type, inputs, [name], name, **attributes)
