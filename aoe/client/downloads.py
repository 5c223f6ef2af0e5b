"""Downloads of what a service's job made, to where a local tune would have written it."""

from __future__ import annotations

import os
import shutil
import tarfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path, PurePosixPath
from tempfile import TemporaryFile

import httpx

from aoe.client.connection import Connection, RetryWindow
from aoe.client.job_status import Job
from aoe.compiler.outputs import keep_dtype_path, output_path
from aoe.options import TuningOption, has_several_models
from aoe.support import environment
from aoe.support.files import make_folder, replacing

_RETRY_SECONDS = 60


def save_outputs(service: Connection, job: Job, options: TuningOption) -> str | None:
    """Save a job's files, and return the path of the compiled model or of the folder of several."""
    if options.op_debug_level:
        _unpack(service, f"/v1/jobs/{job.id}/debug", environment.results_folder() / "kernel_meta")
    if options.output and has_several_models(options):
        _unpack(service, f"/v1/jobs/{job.id}/model", Path(options.output).expanduser())
        return options.output
    if path := output_path(options, job.name):
        make_folder(Path(path).parent)
        download(service, f"/v1/jobs/{job.id}/model", path)
        if options.sample_input and _has_kept_nodes(service, job):
            download(service, f"/v1/jobs/{job.id}/keep_dtype", keep_dtype_path(path, options))
    return path


def download(service: Connection, route: str, path: str | os.PathLike[str]) -> None:
    """Save a route's answer as a file."""
    with _answer(service, route) as response, replacing(path) as file:
        file.writelines(response.iter_bytes())


@contextmanager
def _answer(service: Connection, route: str) -> Iterator[httpx.Response]:
    """Ask for a download until it begins, since a job's result may come before its files."""
    retries, response = RetryWindow(_RETRY_SECONDS), None
    with ExitStack() as stack:
        while response is None:
            with retries.suppressing_outage():
                response = stack.enter_context(service.stream("GET", route))
        yield response


def _has_kept_nodes(service: Connection, job: Job) -> bool:
    result = service.json("GET", f"/v1/jobs/{job.id}/result")
    return bool((result.get("models", [result])[0].get("precision") or {}).get("keep_dtype"))


def _unpack(service: Connection, route: str, folder: Path) -> None:
    """Download an archive, and unpack it by base names so that no entry leaves the folder."""
    with TemporaryFile() as archive:
        with _answer(service, route) as response:
            archive.writelines(response.iter_bytes())
        archive.seek(0)
        make_folder(folder)
        with tarfile.open(fileobj=archive) as tar:
            for entry in tar:
                if entry.isfile() and (source := tar.extractfile(entry)):
                    with replacing(folder / PurePosixPath(entry.name).name) as file:
                        shutil.copyfileobj(source, file)
