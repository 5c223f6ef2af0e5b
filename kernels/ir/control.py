"""The operations that steer a run: they open and close branches and loops.

A graph stays flat. A branch or a loop reads every outer value through the operation that opens it,
and gives its results through the one that closes it. Passes take these for the host's operations,
and so can neither fuse nor share anything across them. Only weights are read directly.

An opening operation's first result is a *token*, which the closing one reads.
"""

from dataclasses import dataclass, fields
from typing import Any

from aoe.kernels.ir.graph import HostProgram, Node, Value


@dataclass(frozen=True, slots=True, kw_only=True)
class Control(HostProgram):
    """An operation that the runtime carries out itself, with no model for ONNX Runtime."""

    model: bytes = b""
    domain: str = ""
    reason: str = "it steers the run"

    @property
    def settings(self) -> dict[str, Any]:
        """The fields that this kind adds, under the names by which files store them."""
        return {f.name: getattr(self, f.name) for f in fields(self)[len(fields(Control)) :]}

    def first_alias(self) -> int | None:
        """Return from which operand on each is also a result, unchanged. Those come last."""
        return None


@dataclass(frozen=True, slots=True, kw_only=True)
class Branch(Control):
    """Opens steps that run only if the first operand equals `when`. It gives its operands back."""

    when: bool
    otherwise: str = ""
    """The error for any other condition, if the other branch is invalid for these shapes."""
    is_timed: bool = True
    """False if no sample takes it, so that the model's time is the other branch's."""

    def first_alias(self) -> int:
        return 0


@dataclass(frozen=True, slots=True, kw_only=True)
class Merge(Control):
    """Gives the results of the branch that ran. It reads each branch's token and then results."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Repeat(Control):
    """Opens steps that run `count` times.

    It reads the initial states, the scanned tensors, and then the values that do not change. It
    gives a token, the states, one of `count` equal strips of each scanned tensor, and those values.
    """

    count: int
    states: int
    scanned: int
    backwards: bool = False

    def first_alias(self) -> int:
        return self.states + self.scanned


@dataclass(frozen=True, slots=True, kw_only=True)
class Collect(Control):
    """Closes a loop. It reads the token, the next states, and a strip of each further result."""


def passed_through(node: Node) -> list[tuple[Value, Value]]:
    """Return each operand with the result that takes its numbers, if the node steers the run."""
    inputs, outputs = node.inputs, node.outputs
    match node.operation:
        case Merge():
            width = len(outputs) + 1
            return [
                (value, outputs[at % width - 1]) for at, value in enumerate(inputs) if at % width
            ]
        case Repeat():
            outputs = outputs[1:]
        case Collect():
            inputs = inputs[1:]
    return list(zip(inputs, outputs, strict=True)) if isinstance(node.operation, Control) else []
