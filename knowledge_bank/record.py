"""A record, which is one tuning result as the bank stores it."""

import json
from typing import Annotated, Any, Literal, get_args

from pydantic import BaseModel, ConfigDict, Field

Name = Annotated[str, Field(min_length=1, max_length=200, pattern=r"^[^\x00]*$")]
Microseconds = Annotated[float, Field(gt=0, allow_inf_nan=False)]
Identity = tuple[str, str, str, str]
"""A record's kind, target, structure and key."""
Kind = Literal["operator", "subgraph", "graph", "device"]
KINDS: list[Kind] = sorted(get_args(Kind))


class Record(BaseModel):
    """The best schedule known for one workload on one target. The bank reads neither."""

    model_config = ConfigDict(frozen=True, extra="forbid", strict=True)

    kind: Kind
    target: Name
    structure: Name
    """A hash of whatever decides which schedules are legal on the target."""
    key: Name
    """A hash of the workload."""
    workload: dict[str, Any]
    schedule: dict[str, Any]
    stamp: Name
    """A hash of whatever else decided the two costs."""
    cost_us: Microseconds
    default_us: Microseconds
    found_by: Name
    """The search method, in words for people."""
    checked: bool = Field(default=False, exclude=True)
    """Whether the costs were worked out for this bank, and not merely claimed. Never exported."""

    @property
    def is_from_device(self) -> bool:
        """Whether it is what a real chip measured under CANN."""
        return self.kind == "device"

    @property
    def identity(self) -> Identity:
        """A bank holds at most one record of each identity."""
        return self.kind, self.target, self.structure, self.key


def canonical(data: Any) -> str:
    """Return JSON text that is the same for equal data."""
    return json.dumps(data, sort_keys=True, separators=(",", ":"))
