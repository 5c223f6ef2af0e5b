"""The routes under `/v1/jobs`, which watch and control a job, and fetch what it made."""

from __future__ import annotations

import json
from itertools import chain
from typing import Annotated, Any
from urllib.parse import quote

from fastapi import APIRouter, Query, Response
from fastapi.responses import HTMLResponse, PlainTextResponse, StreamingResponse
from pydantic import BaseModel

from aoe.api.errors import ConflictError
from aoe.api.store.log import read_log
from aoe.api.store.state import Store
from aoe.api.web.files import BINARY
from aoe.api.web.paging import DEFAULT_LIMIT, Limit
from aoe.api.web.problems import problems
from aoe.api.web.service import ServiceDependency
from aoe.api.work.layer_record import LayerRecord, layer_record
from aoe.api.work.reporting import render_report
from aoe.artifact.accuracy import Accuracy, PrecisionReport
from aoe.client.job_status import Job, State
from aoe.job.report import TuningReport
from aoe.profiling.page import PAGE_POLICY

router = APIRouter(prefix="/v1/jobs", tags=["Jobs"])

_JOB_PROBLEMS, _RESULT_PROBLEMS = problems(404, 422), problems(404, 409, 422)


class JobPage(BaseModel):
    jobs: list[Job]
    next: str | None


class TuneResult(BaseModel):
    """What `aoe tune --json` prints."""

    models: list[TuningReport]


class CompileResult(BaseModel, extra="allow"):
    """What `aoe compile --json` prints."""

    output: str
    timing: str
    calibrated: bool = False
    latency_us: float
    host_us: float = 0
    bank: dict[str, int | list[dict[str, str]]]
    host_operators: list[dict[str, Any]]
    accuracy: Accuracy | None = None
    precision: PrecisionReport | None = None


class CompileResults(BaseModel):
    models: list[CompileResult]


def _response_of(media_type: str, schema: dict[str, str]) -> dict[int | str, dict[str, Any]]:
    return {200: {"content": {media_type: {"schema": schema}}}}


@router.get("", responses=problems(422))
def list_jobs(
    service: ServiceDependency,
    state: State | None = None,
    limit: Limit = DEFAULT_LIMIT,
    cursor: Annotated[
        str | None, Query(pattern="^[0-9]{1,18}$", description="The last page's `next`.")
    ] = None,
) -> JobPage:
    """List the jobs, newest first."""
    found = service.store.jobs.page(state, None if cursor is None else int(cursor), limit + 1)
    following = str(found[limit - 1][0]) if len(found) > limit else None
    return JobPage(jobs=[job for _, job in found[:limit]], next=following)


@router.get("/{id}", responses=_JOB_PROBLEMS)
def get_job(service: ServiceDependency, id: str) -> Job:
    """Show a job's state and progress."""
    return service.store.jobs.get(id)


# Older versions of FastAPI take the postponed annotation `None` for a body.
@router.delete("/{id}", status_code=204, response_model=None, responses=_RESULT_PROBLEMS)
def delete_job(service: ServiceDependency, id: str) -> None:
    """Delete a job with its log, result and compiled model.

    Its records stay in the bank. Cancel a running job first.
    """
    service.store.jobs.delete(id)


@router.post("/{id}/cancel", responses=_RESULT_PROBLEMS)
def cancel_job(service: ServiceDependency, id: str) -> Job:
    """Cancel a job.

    Its running searches stop within two seconds, and its finished ones are kept.
    """
    service.store.jobs.cancel(id)
    return service.store.jobs.get(id)


@router.post("/{id}/reload", responses=_RESULT_PROBLEMS | problems(429))
def reload_job(service: ServiceDependency, id: str) -> Job:
    """Continue a cancelled, failed or interrupted job."""
    service.store.jobs.reload(id, service.settings.max_queue)
    service.node.dispatch(id)
    return service.store.jobs.get(id)


@router.get(
    "/{id}/events",
    response_class=Response,
    responses=_JOB_PROBLEMS | {200: {"content": {"text/event-stream": {}}}},
)
def watch_job(service: ServiceDependency, id: str) -> Response:
    """Stream a job as server-sent events. Each holds the job, and the stream ends when it does."""
    events = service.watcher.events(service.store.jobs.get(id))
    headers = {"X-Accel-Buffering": "no"}
    return StreamingResponse(events, media_type="text/event-stream", headers=headers)


@router.get(
    "/{id}/log",
    response_class=Response,
    responses=_JOB_PROBLEMS | _response_of("text/plain", {"type": "string"}),
)
def get_log(service: ServiceDependency, id: str) -> Response:
    """Show a job's log: its warnings, and where and when each search ran."""
    return PlainTextResponse(read_log(service.store.database, service.store.jobs.get(id).id))


@router.get(
    "/{id}/result",
    response_model=TuneResult | CompileResult | CompileResults,
    responses=_RESULT_PROBLEMS,
)
def get_result(
    service: ServiceDependency,
    id: str,
    explain: Annotated[
        bool, Query(description="For a compilation: add why each kernel missed the bank.")
    ] = False,
) -> Response:
    """Fetch the JSON of `aoe tune`, or for a compilation, of `aoe compile`."""
    text = service.store.jobs.result(id)
    if not explain and service.store.jobs.get(id).kind == "compile":
        result = json.loads(text)
        for model in result.get("models", [result]):
            model["bank"].pop("reasons", None)
        text = json.dumps(result)
    return Response(text, media_type="application/json")


@router.get(
    "/{id}/model",
    response_class=Response,
    responses=_RESULT_PROBLEMS | _response_of("application/octet-stream", BINARY),
)
def download_model(service: ServiceDependency, id: str) -> Response:
    """Download the compiled model as a `.aoem` file, or several models as a tar archive."""
    return _download(service.store, id, "model")


@router.get(
    "/{id}/debug",
    response_class=Response,
    responses=_RESULT_PROBLEMS | _response_of("application/octet-stream", BINARY),
)
def download_debug_files(service: ServiceDependency, id: str) -> Response:
    """Download what `op_debug_level` wrote, as a tar archive."""
    return _download(service.store, id, "debug")


@router.get(
    "/{id}/keep_dtype",
    response_class=Response,
    responses=_RESULT_PROBLEMS | _response_of("application/octet-stream", BINARY),
)
def download_kept_nodes(service: ServiceDependency, id: str) -> Response:
    """Download the `keep_dtype` file of the nodes that `sample_input` showed to need float32."""
    return _download(service.store, id, "keep_dtype")


def _download(store: Store, id: str, kind: str) -> Response:
    file_id, name = store.jobs.download(id, kind)
    file = store.files.get(file_id)
    contents = store.files.read(file)
    first = next(contents, b"")  # An error can still be answered until the first byte is sent.
    headers = {
        "Content-Length": str(file.size),
        "Content-Disposition": f"attachment; filename*=UTF-8''{quote(name, safe='')}",
        "ETag": f'"{file.id}"',
    }
    return StreamingResponse(chain([first], contents), 200, headers, "application/octet-stream")


@router.get(
    "/{id}/report",
    response_class=Response,
    responses=_RESULT_PROBLEMS | problems(429) | _response_of("text/html", {"type": "string"}),
)
def get_report(service: ServiceDependency, id: str) -> Response:
    """Fetch a tune's report, as a self-contained HTML page."""
    result = json.loads(service.store.jobs.result(id))
    if (job := service.store.jobs.get(id)).kind != "tune":
        raise ConflictError("A compilation has no report. Fetch its result, or a tune's report.")
    if job.has_model and job.model is not None:
        file = service.store.files.get(service.store.jobs.download(id, "model")[0])
        with service.store.files.on_disk(file) as folder:
            page = service.read_in_child(
                "the compiled model", render_report, result, folder / file.id
            )
    else:
        page = render_report(result, None)
    policy = f"{PAGE_POLICY}; frame-ancestors 'none'"
    return HTMLResponse(page, headers={"Content-Security-Policy": policy})


@router.get("/{id}/layer", responses=_RESULT_PROBLEMS | problems(429))
def get_layer(service: ServiceDependency, id: str, name: str, type: str) -> LayerRecord:
    """Show a layer's shapes, its default and tuned schedules, and what bounds its time."""
    file = service.store.files.get(service.store.jobs.download(id, "model")[0])
    if service.store.jobs.get(id).model is None:
        raise ConflictError("This job has several models. Submit the layer's model by itself.")
    with service.store.files.on_disk(file) as folder:
        call = layer_record, service.settings, folder / file.id, name, type
        record: LayerRecord = service.read_in_child("the compiled model", *call)
    return record
