"""The table of generators. Each takes a `Draft` and an operator's name, and adds such a node."""

GENERATORS = {}
"""By operator, under the names that the lowerings have."""
IDIOMS = {}
"""By name. Each adds several nodes, which a pass or a rule treats as one."""


def generates(names, domain=None):
    def register(function):
        prefix = "" if domain is None else f"{domain}::"
        GENERATORS.update({prefix + name: function for name in names.split()})
        return function

    return register


def idiom(function):
    IDIOMS[function.__name__] = function
    return function


def grow(g, name=None, among=None):
    """Add the named operator or idiom, or else a random one. Return whether that worked."""
    for _ in range(40 if name else 10):
        chosen = name or g.choice(*(among or _names(g)))
        with g.attempt():
            if chosen in IDIOMS:
                IDIOMS[chosen](g)
            else:
                GENERATORS[chosen](g, chosen)
            return True
    return False


_COMMON = (
    "Add Add Mul Mul Sub Div Relu Conv MatMul Gemm Reshape Transpose Concat Slice Cast Where "
    "Softmax ReduceMean ReduceSum Gather BatchNormalization Pad Expand Unsqueeze Squeeze"
)


def _names(g):
    """Lean to the operators that passes fold and fuse, since faults lie where those meet."""
    kind = g.random.random()
    return IDIOMS if kind < 0.08 else _COMMON.split() if kind < 0.45 else GENERATORS
