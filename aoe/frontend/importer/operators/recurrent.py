"""Lowers RNN, GRU and LSTM. One matmul projects the input for every step and direction."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, partial
from typing import TypeAlias

import numpy as np

from aoe.frontend.importer.loops import MAX_UNROLLED_STEPS, in_rounds
from aoe.frontend.importer.operators import activations as activation_ops
from aoe.frontend.importer.registry import integers, lowers
from aoe.kernels.errors import OpenSizeError, ShapeError
from aoe.kernels.ir.language import Expr, stack
from aoe.kernels.ir.sizes import is_open

Activation: TypeAlias = Callable[[Expr], Expr]
Cell: TypeAlias = Callable[[Expr, Sequence[Expr]], list[Expr]]
"""A function from a step's projected input and the state, hidden state first, to the next state."""


def _affine(x: Expr, alpha: float = 1.0, beta: float = 0.0) -> Expr:
    return x * alpha + beta


def _scaled_tanh(x: Expr, alpha: float = 1.0, beta: float = 1.0) -> Expr:
    return (x * beta).map("tanh") * alpha


_IS_BACKWARDS = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}
_ACTIVATIONS: dict[str, tuple[Callable[..., Expr], tuple[str, ...]]] = {
    "relu": (lambda x: x.map("relu"), ()),
    "tanh": (lambda x: x.map("tanh"), ()),
    "sigmoid": (lambda x: x.map("sigmoid"), ()),
    "softsign": (activation_ops.softsign, ()),
    "softplus": (activation_ops.softplus, ()),
    "leakyrelu": (activation_ops.leaky_relu, ("alpha",)),
    "thresholdedrelu": (activation_ops.thresholded_relu, ("alpha",)),
    "elu": (activation_ops.elu, ("alpha",)),
    "hardsigmoid": (activation_ops.hard_sigmoid, ("alpha", "beta")),
    "affine": (_affine, ("alpha", "beta")),
    "scaledtanh": (_scaled_tanh, ("alpha", "beta")),
}
_STEPS_PER_BLOCK, _MAX_STEPS_WITHOUT_BLOCKS = 16, 64


@dataclass(frozen=True, slots=True)
class _Layer:
    """The operands and the steps that RNN, GRU and LSTM share."""

    x: Expr
    weights: Expr
    recurrence: Expr
    bias: Expr | None
    lengths: Expr | None
    gates: int
    direction: str
    layout: int

    def __post_init__(self) -> None:
        if self.direction not in _IS_BACKWARDS:
            raise ShapeError(f"direction is {self.direction!r}, not {', '.join(_IS_BACKWARDS)}")
        if self.x.rank != 3 or self.recurrence.rank != 3:
            raise ShapeError("its input and its weights need three axes each")
        rows = self.gates * self.hidden
        _require_shape("W", self.weights, self.directions, rows, self.x.shape[2])
        _require_shape("R", self.recurrence, self.directions, rows, self.hidden)
        _require_shape("B", self.bias, self.directions, 2 * rows)
        _require_shape("sequence_lens", self.lengths, self.batch)

    @property
    def directions(self) -> int:
        return len(_IS_BACKWARDS[self.direction])

    @property
    def hidden(self) -> int:
        return self.recurrence.shape[2]

    @property
    def steps(self) -> int:
        return self.x.shape[1 if self.layout else 0]

    @property
    def batch(self) -> int:
        return self.x.shape[0 if self.layout else 1]

    def activations(
        self,
        defaults: Sequence[str],
        names: Sequence[str],
        alphas: Sequence[float],
        betas: Sequence[float],
    ) -> list[list[Activation]]:
        """Return the activation functions of each direction.

        Each function takes the next alpha and beta, if it uses them.
        """
        count = len(defaults)
        names = names or [*defaults] * self.directions
        if len(names) < count * self.directions:
            raise ShapeError(f"it needs {count} activation(s) for each direction")
        unused = {"alpha": list(alphas), "beta": list(betas)}
        functions: list[Activation] = []
        for name in names:
            if name.lower() not in _ACTIVATIONS:
                raise ShapeError(f"ONNX has no activation {name!r}")
            function, parameters = _ACTIVATIONS[name.lower()]
            given = {each: unused[each].pop(0) for each in parameters if unused[each]}
            functions.append(partial(function, **given))
        return [functions[i * count : (i + 1) * count] for i in range(self.directions)]

    def summed_bias(self) -> Expr | None:
        if self.bias is None:
            return None
        of_input, of_state = _parts(self.bias, 2)
        return of_input + of_state

    def run(
        self, cells: Sequence[Cell], initial: Sequence[Expr | None], bias: Expr | None
    ) -> list[Expr]:
        """Apply each direction's cell at every step.

        Returns every step's hidden state, then the final value of each state.
        """
        if is_open(self.steps):
            raise OpenSizeError("its number of steps is open")
        run = self._looped if self.steps > MAX_UNROLLED_STEPS else self._unrolled
        y, finals = run(cells, initial, bias)
        y = y.reshape([self.steps, self.directions, self.batch, self.hidden])
        lasts = [stack(column, 1 if self.layout else 0) for column in zip(*finals, strict=True)]
        return [y.transpose([2, 0, 1, 3]) if self.layout else y, *lasts]

    def _unrolled(
        self, cells: Sequence[Cell], initial: Sequence[Expr | None], bias: Expr | None
    ) -> tuple[Expr, list[list[Expr]]]:
        projected, masks = self._projected(self.weights, bias), self._masks()
        starts, width = [self._starts(state) for state in initial], self.gates * self.hidden
        outputs, finals = [], []
        for index, backwards in enumerate(_IS_BACKWARDS[self.direction]):
            state, columns = (
                [each[index] for each in starts],
                range(index * width, (index + 1) * width),
            )
            state, by_step = self._apply(cells[index], backwards, state, projected, columns, masks)
            outputs.append(by_step)
            finals.append(state)
        first, *rest = [each[step] for step in range(self.steps) for each in outputs]
        return first.concat(rest, 0), finals

    def _looped(
        self, cells: Sequence[Cell], initial: Sequence[Expr | None], bias: Expr | None
    ) -> tuple[Expr, list[list[Expr]]]:
        starts, masks = [self._starts(state) for state in initial], []
        if self._shortest() < self.steps and self.lengths is not None:
            times = self.lengths.deferred((self.steps, 1), lambda: np.arange(self.steps)[:, None])
            masks = [(times < self.lengths).reshape([-1, 1])]
        outputs, finals = [], []
        for index, backwards in enumerate(_IS_BACKWARDS[self.direction]):
            own = {0: range(index, index + 1)}
            projected = self._projected(self.weights.slice(own), bias and bias.slice(own))
            state, [y] = in_rounds(
                self.x.graph,
                partial(self._round, cells[index], backwards),
                self.steps,
                [each[index] for each in starts],
                [projected, *masks],
                backwards=backwards,
            )
            outputs.append(y.reshape([self.steps, -1]))
            finals.append(state)
        return outputs[0].concat(outputs[1:], 1), finals

    def _round(
        self, cell: Cell, backwards: bool, steps: int, state: list[Expr], scanned: list[Expr]
    ) -> tuple[list[Expr], list[Expr]]:
        projected, *mask = scanned
        masks = _parts(mask[0], steps, 0) if mask else [None] * steps
        columns = range(projected.shape[1])
        state, by_step = self._apply(cell, backwards, state, projected, columns, masks)
        return state, [by_step[0].concat([by_step[step] for step in range(1, steps)], 0)]

    def _apply(
        self,
        cell: Cell,
        backwards: bool,
        state: list[Expr],
        projected: Expr,
        columns: range,
        masks: Sequence[Expr | None],
    ) -> tuple[list[Expr], dict[int, Expr]]:
        """Apply a cell once for each mask. Returns the last state, and each step's output."""
        by_step, rows_of = {}, self._rows_by_step(projected, columns, len(masks))
        for step in range(len(masks))[:: -1 if backwards else 1]:
            new = cell(rows_of(step), state)
            by_step[step] = new[0]
            if mask := masks[step]:
                by_step[step] = new[0].where(mask, 0)
                new = [a.where(mask, b) for a, b in zip(new, state, strict=True)]
            state = list(new)
        return state, by_step

    def _rows_by_step(self, projected: Expr, columns: range, steps: int) -> Callable[[int], Expr]:
        """Return what gives a step its part of the projected input.

        A slice at another offset is another kernel to compile and tune. So a long layer takes its
        rows from blocks, in each of which the offsets are the same.
        """

        def rows(x: Expr, first: int, count: int, columns: range) -> Expr:
            return x.slice({0: range(first * self.batch, (first + count) * self.batch), 1: columns})

        @cache
        def block(first: int) -> Expr:
            return rows(projected, first, min(_STEPS_PER_BLOCK, steps - first), columns)

        def from_block(step: int) -> Expr:
            offset = step % _STEPS_PER_BLOCK
            return rows(block(step - offset), offset, 1, range(len(columns)))

        is_long = steps > _MAX_STEPS_WITHOUT_BLOCKS
        return from_block if is_long else lambda step: rows(projected, step, 1, columns)

    def _projected(self, weights: Expr, bias: Expr | None) -> Expr:
        x, features = self.x.transpose([1, 0, 2]) if self.layout else self.x, self.x.shape[2]
        weights = weights.reshape([-1, features])
        product = x.reshape([-1, features]).matmul(weights, transpose_b=True)
        return product if bias is None else product + bias.reshape([-1])

    def _starts(self, state: Expr | None) -> list[Expr]:
        if state is None:
            return [self.x.constant(np.zeros((self.batch, self.hidden)))] * self.directions
        outer = (self.batch, self.directions) if self.layout else (self.directions, self.batch)
        _require_shape("an initial state", state, *outer, self.hidden)
        return state.unstack(1 if self.layout else 0)

    def _masks(self) -> list[Expr | None]:
        """Return each step's mask of the samples that have not ended, or None where none has."""
        if self.lengths is None:
            return [None] * self.steps
        lengths, shortest = self.lengths.reshape([self.batch, 1]), self._shortest()
        return [None if t < shortest else lengths.constant(t) < lengths for t in range(self.steps)]

    def _shortest(self) -> int:
        """Return the number of steps that every sample is known to have."""
        if self.lengths is not None and self.lengths.value.is_constant:
            with suppress(FileNotFoundError):
                lengths = integers(self.lengths)
                if not 0 <= min(lengths) <= max(lengths) <= self.steps:
                    raise ShapeError(f"sequence_lens must be from 0 to {self.steps}, its length")
                return min(lengths)
        return 0


def _require_shape(name: str, x: Expr | None, *shape: int) -> None:
    if x is not None and x.shape != shape:
        raise ShapeError(f"{name} has shape {list(x.shape)}, not {list(shape)}")


def _parts(x: Expr, count: int, axis: int = 1) -> list[Expr]:
    size = x.shape[axis] // count
    return [x.slice({axis: range(i * size, (i + 1) * size)}) for i in range(count)]


def _clipped(x: Expr, clip: float | None) -> Expr:
    return x if clip is None else x.clip(-clip, clip)


@lowers("RNN", ignoring=("hidden_size",))
def rnn(
    x: Expr,
    weights: Expr,
    recurrence: Expr,
    bias: Expr | None = None,
    lengths: Expr | None = None,
    initial_h: Expr | None = None,
    *,
    direction: str = "forward",
    layout: int = 0,
    clip: float | None = None,
    activations: Sequence[str] = (),
    activation_alpha: Sequence[float] = (),
    activation_beta: Sequence[float] = (),
) -> list[Expr]:
    layer = _Layer(x, weights, recurrence, bias, lengths, 1, direction, layout)

    def cell_of(r: Expr, functions: Sequence[Activation]) -> Cell:
        (f,) = functions
        return lambda xw, state: [f(_clipped(state[0].matmul(r, transpose_b=True) + xw, clip))]

    chosen = layer.activations(["tanh"], activations, activation_alpha, activation_beta)
    cells = list(map(cell_of, recurrence.unstack(0), chosen))
    return layer.run(cells, [initial_h], layer.summed_bias())


@lowers("GRU", ignoring=("hidden_size",))
def gru(
    x: Expr,
    weights: Expr,
    recurrence: Expr,
    bias: Expr | None = None,
    lengths: Expr | None = None,
    initial_h: Expr | None = None,
    *,
    direction: str = "forward",
    layout: int = 0,
    clip: float | None = None,
    activations: Sequence[str] = (),
    activation_alpha: Sequence[float] = (),
    activation_beta: Sequence[float] = (),
    linear_before_reset: int = 0,
) -> list[Expr]:
    layer = _Layer(x, weights, recurrence, bias, lengths, 3, direction, layout)
    gated, last = range(2 * layer.hidden), range(2 * layer.hidden, 3 * layer.hidden)
    outer_bias = layer.summed_bias()
    inner_biases: Sequence[Expr | None] = [None] * layer.directions
    if bias is not None and outer_bias is not None and linear_before_reset:
        # The reset gate scales the candidate's recurrent bias, so that cannot be added beforehand.
        of_input, of_state = _parts(bias, 2)
        outer_bias = outer_bias.slice({1: gated}).concat([of_input.slice({1: last})], 1)
        inner_biases = of_state.slice({1: last}).unstack(0)

    def cell_of(r: Expr, inner_bias: Expr | None, functions: Sequence[Activation]) -> Cell:
        (f, g), of_gates, of_candidate = functions, r.slice({0: gated}), r.slice({0: last})

        def cell(xw: Expr, state: Sequence[Expr]) -> list[Expr]:
            (h,) = state
            sums = h.matmul(of_gates, transpose_b=True) + xw.slice({1: gated})
            update, reset = _parts(f(_clipped(sums, clip)), 2)
            if linear_before_reset:
                recurrent_term = h.matmul(of_candidate, transpose_b=True)
                recurrent_term = (
                    recurrent_term + inner_bias if inner_bias else recurrent_term
                ) * reset
            else:
                recurrent_term = (h * reset).matmul(of_candidate, transpose_b=True)
            candidate = g(_clipped(recurrent_term + xw.slice({1: last}), clip))
            return [candidate + update * (h - candidate)]

        return cell

    chosen = layer.activations(["sigmoid", "tanh"], activations, activation_alpha, activation_beta)
    cells = list(map(cell_of, recurrence.unstack(0), inner_biases, chosen))
    return layer.run(cells, [initial_h], outer_bias)


@lowers("LSTM", ignoring=("hidden_size",))
def lstm(
    x: Expr,
    weights: Expr,
    recurrence: Expr,
    bias: Expr | None = None,
    lengths: Expr | None = None,
    initial_h: Expr | None = None,
    initial_c: Expr | None = None,
    peepholes: Expr | None = None,
    *,
    direction: str = "forward",
    layout: int = 0,
    clip: float | None = None,
    activations: Sequence[str] = (),
    activation_alpha: Sequence[float] = (),
    activation_beta: Sequence[float] = (),
    input_forget: int = 0,
) -> list[Expr]:
    layer = _Layer(x, weights, recurrence, bias, lengths, 4, direction, layout)
    _require_shape("P", peepholes, layer.directions, 3 * layer.hidden)

    def cell_of(r: Expr, peephole: Expr | None, functions: Sequence[Activation]) -> Cell:
        f, g, output_activation = functions
        peeps = _parts(peephole, 3, 0) if peephole else []

        def gate(sums: Sequence[Expr], index: int, c: Expr) -> Expr:
            return f(_clipped(sums[index] + c * peeps[index] if peeps else sums[index], clip))

        def cell(xw: Expr, state: Sequence[Expr]) -> list[Expr]:
            h, c = state
            sums = _parts(h.matmul(r, transpose_b=True) + xw, 4)  # Input, output, forget, cell.
            input_gate = gate(sums, 0, c)
            forget_gate = input_gate.map("neg") + 1 if input_forget else gate(sums, 2, c)
            c = forget_gate * c + input_gate * g(_clipped(sums[3], clip))
            return [gate(sums, 1, c) * output_activation(c), c]

        return cell

    defaults = ["sigmoid", "tanh", "tanh"]
    chosen = layer.activations(defaults, activations, activation_alpha, activation_beta)
    by_direction = peepholes.unstack(0) if peepholes else [None] * layer.directions
    cells = list(map(cell_of, recurrence.unstack(0), by_direction, chosen))
    return layer.run(cells, [initial_h, initial_c], layer.summed_bias())
