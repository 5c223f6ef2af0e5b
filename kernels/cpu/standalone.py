"""A model as a shared library and a header, for programs that have no Python."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial

from aoe.kernels.cpu.program import Program
from aoe.kernels.cpu.source import render_template, string_literal, text_of
from aoe.kernels.cpu.toolchain import Toolchain
from aoe.kernels.errors import ToolError
from aoe.kernels.ir.formats import Array
from aoe.kernels.ir.plan import Plan
from aoe.kernels.ir.size_forms import as_c
from aoe.kernels.ir.sizes import UNBOUNDED, Symbol, nominal
from aoe.kernels.ir.sizing import at_nominal
from aoe.kernels.packager import InputAxes, Standalone

_ALIGNMENT = 64
_MAX_WEIGHT_BYTES = 2_000_000_000
"""A library's code reaches its data by 32-bit offsets."""


def prefix_for(name: str) -> str:
    """Return the prefix of the C names that a model's library exports."""
    return "aoe_" + re.sub(r"[^A-Za-z0-9]", "_", name)


def standalone(
    plan: Plan,
    program: Program,
    weights: Mapping[int, Array],
    arena: Mapping[int, int],
    arena_bytes: int,
    toolchain: Toolchain,
    name: str,
    axes: InputAxes,
    symbols: Sequence[str] = (),
) -> Standalone:
    """Build a model's library and header.

    `arena` has the offset of each tensor that owns its bytes. An open program lays out its own,
    from its `symbols`.
    """
    if (total := sum(array.nbytes for array in weights.values())) > _MAX_WEIGHT_BYTES:
        raise ToolError(
            f"A library holds 2 GB of weights, not {total:,} bytes. Quantize the model."
        )
    buffers, instructions = plan.buffers(), toolchain.instructions
    homes = {tensor: ("ARENA", at) for tensor, at in arena.items()}
    for home, tensors in (("OUTPUTS", plan.outputs), ("INPUTS", plan.inputs)):
        homes |= {buffers[tensor]: (home, at) for at, tensor in enumerate(tensors.values())}
    blob = bytearray()
    for tensor, array in weights.items():
        homes[tensor] = "WEIGHTS", len(blob)
        blob += array.tobytes() + bytes(-array.nbytes % _ALIGNMENT)

    def described(tensors: Mapping[str, int]) -> str:
        rows = []
        for label, tensor in tensors.items():
            type = at_nominal(plan.tensors[tensor].type)
            shape = f"(const int64_t[]){{{', '.join(map(str, type.shape or [0]))}}}"
            rows.append(
                f"{{{string_literal(label)}, {string_literal(type.dtype)}, "
                f"{type.layout.nbytes}, {len(type.shape)}, {shape}}},"
            )
        return text_of(rows or ["{0},"])

    common: dict[str, str | int] = {
        "prefix": prefix_for(name),
        "instruction_set": instructions.name,
        "threads": program.threads,
    }
    header = render_template(
        "standalone.h", input_count=len(plan.inputs), output_count=len(plan.outputs), **common
    )
    # Some compilers keep their own cache, which knows an included file only by its name.
    weights_file = hashlib.sha256(blob).hexdigest()
    faults = (
        f"Node '{kernel.name}' got an index outside its axis. Check the inputs."
        for kernel in plan.kernels
    )
    named = (axis.name for own in axes.values() for axis in own if isinstance(axis, Symbol))
    names = list(dict.fromkeys([*symbols, *named]))
    in_c = partial(as_c, name_of=lambda symbol: f"symbols[{names.index(symbol.name)}]")
    outputs = [plan.tensors[tensor] for tensor in plan.outputs.values()]
    wrapper = render_template(
        "standalone.c",
        header=header,
        weights_file=weights_file,
        tensor_count=len(plan.tensors),
        kernel_count=len(program.kernels),
        arena_bytes=arena_bytes,
        is_open=bool(symbols),
        symbol_count=len(names),
        finding=text_of(_finding(plan, axes, names, in_c)),
        output_bytes=", ".join(in_c(each.nbytes) for each in outputs),
        output_shapes=text_of(
            f"shapes[{number}][{axis}] = {in_c(extent)};"
            for number, each in enumerate(outputs)
            for axis, extent in enumerate(each.type.shape)
        ),
        homes=text_of(
            f"[{t}] = {{{home}, {at}, {nominal(plan.tensors[t].nbytes)}}},"
            for t, (home, at) in homes.items()
        ),
        output_tensors=", ".join(str(buffers[tensor]) for tensor in plan.outputs.values()),
        index_faults=text_of(["NULL,", *(f"{string_literal(fault)}," for fault in faults)]),
        inputs=described(plan.inputs),
        outputs=described(plan.outputs),
        has_instructions=" && ".join(f"({feature.test})" for feature in instructions.features)
        or "1",
        **common,
    )
    source = "#define ENGINE_API static\n" + program.source() + wrapper
    objects = toolchain.objects(code.source for code in program.codes)
    return Standalone(toolchain.library_with(source, objects, {weights_file: bytes(blob)}), header)


def _finding(
    plan: Plan, axes: InputAxes, names: Sequence[str], in_c: Callable[[int], str]
) -> Iterator[str]:
    """Yield the statements that read the open sizes from `shapes`, and check all of those."""

    def unless(test: str, message: str) -> str:
        return f"if (!({test})) return {string_literal(message)};"

    found, shapes = set(), {n: plan.tensors[t].type.shape for n, t in plan.inputs.items()}
    for number, (name, shape) in enumerate(shapes.items()):
        own = axes.get(name, shape)
        message = f"Input '{name}' must have the shape [{', '.join(map(_range_of, own))}]."
        for position, axis in enumerate(own):
            given = f"shapes[{number}][{position}]"
            if not isinstance(axis, Symbol):
                yield unless(f"{given} == {axis}", message)
                continue
            yield unless(f"{axis.low} <= {given} && {given} <= {axis.high}", message)
            size = f"symbols[{names.index(axis.name)}]"
            tie = f"The size '{axis.name}' of input '{name}' must equal that of the inputs before."
            yield unless(f"{size} == {given}", tie) if axis.name in found else f"{size} = {given};"
            found.add(axis.name)
    for each in plan.sizing.conditions:
        yield unless(
            f"{in_c(each.left)} {each.relation} {in_c(each.right)} || !{in_c(each.when)}",
            f"These input shapes do not suit the model: {each.reason} needs "
            f"{each.left} {each.relation} {each.right}.",
        )
    for number, name in enumerate(shapes):
        for position, extent in enumerate(shapes[name] if name in axes else ()):
            message = f"Input '{name}' must have the shape {list(shapes[name])}."
            yield unless(f"shapes[{number}][{position}] == {in_c(extent)}", message)


def _range_of(axis: int | Symbol) -> str:
    if not isinstance(axis, Symbol):
        return str(axis)
    return f"{axis.low}~{-1 if axis.high == UNBOUNDED else axis.high}"
