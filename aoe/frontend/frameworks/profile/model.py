"""Rebuilds a profile's costliest operators, side by side in one model that is tuned like any."""

from __future__ import annotations

import logging
import os
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Final, NamedTuple, Protocol, TypeVar

import onnx
from onnx import compose, helper, version_converter

from aoe.errors import option_error
from aoe.frontend.frameworks.profile.entries import BLOCKED_FORMATS, entry_of
from aoe.frontend.frameworks.profile.table import Device, Profiled, Table, read_table
from aoe.frontend.frameworks.singleop.entries import EntryError, read_entry
from aoe.frontend.frameworks.singleop.models import checked_model
from aoe.frontend.importer import ModelFile
from aoe.kernels.hardware import Hardware
from aoe.kernels.ir.plan import CONVERSION
from aoe.kernels.registry import kind_of, target_names
from aoe.kernels.target import Target
from aoe.options.targets import find_target

MAX_REBUILT = 200
PRECISION_MODE: Final = "must_keep_origin_dtype"
"""Each operator is timed in the types in which it ran."""

_OPSET = 23
_CLOCK_TOLERANCE = 0.015


class _Named(Protocol):
    @property
    def name(self) -> str: ...


_Part = TypeVar("_Part", bound=_Named)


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

    def check_chip(self, target: Target) -> None:
        """Refuse a target that is no NPU, and warn of one that is not the profile's chip."""
        if target.timing != "simulated":
            message = "A profile is of an Ascend chip. Name that chip in soc_version."
            raise option_error("soc_version", message)
        cores, mhz = self.device
        if not self._could_be_of(own := target.hardware):
            logging.getLogger("aoe").warning(
                "%s was measured on %s cube core(s)%s, but %s has %d at %.0f MHz. Name the chip in "
                "soc_version; %s.",
                *(self.name, cores, f" at {mhz} MHz" if mhz else ""),
                *(target.name, own.cores, own.clock_mhz, self._advice_on_presets()),
            )

    def _could_be_of(self, chip: Hardware) -> bool:
        cores, mhz = self.device
        is_other_clock = mhz and abs(chip.clock_mhz / mhz - 1) > _CLOCK_TOLERANCE
        return (cores or 0) <= chip.cores and not is_other_clock

    def _advice_on_presets(self) -> str:
        simulated = (name for name in target_names() if kind_of(name).timing == "simulated")
        chips = {name: find_target(name).hardware for name in simulated}
        names = [
            name
            for name, chip in chips.items()
            if chip.cores == self.device.cube_cores and self._could_be_of(chip)
        ]
        return f"it looks like {' or '.join(names)}" if names else "`aoe targets` lists them"


def by_operator(parts: Iterable[_Part]) -> defaultdict[str, list[_Part]]:
    """Group the nodes or steps of a `ProfileModel` by the name of their operator's model."""
    groups = defaultdict(list)
    for part in parts:
        groups[part.name.partition("/")[0]].append(part)
    return groups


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
