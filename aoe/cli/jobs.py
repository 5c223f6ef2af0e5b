"""`aoe jobs` and its actions."""

from __future__ import annotations

from argparse import SUPPRESS, ArgumentParser, Namespace
from collections.abc import Callable, Sequence
from itertools import islice
from typing import get_args

from aoe.cli import common
from aoe.cli.tune import print_report, progress_bar
from aoe.client.client import DEFAULT_URL, Client, require_success
from aoe.client.job_status import Job, State
from aoe.compiler.outputs import compiled_path
from aoe.errors import InputError
from aoe.job.report import report_from_json
from aoe.kernels.runner import timing_label
from aoe.support.figures import rounded

_LISTED = 20


def add_service_flag(parser: ArgumentParser, default: str | None = None) -> None:
    parser.add_argument(
        "--service",
        metavar="URL",
        default=default,
        help="The service's address. Its token is read from AOE_TOKEN. "
        f"Default: AOE_SERVICE, or else {DEFAULT_URL}.",
    )


def add_arguments(parser: ArgumentParser) -> None:
    actions = parser.add_subparsers(title="actions", metavar="ACTION")

    def add(name: str, act: Callable[[Client, Namespace], None], summary: str) -> ArgumentParser:
        action = actions.add_parser(name, help=summary, description=summary)
        action.set_defaults(act=act)
        if act is not _list:
            action.add_argument("id", help="The job's id.")
        # These may also come before the action, and a default here would overwrite them.
        add_service_flag(action, SUPPRESS)
        action.add_argument(
            "--json", action="store_true", default=SUPPRESS, help="Print JSON in place of text."
        )
        return action

    listing = add("list", _list, "List the jobs, newest first. This is the default.")
    add("show", _show, "Show one job.")
    add("wait", _wait, "Follow a job until it ends, and print its result.")
    add("log", _log, "Print a job's log.")
    add("cancel", _cancel, "Stop a job, and keep what it has finished.")
    add("reload", _reload, "Continue a cancelled, failed or interrupted job.")
    add("delete", _delete, "Delete a job that has ended, and its compiled model.")
    download = add("download", _download, "Save a job's compiled model.")
    download.add_argument(
        "--output", "-o", required=True, metavar="FILE", help="The file to write."
    )
    add_service_flag(parser)
    common.add_json_flag(parser)
    for each, default in ((parser, None), (listing, SUPPRESS)):
        each.add_argument(
            "--state",
            choices=get_args(State),
            default=default,
            help="List only the jobs in this state. Default: all.",
        )
        each.add_argument(
            "--limit", type=int, default=default, help=f"The most jobs to list. Default: {_LISTED}."
        )
    parser.set_defaults(act=_list)


def run(arguments: Namespace) -> int:
    if arguments.act is not _list and (arguments.state or arguments.limit is not None):
        raise InputError("--state and --limit are for listing jobs. Drop them.")
    with Client(arguments.service) as client:
        arguments.act(client, arguments)
    return 0


def follow(client: Client, id: str, *, as_json: bool, shows_progress: bool = True) -> None:
    """Wait for a job and print its result. Raise `ServiceError` unless it succeeds."""
    shown: set[str | None] = {None}
    try:
        with progress_bar(is_wanted=shows_progress) as on_progress:
            for job in client.watch(id):
                on_progress(job.progress.done, job.progress.total)
                for remark in (*job.warnings, job.note):
                    if remark not in shown:
                        common.print_error(f"warning: {remark}")
                        shown.add(remark)
    except KeyboardInterrupt:
        raise KeyboardInterrupt(f"The job goes on. To stop it:\n  aoe jobs cancel {id}") from None
    require_success(job)
    if as_json:
        common.print_json(client.result(id))
    elif job.kind == "tune":
        for report in client.result(id)["models"]:
            print_report(report_from_json(report))
    else:
        _print_table([job])


def _list(client: Client, arguments: Namespace) -> None:
    limit = _LISTED if arguments.limit is None else arguments.limit
    if not 0 < limit <= 10**9:
        raise InputError(f"--limit {limit} is out of range. Give 1 or more.")
    found = list(islice(client.jobs(arguments.state), limit + 1))
    if arguments.json:
        common.print_json({"jobs": [job.model_dump(mode="json") for job in found[:limit]]})
    elif not found:
        print("No jobs.")
    else:
        _print_table(found[:limit])
        if len(found) > limit:
            print("There are older jobs. --limit lists more.")


def _show(client: Client, arguments: Namespace) -> None:
    _print_job(client.job(arguments.id), arguments)


def _wait(client: Client, arguments: Namespace) -> None:
    follow(client, arguments.id, as_json=arguments.json)


def _log(client: Client, arguments: Namespace) -> None:
    lines = client.log(arguments.id).rstrip("\n")
    if arguments.json:
        common.print_json({"log": lines.split("\n")})
    else:
        common.print_text(lines)


def _cancel(client: Client, arguments: Namespace) -> None:
    _print_job(client.cancel(arguments.id), arguments)


def _reload(client: Client, arguments: Namespace) -> None:
    _print_job(client.reload(arguments.id), arguments)


def _delete(client: Client, arguments: Namespace) -> None:
    client.delete(arguments.id)
    _report(arguments, {"deleted": arguments.id}, f"Deleted job {arguments.id}.")


def _download(client: Client, arguments: Namespace) -> None:
    client.download(
        arguments.id, output := _download_path(client.job(arguments.id), arguments.output)
    )
    _report(arguments, {"output": output}, f"Wrote {output}.")


def _download_path(job: Job, given: str) -> str:
    is_archive = job.model is None
    return given.removesuffix(".tar") + ".tar" if is_archive else compiled_path(given)


def _report(arguments: Namespace, document: object, text: str) -> None:
    if arguments.json:
        common.print_json(document)
    else:
        common.print_text(text)


def _print_job(job: Job, arguments: Namespace) -> None:
    if arguments.json:
        common.print_json(job.model_dump(mode="json"))
        return
    _print_table([job])
    for remark in filter(None, (job.error, job.note, *job.warnings)):
        common.print_text(remark)


def _print_table(jobs: Sequence[Job]) -> None:
    rows = [
        [
            *(job.id, job.kind, job.name, job.state),
            f"{job.created_at.astimezone():%Y-%m-%d %H:%M}",
            f"{job.progress.done}/{job.progress.total}",
            f"{rounded(job.summary.tuned_us)} us {timing_label(job.summary)}"
            if job.summary
            else "",
        ]
        for job in jobs
    ]
    common.print_table(["id", "kind", "model", "state", "submitted", "tasks", "time"], rows, left=5)
