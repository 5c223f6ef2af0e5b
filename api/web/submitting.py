"""The routes that take a model and options: to tune it, to compile it, or to inspect it."""

from __future__ import annotations

from typing import Annotated, Any

from fastapi import APIRouter, Header, Request, Response
from pydantic import BaseModel, ConfigDict, Field, SkipValidation
from starlette.concurrency import run_in_threadpool

from aoe.api.errors import NotFoundError
from aoe.api.store.files import lost_upload_error
from aoe.api.store.jobs import Submission
from aoe.api.web.bodies import read_json
from aoe.api.web.problems import problems
from aoe.api.web.service import CHECK_SUBMISSION, INSPECT_UPLOAD, Service, ServiceDependency
from aoe.api.work.sources import sources_of
from aoe.client.job_status import Job, Kind
from aoe.errors import blaming_option, option_error
from aoe.options import (
    SEARCH_OPTIONS,
    TuningOption,
    changed,
    parse_options,
    require_one_source,
    sample_paths,
)
from aoe.support.validation import validated

router = APIRouter(prefix="/v1", tags=["Jobs"])

IdempotencyKey = Annotated[
    str | None,
    Header(max_length=255, description="A repeat of a request with this key gives the same job."),
]


class JobRequest(BaseModel):
    """A request for a job. An option that names a file takes an upload's id."""

    model_config = ConfigDict(extra="forbid")

    model: str | None = Field(None, description="Its upload's id, unless `options` name several.")
    job_type: SkipValidation[int | str | None] = Field(None, description="Or in `options`.")
    soc_version: SkipValidation[str | None] = Field(None, description="Or in `options`.")
    options: SkipValidation[TuningOption | None] = None


class Inspection(BaseModel, extra="allow"):
    """What `aoe inspect --json` prints, without `tune_command`."""

    model: str
    inputs: list[dict[str, Any]]
    guessed_shapes: dict[str, list[int]] = Field(description="Examples for the open sizes.")
    absent_files: list[str] = Field(description="The external data that the upload lacks.")
    host_operators: list[dict[str, Any]] | None


_INSPECTED_WITH = {"input_shape", "fixed_input", "framework", "weight", "op_name_map"}
_BODY = {"application/json": {"schema": {"$ref": "#/components/schemas/JobRequest"}}}
_ROUTE: dict[str, Any] = {
    "responses": problems(413, 415, 422, 429),
    "openapi_extra": {"requestBody": {"required": True, "content": _BODY}},
}


@router.post("/jobs", status_code=202, **_ROUTE)
async def submit_job(
    request: Request,
    response: Response,
    service: ServiceDependency,
    idempotency_key: IdempotencyKey = None,
) -> Job:
    """Tune a model, and compile it. The options are checked against the model first."""
    return await _submit("tune", request, response, service, idempotency_key)


@router.post("/compilations", status_code=202, **_ROUTE)
async def submit_compilation(
    request: Request,
    response: Response,
    service: ServiceDependency,
    idempotency_key: IdempotencyKey = None,
) -> Job:
    """Compile a model with the bank, and no search. The result is that of `aoe compile --json`."""
    return await _submit("compile", request, response, service, idempotency_key)


@router.post("/inspections", **_ROUTE)
async def inspect_model(request: Request, service: ServiceDependency) -> Inspection:
    """Show a model's inputs, its host operators and its absent weights. This starts no job.

    It takes the options of `aoe inspect`.
    """
    body = validated(JobRequest, await read_json(request, service.settings), noun="field")
    options = _options_of(body)
    if others := sorted(changed(options).keys() - _INSPECTED_WITH):
        raise option_error(others[0], f"An inspection does not use {others[0]}. Drop it.")
    if body.model is None:
        raise option_error("model", "There is no model. Give its upload's id.", "E10007")
    return Inspection(**await run_in_threadpool(_inspect, service, body.model, options))


def _inspect(service: Service, model: str, options: TuningOption) -> Any:
    with sources_of(service.store.files, model, options) as sources, blaming_option("model"):
        return service.read_in_child(sources.name, INSPECT_UPLOAD, sources)


async def _submit(
    kind: Kind, request: Request, response: Response, service: Service, key: str | None
) -> Job:
    body = validated(JobRequest, await read_json(request, service.settings), noun="field")
    options, unused = _options_of(body), []
    require_one_source(body.model, options)
    if options.runner is not None:
        fix = "Drop it; `aoe serve --runner` and `aoe worker --runner` set that."
        raise option_error("runner", f"Bad runner: a service runs no client's command. {fix}")
    if kind == "compile":
        # A job's body may be sent again as it is, so these get a remark and not a refusal.
        given = changed(options)
        unused = sorted(given.keys() & SEARCH_OPTIONS)
        options = parse_options({name: given[name] for name in given if name not in unused})
    elif options.jobs is not None:
        fix = "Drop it; `aoe serve --jobs` and `aoe worker --jobs` set that."
        raise option_error("jobs", f"Bad jobs: a service spreads a job over all its workers. {fix}")
    note = f"Compiling never searches, so it does not use {', '.join(unused)}." if unused else None
    job = await run_in_threadpool(
        _accept, service, Submission(kind, body.model, options, key, note)
    )
    prefix = request.headers.get("x-forwarded-prefix", "").rstrip("/")
    response.headers["Location"] = f"{prefix}/v1/jobs/{job.id}"
    return job


def _options_of(body: JobRequest) -> TuningOption:
    options: Any = {} if body.options is None else body.options
    if not isinstance(options, dict):
        raise option_error("options", 'Bad options: write an object, such as {"job_type": 2}.')
    for name in ("job_type", "soc_version"):
        if (value := getattr(body, name)) is not None and str(
            options.setdefault(name, value)
        ) != str(value):
            raise option_error(name, f"Bad {name}: it has another value in options. Keep one.")
    if (parsed := parse_options(options)).sample_input and not sample_paths(parsed):
        fix = "Upload them with POST /v1/files, and give the id in the answer."
        raise option_error("sample_input", f"Bad sample_input: a job's body holds no arrays. {fix}")
    return parsed


def _accept(service: Service, submission: Submission) -> Job:
    settings, store = service.settings, service.store
    if (id := store.jobs.find_duplicate(submission, settings.max_queue)) is None:
        with (
            sources_of(store.files, submission.model, submission.options) as sources,
            blaming_option("model"),
        ):
            service.read_in_child(sources.name, CHECK_SUBMISSION, submission.kind, sources)
        id = store.jobs.submit(submission, sources.name, settings.max_queue)
        service.node.dispatch(id)
    # The job may be running already, but it is accepted only once it would outlive this process.
    store.jobs.wait_for_uploads(id)
    try:
        return store.jobs.get(id)
    except NotFoundError:
        raise lost_upload_error() from None
