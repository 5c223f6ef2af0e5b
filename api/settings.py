"""The settings of a service or a worker. Each is a flag, and a variable named `AOE_NAME`."""

from __future__ import annotations

import ipaddress
import re
from pathlib import Path
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, Field, field_validator, model_validator

from aoe.kernels.cores import available_cores
from aoe.support import environment

MIB = 1 << 20


class WorkerSettings(BaseModel):
    """The settings of `aoe worker`, which `aoe serve` has too."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    database: str | None = Field(
        default=None,
        repr=False,
        description="a `postgresql://` URL, which holds everything; without it, SQLite and files",
    )
    data: Path = Field(
        default_factory=environment.service_folder,
        validate_default=True,
        description="the folder for jobs and files; with PostgreSQL, only for temporary files",
    )
    jobs: int = Field(
        default_factory=available_cores,
        ge=0,
        le=256,
        description="search processes, by default one per available core; a service may have 0",
    )
    planners: int = Field(default=4, ge=1, le=64, description="models held in memory at once")
    memory_mib: int = Field(
        default=8192, ge=256, le=1 << 30, description="the most memory for one child process"
    )
    step_seconds: float = Field(
        default=900,
        gt=0,
        le=1e6,
        description="the most time for one search, or for the work on a model between searches",
    )
    worker_timeout: float = Field(
        default=15, ge=2, le=3600, description="seconds of silence after which a worker is dead"
    )
    runner: str | None = Field(
        default=None,
        description="a command that times matmuls on this machine's device, as in `aoe tune`",
    )
    runner_soc_version: str | None = Field(
        default=None, description="that device's chip; only its jobs use the runner"
    )
    runner_timeout: float = Field(
        default=300, gt=0, le=1e6, description="the most seconds for one call of the runner"
    )

    @field_validator("database")
    @classmethod
    def _require_postgres(cls, url: str | None) -> str | None:
        if url is not None and not re.match(r"postgres(ql)?(\+psycopg)?://", url):
            raise ValueError("it is not a postgresql:// URL; to use SQLite, give only --data")
        return url

    @field_validator("data")
    @classmethod
    def _make_absolute(cls, folder: Path) -> Path:
        return folder.expanduser().resolve()

    @model_validator(mode="after")
    def _require_the_runners_chip(self) -> Self:
        if bool(self.runner) != bool(self.runner_soc_version):
            raise ValueError("a runner is for one chip, so give both runner and runner_soc_version")
        return self


class ServiceSettings(WorkerSettings):
    """The settings of `aoe serve`: those of a worker, with its address, token and limits."""

    host: str = Field(default="127.0.0.1", description="any but a loopback address needs a token")
    port: int = Field(default=8000, ge=0, le=65535, description="0 takes any free port")
    token: str | None = Field(
        default=None,
        repr=False,
        description="the bearer token; `ps` shows a flag, so set AOE_TOKEN",
    )
    parse_seconds: float = Field(
        default=60, gt=0, le=1e6, description="the most time to check a model that is submitted"
    )
    max_upload_mib: int = Field(
        default=8192, ge=1, description="the largest upload, both as it is sent and unpacked"
    )
    max_upload_files: int = Field(default=4096, ge=1, description="the most files in one upload")
    max_json_kib: int = Field(default=256, ge=1, description="the largest JSON body")
    max_nesting: int = Field(
        default=16, ge=4, le=200, description="the deepest JSON, and the deepest path in an upload"
    )
    max_queue: int = Field(default=1000, ge=1, description="the most jobs that have not ended")
    keep_days: float = Field(
        default=30, ge=0, description="until ended jobs and unused files expire; 0 keeps them"
    )

    @field_validator("token")
    @classmethod
    def _require_a_header_value(cls, token: Any) -> Any:
        if token is not None and not re.fullmatch(r"[!-~]+", token):
            raise ValueError("it must be ASCII with no spaces; try `openssl rand -hex 24`")
        return token

    @model_validator(mode="after")
    def _guard_other_addresses(self) -> Self:
        if self.token is None and not is_loopback(self.host):
            raise ValueError(
                f"other machines could reach '{self.host}', so it needs a token; "
                "set AOE_TOKEN, for instance to the output of `openssl rand -hex 24`"
            )
        return self


def is_loopback(host: str) -> bool:
    """Return whether a host name or address can be reached only from this machine."""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"
