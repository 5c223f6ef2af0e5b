"""A service's job, as the service describes it and as `Client` returns it."""

from __future__ import annotations

from datetime import datetime
from typing import Any, Literal, TypeAlias

from pydantic import BaseModel, ConfigDict, Field

State: TypeAlias = Literal["queued", "running", "interrupted", "cancelled", "failed", "succeeded"]
Kind: TypeAlias = Literal["tune", "compile"]


class Progress(BaseModel):
    """How many of a job's searches are done. Each stage adds its own to the total."""

    done: int
    total: int
    seconds_left: float | None = Field(description="A guess, for the searches known so far.")


class Summary(BaseModel):
    """A job's times, in microseconds for one inference of the whole batch.

    For several models, each time is their sum.
    """

    target: str
    timing: Literal["simulated", "measured"]
    calibrated: bool = False
    default_us: float | None = Field(description="Only a tune has it.")
    tuned_us: float


class Job(BaseModel):
    """A job of the service, as it was when it was fetched."""

    model_config = ConfigDict(frozen=True)

    id: str
    kind: Kind
    state: State
    model: str | None = Field(description="The id of its upload, unless the options name several.")
    name: str = Field(description="The model's file name.")
    options: dict[str, Any] = Field(description="Those that differ from their defaults.")
    progress: Progress
    error: str | None
    note: str | None = Field(description="What else to know, such as why it is not moving.")
    warnings: list[str] = Field(default=[], description="All so far, whatever the option `log` is.")
    summary: Summary | None
    has_model: bool = Field(description="Whether there is a compiled model to download.")
    created_at: datetime
    started_at: datetime | None = Field(description="Since it was last reloaded.")
    ended_at: datetime | None
    run_seconds: float | None = Field(
        default=None, description="Once it has ended, how long it ran, over all its reloads."
    )

    @property
    def has_ended(self) -> bool:
        """Whether the job has ended. An interrupted job has not, if it only lacks a worker."""
        return self.ended_at is not None
