"""What `aoe verify` found, and what it could not check."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from typing import Any, NamedTuple

from aoe.artifact.accuracy import Accuracy
from aoe.verify.compare import Agreement


class Peak(NamedTuple):
    """The largest magnitude that the source model has in a tensor which is stored as float16."""

    value: float
    node: str


@dataclass(frozen=True, slots=True)
class Layer:
    """A tensor of the model, with the node that computes it and its worst agreement."""

    name: str
    type: str
    tensor: str
    agreement: Agreement
    gear: str | None = None
    is_on_host: bool = False

    @property
    def failure(self) -> str:
        gear = f" of gear {self.gear}" if self.gear else ""
        where = f"from the source model, in tensor '{self.tensor}'{gear}: {self.agreement.fault}."
        if not self.is_on_host:
            return f"Node '{self.name}' ({self.type}) is the first to differ {where}"
        return (
            f"The host's region that starts at node '{self.name}' ({self.type}) is the first to "
            f"differ {where} The host is ONNX Runtime too, so the region probably magnifies small "
            "errors in its inputs."
        )


@dataclass(frozen=True, slots=True)
class Verification:
    """The result of checking a compiled model's schedules, and its tensors against the source."""

    schedule_faults: Sequence[str]
    layers: Sequence[Layer]
    """The layers in running order, then the outputs. There are none if a schedule is at fault."""
    samples: int
    kernels: int
    compared_kernels: int
    """The number of kernels whose result is a tensor of the source model."""
    keep_dtype: Sequence[str] | None = None
    """The suggested nodes to keep in the model's precision, with which it was found to pass."""
    custom_operators: Sequence[str] = ()
    """The source's custom operators, which numpy computed for ONNX Runtime."""
    accuracy: Accuracy = field(default_factory=Accuracy)
    made_up_inputs: bool = False
    float16_peak: Peak | None = None
    host_nodes: Sequence[str] = ()
    """The nodes that run on the host, where ONNX Runtime is no independent check."""
    random_nodes: Sequence[str] = ()
    """Those of them whose results are random, and were taken from the reference."""
    unchecked: str | None = None
    """Why the comparison shows nothing, if so."""
    has_branches: bool = False
    """Whether the inputs decide which steps run, so that some may not have."""

    @property
    def failure(self) -> str | None:
        """A message about the first thing that is wrong, or None."""
        faults = (layer.failure for layer in self.layers if layer.agreement.fault)
        return next(iter(self.schedule_faults), None) or next(faults, self.unchecked)

    @property
    def passed(self) -> bool:
        return self.failure is None

    @property
    def lowest_cosine(self) -> float | None:
        cosines = (layer.agreement.cosine for layer in self.layers)
        return min((cosine for cosine in cosines if cosine is not None), default=None)

    def to_json(self) -> dict[str, Any]:
        layers = [
            {"name": layer.name, "type": layer.type, "tensor": layer.tensor, "gear": layer.gear}
            | asdict(layer.agreement)
            for layer in self.layers
        ]
        verdict = {"passed": self.passed, "failure": self.failure}
        return (
            verdict
            | asdict(self)
            | {
                "lowest_cosine": self.lowest_cosine,
                "layers": layers,
                "float16_peak": self.float16_peak and self.float16_peak._asdict(),
            }
        )
