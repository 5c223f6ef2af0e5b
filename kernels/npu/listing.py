"""Prints a tile program as a loop nest, for people. The flags between its pipes are left out."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import TypeAlias, TypeGuard

from aoe.kernels.npu.access import Access
from aoe.kernels.npu.program import (
    Begin,
    Body,
    Compute,
    Copy,
    Fill,
    FixPipe,
    Instruction,
    Load,
    Loop,
    Mmad,
    Operation,
    Phase,
    Program,
    Store,
    Unfold,
    operations,
)

_Names: TypeAlias = Callable[[int], str]
_PIPE_COLUMN = 76


def listing(program: Program) -> str:
    """Return the program's tensors, then each phase's buffers and the loops of its first core."""
    lines = [
        f"tensor {number}: {each.dtype} {list(each.shape)} {each.format} in {each.place}"
        for number, each in enumerate(program.tensors)
    ]
    for tensor, conversion in program.conversions:
        lines.append(f"\nfirst, tensor {tensor} is made by a kernel of its own:")
        lines += [f"  {line}".rstrip() for line in listing(conversion).splitlines()]
    for phase in program.phases:
        names, grid = _axis_names(phase), phase.grid
        splits = [f"{names(axis)} in {n}" for axis, n in enumerate(grid.splits) if n > 1]
        split = f", which split {' and '.join(splits)}" if splits else ""
        lines.append(f"\non {grid.cores} core(s){split}; this is core 0")
        lines += [
            f"  {each.memory:4}{each.name}: {each.slots} x {each.slot_bytes:,} bytes"
            for each in phase.buffers
            if each.slot_bytes
        ]
        lines += ["", *_lines(phase.body_of(0), names, "  ")]
    return "\n".join(lines) + "\n"


def describe_operation(operation: Operation) -> str:
    """Return an operation as one line of a listing."""
    if isinstance(operation, Mmad):
        rows, depth, columns = operation.rows, operation.depth, operation.columns
        return f"{operation.target.name} += mmad [{rows}, {depth}] @ [{depth}, {columns}]"

    def part(access: Access) -> str:
        return str(access.tile(operation.extents))

    match operation:
        case Load(source, target):
            return f"{target.name} = load tensor {source.tensor} {part(source)}"
        case Store(source, target, _, adds):
            return (
                f"tensor {target.tensor} {part(target)} {'+=' if adds else '='} store {source.name}"
            )
        case Unfold(source, target, matrix):
            return f"{target.name} = {'im2col' if matrix.window else 'unfold'} {source.name}"
        case Begin(target, result):
            return f"{target.name} = zeros {part(result)}"
        case Copy(source, target, tile):
            return f"{target.name} = copy {source.name} {part(tile)}"
        case Fill(target, tile, _, value):
            return f"{target.name} = fill {part(tile)} with {value:g}"
        case Compute(chain, _, target, tile, _, fold):
            steps = chain.workload.describe().split()[0]
            return f"{target.name} = {'reduce ' if fold else ''}{steps} {part(tile)}"
        case FixPipe(chain, _, target, _, adds):
            steps = chain.workload.describe().split()[0]
            return f"tensor {target.tensor} {part(target)} {'+=' if adds else '='} fixpipe {steps}"


def _axis_names(phase: Phase) -> _Names:
    """Name axes as the knobs do: `i2` is the axis of `split_2`, and `k` that of `split_k`."""
    depth, named = len(phase.grid.splits) - 2, {}
    unfolds = (each for each, _ in operations(phase.body_of(0)) if isinstance(each, Unfold))
    # A hand-written kernel's loops are its own, and need not end with these two.
    if any(each.matrix.depth_axis == depth == len(each.extents) - 2 for each in unfolds):
        named = {depth: "k", depth + 1: "group"}
    return lambda axis: named.get(axis, f"i{axis}")


def _lines(body: Body, names: _Names, indent: str) -> Iterator[str]:
    padded = (None, *body, None)
    for before, item, after in zip(padded, body, padded[2:], strict=False):
        if isinstance(item, Instruction):
            if item.operation is not None:
                line = f"{indent}{describe_operation(item.operation)}"
                yield f"{line:{_PIPE_COLUMN}} # {item.pipe.name}"
        elif not _is_tail(item, before):
            tail = after.step if _is_tail(after, item) else 0
            name, stop = names(item.axis), item.start + item.count * item.step + tail
            if item.count == 1 and not tail:
                yield f"{indent}with {name} in {item.start}..{stop}:"
            else:
                last = f", the last of {tail}" if tail else ""
                yield f"{indent}for {name} in {item.start}..{stop}, in tiles of {item.step}{last}:"
            yield from _lines(item.body, names, f"{indent}  ")


def _is_tail(item: Instruction | Loop | None, of: Instruction | Loop | None) -> TypeGuard[Loop]:
    """Return whether `item` is the short last tile of `of`, and so needs no text of its own."""
    return (
        isinstance(item, Loop)
        and isinstance(of, Loop)
        and (item.axis, item.count, item.start) == (of.axis, 1, of.start + of.count * of.step)
        and item.step < of.step
    )
