"""Matrix products, convolutions, pools and recurrent layers."""

from differential.families.table import generates
from differential.oracle import CONTRIB

IMAGES = (3, 4, 4, 4, 4, 5)
_ACTIVATIONS = {
    "Relu": [],
    "Tanh": [],
    "Sigmoid": [],
    "LeakyRelu": [0.2],
    "HardSigmoid": [0.3, 0.4],
}
_EQUATIONS = (
    "ij,jk->ik ij,kj bij,bjk->bik ...ij,...jk->...ik ij->ji ij-> ii->i ii i,i i,j->ij ij,ij->i "
    "bhid,bhjd->bhij ij,jk,kl->il ijk->kj ...i->... bi,ijk,bj->bk ij,k->jk"
)


def width(g):
    return g.choice(1, 2, 3, 4, 5, 16, 17)


def right_operand_shape(g, a):
    if g.chance(0.12):
        return a.shape[-1:]
    batch = [g.choice(1, n) if n != 1 else g.choice(1, 2) for n in a.shape[:-2]]
    return (*g.choice((), (), batch, [2, *batch]), a.shape[-1], width(g))


@generates("MatMul")
def matmul(g, op):
    a = g.operand(op, (1, 2, 2, 3, 3, 4))
    return g.add(op, a, g.choice(g.weight, g.shaped)(right_operand_shape(g, a), a.dtype))


@generates("FusedMatMul", CONTRIB)
def fused_matmul(g, op):
    a, flip_a, flip_b = g.operand(op, (2, 3, 4)), g.choice(0, 1), g.choice(0, 1)
    batch_a, batch_b = (int(a.rank > 2 and g.chance(0.3)) for _ in "ab")
    shape = (*a.shape[1:-1], a.shape[0], a.shape[-1]) if batch_a else a.shape
    rows, columns = (shape[-1 - flip_a], width(g))[:: -1 if flip_b else 1]
    b = g.shaped((rows, *shape[:-2], columns) if batch_b else (*shape[:-2], rows, columns), a.dtype)
    flips = {"transA": flip_a, "transB": flip_b, "transBatchA": batch_a, "transBatchB": batch_b}
    g.add(op, a, b, alpha=g.maybe(0.125, -2.0), **flips)


@generates("FusedGemm", CONTRIB)
@generates("Gemm")
def gemm(g, op):
    a, flip_a, flip_b, n = g.operand(op, [2]), g.choice(0, 0, 1), g.choice(0, 1), width(g)
    m, k = a.shape[:: -1 if flip_a else 1]
    b = g.weight((n, k) if flip_b else (k, n), a.dtype)
    bias = g.weight(g.choice((n,), (n,), (), (1, n), (m, 1), (m, n)), a.dtype)
    attributes = {"alpha": g.maybe(1.0, 0.5, -2.0), "beta": g.maybe(1.0, 0.0, 0.5)}
    if op != "Gemm":
        attributes["activation"] = name = g.choice(*_ACTIVATIONS)
        attributes.update(zip(("activation_alpha", "activation_beta"), _ACTIVATIONS[name]))  # noqa: B905
    return g.add(op, a, b, g.maybe(bias), transA=flip_a, transB=flip_b, **attributes)


@generates("Einsum")
def einsum(g, op):
    equation, first = g.choice(*_EQUATIONS.split()), None
    terms = equation.partition("->")[0].replace("...", "z").split(",")
    sizes = {letter: g.integer(1, 4) for letter in "bdhijklz"}
    if len(set(terms[0])) == len(terms[0]):
        first = g.operand(op, [len(terms[0])])
        sizes.update(zip(terms[0], first.shape, strict=True))
    first = first or g.shaped([sizes[letter] for letter in terms[0]], "float32")
    others = (g.shaped([sizes[letter] for letter in term], first.dtype) for term in terms[1:])
    g.add(op, first, *others, equation=equation)


def window(g, extents, *, dilates=True):
    """Return the attributes of a window that fits these extents."""
    dilations = [g.choice(1, 1, 1, 2) if dilates else 1 for _ in extents]
    kernel = [g.integer(1, min(3, n // d + 1)) for n, d in zip(extents, dilations, strict=True)]
    attributes = {"kernel_shape": kernel, "strides": g.maybe([g.choice(1, 2, 3) for _ in extents])}
    spans = [(k - 1) * d + 1 for k, d in zip(kernel, dilations, strict=True)]
    if max(dilations) == 1 and g.chance(0.2):
        # A stride beyond the window would make the padding negative.
        attributes["strides"] = [g.integer(1, k) for k in kernel]
        return attributes | {"auto_pad": g.choice("SAME_UPPER", "SAME_LOWER")}
    if g.chance(0.08) and all(span <= n for span, n in zip(spans, extents, strict=True)):
        return attributes | {"auto_pad": "VALID", "dilations": dilations if dilates else None}
    before = [g.integer(0, k - 1) for k in kernel]
    after = [
        max(g.integer(0, k - 1), span - n - pad)
        for k, span, n, pad in zip(kernel, spans, extents, before, strict=True)
    ]
    return attributes | {"pads": before + after, "dilations": dilations if dilates else None}


def filters(g, x):
    """Return the shape of a convolution's weights, and its attributes."""
    channels, attributes = x.shape[1], window(g, x.shape[2:])
    group = g.choice(1, 1, channels, 1 if channels % 2 else 2) or 1
    maps = group * (width(g) if group == 1 else g.choice(1, 1, 2))
    return (maps, channels // group, *attributes["kernel_shape"]), attributes | {"group": group}


@generates("FusedConv", CONTRIB)
@generates("Conv")
def conv(g, op):
    x = g.operand(op, IMAGES)
    shape, attributes = filters(g, x)
    if op != "Conv":
        name = g.choice(*_ACTIVATIONS)
        attributes |= {"activation": name, "activation_params": _ACTIVATIONS[name] or None}
    bias = g.maybe(g.weight(shape[:1], x.dtype))
    return g.add(op, x, g.weight(shape, x.dtype), bias, **attributes)


@generates("ConvTranspose")
def transposed_conv(g, op):
    x = g.operand(op, IMAGES)
    (maps, _, *kernel), attributes = filters(g, x)
    strides = attributes["strides"] or [1] * len(kernel)
    if "auto_pad" not in attributes:
        attributes["output_padding"] = g.maybe([g.integer(0, s - 1) for s in strides])
        if g.chance(0.2):
            rows = zip(x.shape[2:], strides, kernel, attributes["dilations"], strict=True)
            full = [(n - 1) * stride + (k - 1) * d + 1 for n, stride, k, d in rows]
            shape = [n - g.integer(0, min(n - 1, 2)) for n in full]
            attributes |= {"output_shape": shape, "pads": None, "output_padding": None}
    weights = g.weight((x.shape[1], maps // attributes["group"], *kernel), x.dtype)
    return g.add(op, x, weights, g.maybe(g.weight([maps], x.dtype)), **attributes)


@generates("AveragePool LpPool MaxPool")
def pool(g, op):
    x = g.operand(op, IMAGES)
    since = {"AveragePool": 19, "LpPool": 18, "MaxPool": 10}[op]
    attributes = window(g, x.shape[2:], dilates=g.opset >= since and min(x.shape[2:]) > 1)
    if "auto_pad" not in attributes:
        attributes["ceil_mode"] = g.maybe(0, 1)
    outputs = 2 if op == "MaxPool" and g.chance(0.1) else 1
    g.add(op, x, **attributes, count_include_pad=g.maybe(0, 1), p=g.maybe(1, 3), outputs=outputs)


@generates("GRU LSTM RNN")
def recurrent(g, op):
    x, hidden = g.tensor(["float32"], [3]), g.integer(1, 3)
    if not 0 < x.shape[0] <= 4 or not x.size:
        x = g.shaped([g.integer(1, 3), g.integer(1, 2), 3], "float32")
    (steps, batch, features), gates = x.shape, {"RNN": 1, "GRU": 3, "LSTM": 4}[op] * hidden
    direction = g.maybe("forward", "reverse", "bidirectional")
    ways = 2 if direction == "bidirectional" else 1

    def weight(*shape):
        return g.given(g.uniform(-1, 1, (ways, *shape), x.dtype))

    operands = [weight(gates, features), weight(gates, hidden), g.maybe(weight(2 * gates))]
    operands.append(g.given(g.uniform(1, steps, [batch], "int32"), 0.5) if g.chance(0.3) else None)
    operands.append(g.maybe(weight(batch, hidden)))
    if op == "LSTM":
        operands += [g.maybe(weight(batch, hidden)), g.maybe(weight(3 * hidden))]
    g.add(
        op,
        x,
        *operands,
        outputs=g.integer(1, 3 if op == "LSTM" else 2),
        hidden_size=hidden,
        direction=direction,
        activations=g.maybe(["Sigmoid", "Softsign", "Relu"][: {"RNN": 1, "GRU": 2}.get(op)] * ways),
        clip=0.8 if g.chance(0.2) else None,
        linear_before_reset=g.maybe(0, 1),
        input_forget=g.maybe(0, 0, 1),
    )
