"""Bank keys depend on the table of stored names, and not on Python's names."""

import json
from dataclasses import dataclass, fields, is_dataclass, make_dataclass, replace
from typing import get_args

import pytest
from paths import DATA
from pydantic import TypeAdapter
from workloads import half, workload_of

from aoe.kernels.errors import ShapeError
from aoe.kernels.ir import control, primitives, stored_names
from aoe.kernels.ir.graph import HostProgram
from aoe.kernels.ir.manual import script
from aoe.kernels.ir.manual.primitive import Handwritten
from aoe.kernels.ir.plan import Kernel, PlanStep, PlanTensor
from aoe.kernels.ir.primitives import PRIMITIVES, Concat, Primitive, Slide
from aoe.kernels.ir.stored_names import stored_field_names, stored_name, to_stored
from aoe.kernels.ir.workload import Step, TensorType, Workload


def dataclasses_in(module):
    classes = (each for each in vars(module).values() if isinstance(each, type))
    return [each for each in classes if is_dataclass(each) and each.__module__ == module.__name__]


ALL_PRIMITIVES = [*(k for k in dataclasses_in(primitives) if issubclass(k, Primitive)), Handwritten]
WITH_FIELDS = [*ALL_PRIMITIVES, *dataclasses_in(script), PlanTensor, Slide, Step, TensorType]
CONTROLS = [kind for kind in dataclasses_in(control) if kind is not control.Control]
WITH_NAMES = [
    *ALL_PRIMITIVES,
    *CONTROLS,
    HostProgram,
    *(k for k in get_args(PlanStep) if k is not Kernel),
]


def joining(primitive):
    return workload_of([half((2, 16)), half((3, 16))], [(primitive, 0, 1)])


@pytest.mark.parametrize("kind", WITH_FIELDS, ids=lambda kind: kind.__name__)
def test_every_field_has_a_stored_name_of_its_own(kind):
    names = stored_field_names(kind)
    assert set(names) == {field.name for field in fields(kind) if field.compare}
    assert len(set(names.values())) == len(names)
    if issubclass(kind, Primitive):  # Its fields are stored beside those of its step.
        assert set(names.values()).isdisjoint(stored_field_names(Step).values())


def test_the_tables_list_exactly_the_stored_classes():
    assert set(stored_names.FIELDS) == {kind.__name__ for kind in WITH_FIELDS}
    assert set(stored_names.CLASSES) == {kind.__name__ for kind in WITH_NAMES}
    assert len(set(map(stored_name, WITH_NAMES))) == len(WITH_NAMES)
    assert {*PRIMITIVES.values(), Handwritten} == set(ALL_PRIMITIVES)


@pytest.mark.parametrize("source", ["bank_v1.jsonl", "graph_v1/bank.jsonl"])
def test_released_workloads_keep_their_form_and_their_keys(source):
    records = map(json.loads, (DATA / source).read_text().splitlines())
    operators = [record for record in records if record["kind"] == "operator"]
    assert operators
    for record in operators:
        workload = Workload.from_json(record["workload"])
        assert (workload.key, workload.to_json()) == (record["key"], record["workload"])


def test_renaming_a_primitive_and_its_field_changes_no_key(monkeypatch):
    def result_shape(self, shapes):
        return Concat(self.dim).result_shape(shapes)

    renamed = make_dataclass(
        "Cat", [("dim", int)], namespace={"result_shape": result_shape}, frozen=True
    )
    old = joining(Concat(0))
    monkeypatch.setitem(stored_names.CLASSES, "Cat", "Concat")
    monkeypatch.setitem(stored_names.FIELDS, "Cat", {"dim": "axis"})
    monkeypatch.setitem(PRIMITIVES, "Concat", renamed)
    new = Workload.from_json(old.to_json())
    assert new.head.primitive == renamed(dim=0)
    assert (new.key, new.describe()) == (old.key, old.describe())


def test_a_renamed_field_of_a_script_is_read_and_written_by_its_stored_name(monkeypatch):
    monkeypatch.setitem(stored_names.FIELDS, "Tensor", {"dims": "shape"})
    renamed = script.read_by_stored_names(make_dataclass("Tensor", [("dims", tuple[int, ...])]))
    tensor = TypeAdapter(renamed).validate_python({"shape": [2, 3]})
    assert (tensor.dims, to_stored(tensor)) == ((2, 3), {"shape": [2, 3]})


def test_a_new_field_stays_out_of_the_key_while_at_its_default(monkeypatch):
    old = joining(Concat(0))

    @dataclass(frozen=True)
    class Wider(Concat):
        alignment: int = 1

    monkeypatch.setitem(stored_names.CLASSES, "Wider", "Concat")
    monkeypatch.setitem(stored_names.FIELDS, "Wider", {"axis": "axis"})
    monkeypatch.setitem(stored_names.OPTIONAL_FIELDS, "Wider", {"alignment": "align"})
    monkeypatch.setitem(PRIMITIVES, "Concat", Wider)
    same, other = joining(Wider(0)), joining(Wider(0, alignment=8))
    assert same.key == old.key != other.key
    assert [Workload.from_json(each.to_json()) for each in (old, other)] == [same, other]


def test_a_custom_operators_revision_is_in_the_key():
    plain = joining(Concat(0))
    revised = replace(plain, steps=(replace(plain.head, revision="abc"),))
    assert revised.key != plain.key
    assert Workload.from_json(revised.to_json()) == revised


@pytest.mark.parametrize(
    ("change", "message"),
    [({"dim": 0}, "unknown field 'dim'"), ({"primitive": "Cat"}, "no primitive 'Cat'")],
)
def test_an_unknown_name_is_reported(change, message):
    data = joining(Concat(0)).to_json()
    data["steps"][0] |= change
    with pytest.raises(ShapeError, match=message):
        Workload.from_json(data)
