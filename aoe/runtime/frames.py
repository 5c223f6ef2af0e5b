"""The memory of one run of machine code: an arena, and the address of every tensor."""

from __future__ import annotations

import sys
from collections.abc import Mapping
from math import prod
from typing import Any

import numpy as np

from aoe.artifact.memory import Arena
from aoe.kernels.ir.formats import Array, Shape, aligned_array
from aoe.kernels.ir.plan import Plan
from aoe.kernels.ir.sizes import Sizes, evaluate
from aoe.kernels.packager import Engine, OpenPlan

COSTLY_COPY = 2**16
"""The bytes from which a copy takes longer than an allocation."""
_UNSHARED = 2
"""The references to an item of a dict that nothing else holds: the dict's, and the argument."""
_HEADROOM = 1.25
"""How much more an arena takes than it needs when it grows. Untouched pages cost nothing."""


class Frame:
    """What one run at a time works in. It is kept for the next."""

    def __init__(self, plan: Plan, weights: Mapping[int, Array], arena: Arena) -> None:
        self._plan = plan
        self.arena = aligned_array((arena.nbytes,), "uint8")
        self.addresses = addresses_of_weights(plan, weights)
        for tensor, offset in arena.offsets.items():
            self.addresses[tensor] = self.arena.ctypes.data + offset
        self.views: dict[int, Array] = {}
        """The arrays that have been asked for, of the tensors in the arena and of weights."""
        self._lent: dict[int, Array] = {}
        """The memory of the last run's large outputs, of which the caller has views."""

    def shape_of(self, tensor: int) -> Shape:
        """Return the shape in which a tensor is stored."""
        type = self._plan.tensors[tensor].type
        return type.shape if type.format == "ND" else type.layout.stored_shape

    def in_arena(self, buffer: int, tensor: int) -> Array:
        """Return a tensor that lies in one of the arena's buffers."""
        offset = int(self.addresses[buffer]) - self.arena.ctypes.data
        dtype = self._plan.tensors[tensor].type.dtype
        return np.ndarray(self.shape_of(tensor), dtype, self.arena, offset)

    def output_array(self, tensor: int) -> Array:
        """Return an array for an output, in the last one's memory if the caller has let that go.

        The system takes longer to give fresh pages than a kernel does to fill them.
        """
        shape, dtype = self.shape_of(tensor), np.dtype(self._plan.tensors[tensor].type.dtype)
        if (nbytes := prod(shape) * dtype.itemsize) < COSTLY_COPY:
            return np.empty(shape, dtype)
        lent = self._lent
        if tensor not in lent or sys.getrefcount(lent[tensor]) > _UNSHARED:
            lent[tensor] = np.empty(nbytes, np.uint8)
        elif lent[tensor].size < nbytes:
            lent[tensor] = np.empty(int(nbytes * _HEADROOM), np.uint8)
        return np.ndarray(shape, dtype, lent[tensor])


class OpenFrame(Frame):
    """The frame of a plan with open shapes, which is laid out anew when the sizes change."""

    def __init__(self, opened: OpenPlan, weights: Mapping[int, Array], engine: Engine) -> None:
        super().__init__(opened.plan, weights, Arena({}, 0))
        self._names, self._engine = opened.symbols, engine
        self._symbols = np.zeros(len(opened.symbols), np.int64)
        self._values = np.zeros(engine.value_count, np.int64)
        self._numbers: dict[Shape, int] = {}
        self._number_of: dict[int, int] = {}
        self._shapes: dict[int, Shape] = {}
        """The run's shapes, each under a number that all tensors of one open shape have."""
        self._sizes: Sizes | None = None
        self.known: Sizes = {}
        """The sizes that this run has found so far."""

    def resize(self, sizes: Sizes, *, keeps_contents: bool = False) -> None:
        """Lay the frame out. A size that is not yet known counts as 0."""
        self.known = sizes
        if (sizes := {name: sizes.get(name, 0) for name in self._names}) == self._sizes:
            return
        self._sizes, self._symbols[:] = None, list(sizes.values())
        self.views.clear()
        self._shapes.clear()
        if (nbytes := self._lay_out()) > self.arena.size:
            contents = self.arena[: self.arena.size if keeps_contents else 0]
            self.arena = aligned_array((int(nbytes * _HEADROOM),), "uint8")
            self.arena[: contents.size] = contents
            self._lay_out()
        self._sizes = sizes

    def shape_of(self, tensor: int) -> Shape:
        if (number := self._number_of.get(tensor)) is None:
            number = self._numbers.setdefault(super().shape_of(tensor), len(self._numbers))
            self._number_of[tensor] = number
        if (known := self._shapes.get(number)) is None:
            assert self._sizes is not None
            # In a branch that is not taken, a size may come out below 0.
            extents = (max(evaluate(n, self._sizes), 0) for n in super().shape_of(tensor))
            known = self._shapes[number] = tuple(extents)
        return known

    def _lay_out(self) -> int:
        arena = self.arena.ctypes.data
        return self._engine.lay_out(self._symbols, self._values, arena, self.addresses)


def addresses_of_weights(plan: Plan, weights: Mapping[int, Any]) -> Array:
    """Return a place for each tensor's address, and one more, with the weights' filled in."""
    addresses = np.zeros(len(plan.tensors) + 1, np.uint64)
    for tensor, weight in weights.items():
        addresses[tensor] = weight.ctypes.data
    return addresses
