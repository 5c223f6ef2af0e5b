"""The routes `/healthz`, `/v1/status` and `/metrics`."""

from __future__ import annotations

import time
from collections.abc import Iterator
from contextlib import suppress
from typing import Literal, get_args

from fastapi import APIRouter, Response
from prometheus_client import (
    CONTENT_TYPE_LATEST,
    CollectorRegistry,
    Histogram,
    ProcessCollector,
    generate_latest,
)
from prometheus_client.metrics_core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector
from pydantic import BaseModel
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from aoe.api.errors import OutageError
from aoe.api.store.engines import LockedError
from aoe.api.store.state import Store
from aoe.api.web.problems import problem
from aoe.api.web.service import ServiceDependency
from aoe.client.job_status import State
from aoe.kernels.registry import DEFAULT_TARGET, target_names
from aoe.knowledge_bank.errors import StorageError

router = APIRouter(tags=["Monitoring"])

_registry = CollectorRegistry()
ProcessCollector(registry=_registry)
_requests = Histogram(
    "aoe_http_request_seconds",
    "Measured time until the answer starts.",
    ["route", "status"],
    buckets=(0.01, 0.05, 0.25, 1, 5, 30),
    registry=_registry,
)


class Health(BaseModel):
    status: Literal["ok"] = "ok"


class Status(BaseModel):
    workers: int
    processes: int
    jobs: dict[str, int]
    targets: list[str]
    default_target: str


@router.get("/healthz", response_model=Health, openapi_extra={"security": []})
def check_health(service: ServiceDependency) -> Health | Response:
    """Check that the service answers, and that its database takes writes. This needs no token."""
    try:
        service.node.require_health()
    except LockedError as error:
        return problem(503, str(error))
    except OutageError:
        return problem(503, "The job database cannot be used.")
    return Health()


@router.get("/v1/status")
def get_status(service: ServiceDependency) -> Status:
    """Show the fleet's size, the number of jobs in each state, and the preset chips."""
    return _status(service.store)


@router.get("/metrics", response_class=Response, responses={200: {"content": {"text/plain": {}}}})
def get_metrics(service: ServiceDependency) -> Response:
    """Fetch the metrics, in Prometheus's text format."""
    text = generate_latest(_registry) + generate_latest(_Gauges(service.store))
    return Response(text, media_type=CONTENT_TYPE_LATEST)


def _status(store: Store) -> Status:
    sizes = [member.processes for member in store.fleet.members().values() if member.processes]
    return Status(
        workers=len(sizes),
        processes=sum(sizes),
        jobs=dict.fromkeys(get_args(State), 0) | store.jobs.counts(),
        targets=target_names(),
        default_target=DEFAULT_TARGET,
    )


class _Gauges(Collector):
    """Gauges that are read from the database, and so cover the whole fleet."""

    def __init__(self, store: Store) -> None:
        self._store = store

    def collect(self) -> Iterator[Metric]:
        is_up = False
        with suppress(OutageError, StorageError):
            self._store.database.require_unlocked()
            status = _status(self._store)
            jobs = GaugeMetricFamily("aoe_jobs", "Jobs, by state.", labels=["state"])
            for state, count in status.jobs.items():
                jobs.add_metric([state], count)
            yield jobs
            yield GaugeMetricFamily("aoe_workers", "Live workers.", status.workers)
            yield GaugeMetricFamily("aoe_search_processes", "Their processes.", status.processes)
            waiting = self._store.tasks.count_waiting()
            yield GaugeMetricFamily("aoe_open_tasks", "Searches that wait or run.", waiting)
            yield GaugeMetricFamily("aoe_bank_records", "Records.", self._store.bank.count())
            is_up = True
        yield GaugeMetricFamily("aoe_database_up", "Whether the database answers.", is_up)


class RequestTimer:
    """Middleware that records how long each request waits for the start of its answer."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        started = time.monotonic()

        async def send_and_count(message: Message) -> None:
            if message["type"] == "http.response.start":
                route = getattr(scope.get("route"), "name", "none")
                _requests.labels(route, message["status"]).observe(time.monotonic() - started)
            await send(message)

        await self._app(scope, receive, send_and_count)
