"""Recurrent layers, branches, loops and ONNX's own functions, against ONNX Runtime."""

import numpy as np
import pytest
from graph_interpreter import host_nodes, interpret
from importing import assert_matches, parse, refusal
from model_builders import ModelBuilder, one_node

from aoe.frontend.importer import import_model
from aoe.frontend.importer.loops import MAX_UNROLLED_STEPS

GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}


def recurrent(op_type, steps=5, lengths=None, direction="bidirectional", **attributes):
    b, count, rows = ModelBuilder(), 1 + (direction == "bidirectional"), GATES[op_type] * 4
    operands = [b.input("x", [steps, 3, 6])]
    operands += [b.weight(count, *n, scale=0.4) for n in ([rows, 6], [rows, 4], [2 * rows])]
    operands += [b.constant(lengths, "int32") if lengths else "", b.input("h", [count, 3, 4])]
    if op_type == "LSTM":
        operands += [b.input("c", [count, 3, 4]), b.weight(count, 12)]
    outputs = 3 if op_type == "LSTM" else 2
    attributes |= {"hidden_size": 4, "direction": direction}
    return b.model(*b.node(op_type, *operands, outputs=outputs, **attributes))


class TestRecurrentLayers:
    @pytest.mark.parametrize("op_type", GATES)
    @pytest.mark.parametrize(
        "settings", [{}, {"direction": "reverse"}, {"lengths": [5, 2, 3]}, {"clip": 0.4}], ids=str
    )
    def test_common_settings(self, op_type, settings):
        assert_matches(recurrent(op_type, **settings))

    def test_their_own_settings(self):
        assert_matches(recurrent("GRU", linear_before_reset=1))
        assert_matches(recurrent("LSTM", input_forget=1))
        curves = {"activation_alpha": [0.3, 0.1], "activation_beta": [0.4]}
        names = ["HardSigmoid", "Softsign", "LeakyRelu"]
        assert_matches(recurrent("LSTM", direction="forward", activations=names, **curves))

    def test_the_input_is_projected_once(self):
        graph = import_model(recurrent("LSTM"), {})
        assert sum(type(node.operation).__name__ == "MatMul" for node in graph.nodes) == 1 + 2 * 5

    def test_a_long_one_is_a_loop(self):
        assert_matches(recurrent("GRU", MAX_UNROLLED_STEPS + 1))

    def test_a_loop_heeds_lengths(self):
        assert_matches(recurrent("LSTM", MAX_UNROLLED_STEPS + 1, [1, 100, 257]))

    def test_weights_that_do_not_fit(self):
        model = one_node("LSTM", [5, 3, 6], [1, 16, 7], [1, 16, 4], hidden_size=4)
        assert "W has shape [1, 16, 7], not [1, 16, 6]" in refusal(model)


def counted_loop(trips, step="Tanh(sum)"):
    return parse(f"""g (float[2, 3] x) => (float[2, 3] y, float[N, 2, 3] all)
        <int64 trips = {{{trips}}}> {{
        e = Sigmoid(x)
        last, all = Loop(trips, "", x) <body = b (int64 i, bool on, float[2, 3] h)
            => (bool still, float[2, 3] next, float[2, 3] seen) {{
            still = Identity(on)  n = Cast<to = 1>(i)  part = Mul(e, n)  sum = Add(h, part)
            [step] next = {step}  seen = Neg(next) }}>
        y = Relu(last) }}""")


def scan(length):
    return parse(f"""g (float[2] x, float[2, {length}] rows) => (float[2] y, float[2, N] all) {{
        y, all = Scan(x, rows) <num_scan_inputs = 1, scan_input_axes = [1],
            scan_input_directions = [1], scan_output_axes = [-1], scan_output_directions = [1],
            body = b (float[2] h, float[2] row) => (float[2] next, float[2] seen) {{
                sum = Add(h, row)  next = Tanh(sum)  seen = Mul(next, x) }}> }}""")


class TestControlFlow:
    def test_only_the_branch_that_is_taken_must_be_valid(self):
        model = parse("""g (float[2, 3] x) => (float[] y) <int64[1] one = {1}> {
            rows = Shape<end = 1>(x)  single = Equal(rows, one)
            y = If(single) <then_branch = a () => (float[] p) { p = Squeeze(x, one) },
                            else_branch = b () => (float[] q) { [inner] q = Neg(x) }> }""")
        (node,) = import_model(model, {}).nodes
        assert (node.origins[0].name, node.output.name) == ("inner", "y")

    def test_a_taken_branch_leaves_only_its_own_nodes_to_the_host(self):
        model = parse("""g (float[3, 3] x) => (float y) <bool yes = {1}> {
            y = If(yes) <then_branch = a () => (float p) { e = Exp(x)  p = Det(e) },
                         else_branch = b () => (float q) { q = Det(x) }> }""")
        assert_matches(model, ["Det"])

    @pytest.mark.parametrize("trips", [3, MAX_UNROLLED_STEPS + 1])
    def test_a_counted_loop(self, trips):
        assert_matches(counted_loop(trips))

    def test_a_loop_with_a_host_operator_goes_there_whole(self):
        graph = assert_matches(counted_loop(3, "Mod<fmod = 1>(sum, e)"), ["Loop"])
        assert "Mod inside it" in host_nodes(graph)[0].operation.reason

    def test_a_loop_of_no_turns(self):
        x = np.ones((2, 3), "float32")
        results = interpret(import_model(counted_loop(0), {}), {"x": x})
        assert results["all"].shape == (0, 2, 3)
        np.testing.assert_array_equal(results["y"], x)

    @pytest.mark.parametrize("length", [4, MAX_UNROLLED_STEPS + 1])
    def test_a_scan_with_axes_and_directions(self, length):
        assert_matches(scan(length))

    def test_nested_loops_share_one_limit(self, monkeypatch):
        monkeypatch.setattr("aoe.frontend.importer.scope.MAX_UNROLLED_NODES", 100)
        model = parse("""g (float[2] x) => (float[2] y) <int64 n = {20}> {
            y = Loop(n, "", x) <body = a (int64 i, bool p, float[2] u) => (bool p, float[2] v) {
                v = Loop(n, "", u) <body = b (int64 j, bool q, float[2] s) => (bool q, float[2] t) {
                    t = Neg(s) }> }> }""")
        (node,) = import_model(model, {}).nodes
        assert "unrolls to over" in node.operation.reason

    @pytest.mark.parametrize(
        ("node", "cause"),
        [
            (
                'Loop("", "", x) <body = b (int64 i, bool c, float h) => (bool c, float h) {}>',
                "never ends",
            ),
            (
                """Loop("", "", x) <body = b (int64 i, bool c, float h) => (bool d, float h) {
                    d = Identity(c) }>""",
                "never ends",
            ),
            ('Loop(n, "", x) <body = b (int64 i, bool c) => (bool c) {}>', "takes 2 inputs, not 3"),
            ('Loop(n, "", x)', "'body' is missing"),
        ],
    )
    def test_invalid_loops(self, node, cause):
        assert cause in refusal(parse(f"g (float x) => (float y) <int64 n = {{2}}> {{y = {node}}}"))


class TestStandardFunctions:
    def test_the_users_node_stays_the_origin(self):
        model = one_node("Attention", *[[1, 2, 4, 8]] * 3, opset=23, is_causal=1, name="attend")
        origins = {origin for node in assert_matches(model).nodes for origin in node.origins}
        assert [(origin.name, origin.type) for origin in origins] == [("attend", "Attention")]

    def test_attributes_and_their_defaults_reach_the_body(self):
        assert_matches(one_node("Shrink", [4, 5], bias=0.25))

    def test_a_body_that_needs_the_host_is_not_expanded(self):
        b = ModelBuilder()
        model = b.model(b.node("Bernoulli", b.input("x", [6])))
        [node] = import_model(model, {}).nodes
        assert "RandomUniformLike inside it needs the host" in node.operation.reason
