"""Rebuilds a profile's costliest operators, side by side in one model that is tuned like any."""

from __future__ import annotations

import os
import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import onnx
from onnx import compose, helper, version_converter

from aoe.frontend.frameworks.profile.entries import BLOCKED_FORMATS, entry_of
from aoe.frontend.frameworks.profile.table import Device, Profiled, Table, read_table
from aoe.frontend.frameworks.singleop.entries import EntryError, read_entry
from aoe.frontend.frameworks.singleop.models import checked_model
from aoe.frontend.importer import ModelFile
from aoe.kernels.ir.plan import CONVERSION

MAX_REBUILT = 200
_OPSET = 23


class Rebuilt(NamedTuple):
    """A profiled operator, with its model or else the reason why it has none."""

    operator: Profiled
    file: ModelFile | None
    reason: str = ""

    def counts(self, kernel_type: str) -> bool:
        """Return whether its measured time covers a kernel of its model.

        Where its operands are in blocked formats, their conversions have rows of their own.
        """
        operands = (*self.operator.signature.inputs, *self.operator.signature.outputs)
        return kernel_type != CONVERSION or all(x.format not in BLOCKED_FORMATS for x in operands)


@dataclass(frozen=True, slots=True)
class ProfileModel(ModelFile):
    """The operators of a profile. Each one's nodes are named after its model, and then a slash."""

    rebuilt: list[Rebuilt] = field(default_factory=list)
    device: Device = Device(None, None)  # noqa: RUF009 - a tuple


def read_profile(path: str, dtypes: Collection[str] = ()) -> ProfileModel:
    table = read_table(path)
    rebuilt = list(rebuild(table, dtypes))
    graph = helper.make_graph([], "profile", [], [])
    for file in filter(None, (each.file for each in rebuilt)):
        model = version_converter.convert_version(file.proto, _OPSET)
        own = compose.add_prefix_graph(model.graph, f"{file.name}/")
        for part in ("node", "input", "output", "initializer"):
            getattr(graph, part).extend(getattr(own, part))
    proto = helper.make_model(graph, opset_imports=[onnx.OperatorSetIdProto(version=_OPSET)])
    return ProfileModel(proto, os.path.basename(path), None, rebuilt=rebuilt, device=table.device)


def rebuild(table: Table, dtypes: Collection[str] = ()) -> Iterator[Rebuilt]:
    """Yield every operator, with a model for the costliest of those that can have one."""
    room = MAX_REBUILT
    for operator in table.operators:
        name = f"{re.sub(r'[^A-Za-z0-9]', '', operator.signature.type)}_line_{operator.line}"
        if not room:
            yield Rebuilt(operator, None, f"{MAX_REBUILT} costlier operators were rebuilt")
            continue
        try:
            file = checked_model(read_entry(0, entry_of(operator.signature, name, dtypes)), name)
        except (ValueError, EntryError) as error:
            yield Rebuilt(operator, None, str(error))
        else:
            room -= 1
            yield Rebuilt(operator, file)
