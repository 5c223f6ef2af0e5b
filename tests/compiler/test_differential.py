"""Random graphs from the whole operator table, against ONNX Runtime. See `helpers/differential`."""

from random import Random

import numpy as np
import pytest
from differential.cases import FEATURES, Case, opsets_of
from differential.conditioning import spreads
from differential.draft import Draft
from differential.families import GENERATORS
from differential.judge import Verdict
from differential.survey import survey
from onnx import defs

import aoe.frontend.importer.operators  # noqa: F401  (fills the registry)
from aoe.frontend.importer.registry import LOWERINGS, Lowering

pytestmark = pytest.mark.usefixtures("compile_cache")

NOT_GENERATED = {
    "they draw random numbers": "Bernoulli Multinomial RandomNormal RandomNormalLike "
    "RandomUniform RandomUniformLike",
    "they are not about numbers": "ImageDecoder RegexFullMatch SequenceMap StringConcat "
    "StringNormalizer StringSplit TfIdfVectorizer",
    "ONNX Runtime cannot run them": "CausalConvWithState LinearAttention SwiGLU",
}
BATCHES, BATCH = 10, 25


def assert_no_faults(result):
    print(result.summary())
    assert not result.faults, "\n".join(result.faults)


def test_every_operator_has_a_generator():
    assert set(LOWERINGS) <= set(GENERATORS)
    standard = {each.name for each in defs.get_all_schemas() if not each.domain}
    missing = {name for name in standard - set(GENERATORS) if opsets_of(name)}
    assert missing == set(" ".join(NOT_GENERATED.values()).split())


def test_the_default_seeds_feature_every_operator():
    assert len(FEATURES) <= BATCHES * BATCH


@pytest.mark.parametrize("batch", range(BATCHES))
def test_random_graphs(batch):
    seeds = range(batch * BATCH, (batch + 1) * BATCH)
    assert_no_faults(result := survey(seeds))
    featured = {FEATURES[seed % len(FEATURES)] for seed in seeds}
    assert featured & set(GENERATORS) <= set(result.operators)
    assert not result.misses
    # The allowance for rounding must stay the exception.
    assert result.verdicts["npu32", Verdict.AGREES] >= 0.8 * BATCH


def test_seeds_that_once_failed():
    seeds = [5827, 6182, 6402, 6583, 6643, 6761, 6763, 6788, 7413, 7792, 9135, 9405]
    seeds += [11218, 11710, 12521, 12828, 13263, 13710, 15569]
    assert_no_faults(survey(seeds))


@pytest.mark.acceptance
@pytest.mark.parametrize("first", range(0, 20_000, 1000))
def test_many_random_graphs(first):
    assert_no_faults(result := survey(range(first, first + 1000)))
    assert len(result.misses) <= 5


@pytest.mark.parametrize(
    ("op", "subject", "spoil"),
    [
        ("Softmax", "npu32", lambda y: y * 1.0005),
        ("Conv", "npu16", lambda y: y * 1.03),
        ("ArgMax", "npu16", lambda y: y + 1),
        ("Relu", "npu32", lambda y: y.reshape([1, *y.shape])),
    ],
)
def test_a_wrong_lowering_is_found_and_reduced(monkeypatch, op, subject, spoil):
    apply = Lowering.apply

    def apply_wrongly(lowering, *arguments):
        results = apply(lowering, *arguments)
        return list(map(spoil, results)) if lowering in LOWERINGS[op] else results

    monkeypatch.setattr(Lowering, "apply", apply_wrongly)
    seeds = range(FEATURES.index(op), 4 * len(FEATURES), len(FEATURES))
    fault = next(fault for seed in seeds for fault in survey([seed], [subject]).faults)
    nodes = [line for line in fault.splitlines() if " = " in line]
    assert fault.startswith("Seed ") and len(nodes) == 1 and f"{op}(" in nodes[0]


def test_only_the_elements_that_rounding_can_change_are_left_open():
    g = Draft(Random(0), 17)
    x = g.given(np.array([1.5, 1.5001, 1.75], "float32"), constant_share=0)
    y = g.add("Floor", g.add("Add", x, x))
    case = Case(17, g.nodes, g.values, g.inputs, [y.name])
    assert spreads(case, "float32")[y.name].distances.tolist() == [1, 0, 0]
    assert spreads(case, "float16")[y.name].distances.tolist() == [1, 1, 0]
