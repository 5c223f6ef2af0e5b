"""A tile program as text, for people."""

from __future__ import annotations

from collections.abc import Iterator

from aoe.kernels.npu.access import Access
from aoe.kernels.npu.program import Body, Buffer, Instruction, Loop, Mmad, Operation, Program

_FLAGS = ("wait_free", "wait_filled", "set_filled", "set_free")


def listing(program: Program) -> str:
    lines = [
        f"tensor {number}: {each.dtype} {list(each.shape)} {each.format} in {each.place}"
        for number, each in enumerate(program.tensors)
    ]
    for phase in program.phases:
        lines.append(f"\nphase on {phase.sharing.cores} core(s); this is core 0")
        lines += [
            f"  buffer {each.name}: {each.slots} x {each.slot_bytes} bytes in {each.memory}"
            for each in phase.buffers
        ]
        lines += _lines(phase.body_of(0), "  ")
    return "\n".join(lines) + "\n"


def _lines(body: Body, indent: str) -> Iterator[str]:
    for item in body:
        if isinstance(item, Loop):
            tiles = f"{item.count} tile(s) of {item.step}"
            yield f"{indent}for {tiles} on axis {item.axis}, from {item.start}:"
            yield from _lines(item.body, f"{indent}  ")
        else:
            yield f"{indent}{item.pipe.name:5}{_instruction(item)}"


def _instruction(instruction: Instruction) -> str:
    flags = [
        f"{flag}({', '.join(buffer.name for buffer in buffers)})"
        for flag in _FLAGS
        if (buffers := getattr(instruction, flag))
    ]
    work = [describe_operation(instruction.operation)] if instruction.operation else []
    return " ".join([*work, *flags])


def describe_operation(operation: Operation) -> str:
    if isinstance(operation, Mmad):
        return f"Mmad {operation.rows} x {operation.depth} x {operation.columns}"
    chain = getattr(operation, "chain", None)
    source = (
        chain.workload.describe().split()[0] + " "
        if chain
        else _name(getattr(operation, "source", None))
    )
    extents = [int(size) for size in operation.extents]
    return f"{type(operation).__name__} {source}-> {_name(operation.target)}{extents}"


def _name(end: Buffer | Access | None) -> str:
    if end is None:
        return ""
    return f"{end.name} " if isinstance(end, Buffer) else f"tensor {end.tensor} "
