"""A graph as it grows. ONNX Runtime runs each new node, so every tensor's value is known."""

from collections import Counter
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from itertools import count

import numpy as np
from onnx import defs, helper

from differential.arrays import DTYPES, draw_array, draw_dtype, draw_shape
from differential.oracle import (
    RejectedError,
    declared,
    element_type,
    model_of,
    names_read,
    session,
)
from differential.undefined import why_undefined

ANY_RANK = (0, 1, 1, 2, 2, 2, 3, 3, 4, 4, 4, 5)
_LARGEST_RESULT = 4000
_TYPE_NAMES = {"float32": "float", "float64": "double"}


@dataclass(frozen=True, eq=False)
class Tensor:
    name: str
    array: np.ndarray

    shape = property(lambda self: self.array.shape)
    rank = property(lambda self: self.array.ndim)
    size = property(lambda self: self.array.size)
    dtype = property(lambda self: self.array.dtype.name)


@cache
def schema_of(op, opset):
    """Return ONNX's definition of an operator, or None if it has none in this opset."""
    try:
        return defs.get_schema(op, opset)
    except defs.SchemaError:
        return None


@cache
def _dtypes_of(op, opset):
    if not (schema := schema_of(op, opset)):
        return ("float32", "float16")
    types = schema.inputs[0].types
    return tuple(d for d in DTYPES if f"tensor({_TYPE_NAMES.get(d, d)})" in types)


class Draft:
    def __init__(self, random, opset):
        self.random, self.opset = random, opset
        self.nodes, self.values, self.inputs = [], {}, set()
        self.pool = []
        """The tensors that the next node may read."""
        self.redrawn = Counter()
        """How often a node was dropped as undefined, by reason."""
        self._names = (f"t{number}" for number in count())
        self._constant_share = random.choice([0.05, 0.15, 0.15, 0.6])

    # Choices.

    def chance(self, probability=0.5):
        return self.random.random() < probability

    def choice(self, *options):
        return self.random.choice(options)

    def maybe(self, *options):
        """Return one of the options, or often None, which leaves an attribute at its default."""
        return self.choice(*options) if self.chance(0.6) else None

    def integer(self, low, high):
        return self.random.randint(low, max(low, high))

    def axis(self, rank):
        return self.signed(self.integer(0, rank - 1), rank)

    def axes(self, rank):
        chosen = self.random.sample(range(rank), min(self.integer(1, rank), rank))
        return [self.signed(axis, rank) for axis in chosen]

    def signed(self, axis, rank):
        return axis - rank if self.opset >= 11 and self.chance(0.4) else axis

    def dtypes(self, op):
        """Return the types that an operator's first input may have."""
        return _dtypes_of(op, self.opset)

    def uniform(self, low, high, shape, dtype):
        """Return numbers from `low` to `high`, both included."""
        source = np.random.default_rng(self.random.getrandbits(32))
        if "int" in dtype:
            return np.asarray(source.integers(low, max(low, high), shape, dtype, endpoint=True))
        return np.asarray(source.uniform(low, high, shape), dtype)

    # Operands.

    def given(self, array, constant_share=0.85):
        """Return a new constant, or else a new input, with this value."""
        tensor = self.placeholder(array)
        if not self.chance(constant_share):
            self.inputs.add(tensor.name)
        return tensor

    def constant(self, values, dtype):
        with np.errstate(over="ignore"):
            return self.given(np.array(values, dtype), 1)

    def placeholder(self, array):
        tensor = Tensor(next(self._names), np.asarray(array))
        self.values[tensor.name] = tensor.array
        return tensor

    def weight(self, shape, dtype):
        return self.given(draw_array(self.random, shape, dtype))

    def tensor(self, dtypes, ranks=ANY_RANK):
        """Return a tensor of one of these types and ranks: if possible, a recent result."""
        recent = [x for x in self.pool[-4:] if x.dtype in dtypes and x.rank in ranks]
        if recent and self.chance(0.9):
            return recent[-1] if self.chance(0.6) else self.choice(*recent)
        dtype, rank = draw_dtype(self.random, dtypes), self.choice(*ranks)
        if rank and self.pool and self.pool[-1].size and self.chance(0.7):
            x = self.pool[-1]
            if x.dtype not in dtypes:
                x = self.add("Cast", x, to=element_type(np.dtype(dtype)))
            return x if x.rank in ranks else self.reshaped(x, self.factors(x.size, rank))
        return self._fresh(draw_shape(self.random, rank), dtype)

    def operand(self, op, ranks=ANY_RANK):
        return self.tensor(self.dtypes(op), ranks)

    def shaped(self, shape, dtype):
        """Return a tensor of just this shape and type: an earlier one, or a new one."""
        shape = tuple(shape)
        fitting = [x for x in self.pool if (x.shape, x.dtype) == (shape, dtype)]
        return self.choice(*fitting) if fitting and self.chance() else self._fresh(shape, dtype)

    def beside(self, x, dtype=None, *, may_grow=True):
        """Return a tensor that broadcasts with `x`, and unless `may_grow`, to its shape."""
        shape = list(x.shape)
        if self.chance(0.6):
            shape = [1 if self.chance(0.4) else n for n in shape][self.integer(0, x.rank) :]
        if may_grow and self.chance(0.25):
            shape = [self.choice(2, 3) if n == 1 else n for n in x.shape]
            shape = [*self.choice((), (1,), (2,)), *shape]
        if self.chance(0.3):
            return self.weight(shape, dtype or x.dtype)
        return self.shaped(shape, dtype or x.dtype)

    def factors(self, size, rank):
        """Return a shape of this rank with `size` elements."""
        shape = []
        for _ in range(rank - 1):
            shape.append(self.choice(*(n for n in range(1, 18) if size % n == 0)))
            size //= shape[-1]
        return self.random.sample([*shape, size], rank)

    def reshaped(self, x, shape):
        return self.add("Reshape", x, self.constant(shape, "int64"))

    def _fresh(self, shape, dtype):
        tensor = self.given(draw_array(self.random, shape, dtype), self._constant_share)
        self.pool.append(tensor)
        return tensor

    # Nodes.

    def add(self, op, *operands, outputs=1, **attributes):
        """Add a node, and return its result, or its list of results.

        An attribute that this opset has as an input becomes one, and one that it lacks is dropped.
        """
        node = self.node(op, *operands, outputs=outputs, **attributes)
        results = self.commit([node], list(filter(None, node.output)))
        return results[0] if outputs == 1 else results

    def node(self, op, *operands, outputs=1, **attributes):
        """Make a node without adding it. `outputs` is a count, or says which of them are used."""
        names = [x.name if isinstance(x, Tensor) else x or "" for x in operands]
        attributes = {name: value for name, value in attributes.items() if value is not None}
        if schema := schema_of(op, self.opset):
            for position, formal in enumerate(schema.inputs):
                if formal.name in attributes:
                    names += [""] * (position + 1 - len(names))
                    names[position] = self._as_input(attributes.pop(formal.name), operands).name
            attributes = {n: value for n, value in attributes.items() if n in schema.attributes}
        elif "::" not in op:
            raise RejectedError(f"opset {self.opset} has no {op}")
        while names and not names[-1]:
            names.pop()
        if any(isinstance(value, list) and not value for value in attributes.values()):
            raise RejectedError("an attribute is an empty list")
        used = [True] * outputs if isinstance(outputs, int) else outputs
        results = [next(self._names) if is_used else "" for is_used in used]
        domain, _, op_type = op.rpartition("::")
        return helper.make_node(op_type, names, results, results[0], domain=domain, **attributes)

    def commit(self, nodes, results):
        """Run some nodes, and add them if their results are well defined."""
        made = {name for node in nodes for name in node.output}
        feeds = {n: self.values[n] for node in nodes for n in names_read(node) if n not in made}
        if len(nodes) == 1 and (reason := why_undefined(nodes[0], feeds)):
            self.redrawn[reason] += 1
            raise RejectedError(reason)
        inputs = [declared(name, array) for name, array in feeds.items()]
        outputs = list(map(helper.make_empty_tensor_value_info, results))
        arrays = session(model_of(helper.make_graph(nodes, "g", inputs, outputs), self.opset))(
            feeds
        )
        if any(x is None or x.size > _LARGEST_RESULT or x.ndim > 6 for x in arrays.values()):
            raise RejectedError("a result is missing or too large")
        tensors = [Tensor(name, arrays[name]) for name in results]
        self.nodes += nodes
        self.values |= arrays
        self.pool += reversed(tensors)
        return tensors

    def _as_input(self, value, operands):
        array = np.asarray(value)
        if not isinstance(value, np.ndarray) and array.dtype.kind == "f":
            array = array.astype(operands[0].dtype if array.size else "int64")
        return self.given(array, 0.92)

    def subgraph(self, parameters, build):
        """Return the graph in which `build` makes outputs from `parameters` and outer tensors."""
        outer_nodes, outer_pool = self.nodes, self.pool
        self.nodes, self.pool = [], [*outer_pool, *parameters]
        try:
            results = [self.add("Identity", x) for x in build(*parameters)]
            inputs = [declared(x.name, x.array) for x in parameters]
            outputs = [declared(x.name, x.array, sizes=False) for x in results]
            return helper.make_graph(self.nodes, next(self._names), inputs, outputs)
        finally:
            self.nodes, self.pool = outer_nodes, outer_pool

    @contextmanager
    def attempt(self):
        """Take back what the block added, if it is rejected."""
        nodes, pool = len(self.nodes), len(self.pool)
        try:
            yield
        except RejectedError:
            del self.nodes[nodes:], self.pool[pool:]
