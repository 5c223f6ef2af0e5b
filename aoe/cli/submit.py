"""`aoe submit`."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace

from aoe.cli import common, jobs
from aoe.client import Client
from aoe.errors import InputError
from aoe.options import TuningOption


def add_arguments(parser: ArgumentParser) -> None:
    common.add_model_flag(parser)
    common.add_option_flags(parser, [name for name in TuningOption.model_fields if name != "jobs"])
    parser.add_argument("--output", "-o", metavar="FILE", help="also download the compiled model")
    parser.add_argument("--no_wait", action="store_true", help="print the job's id, and return")
    jobs.add_service_flag(parser)
    common.add_json_flag(parser)


def run(arguments: Namespace) -> int:
    options = common.options_from(arguments)
    if arguments.no_wait and arguments.output is not None:
        raise InputError("--output needs the job to end. Drop --no_wait, or download it later.")
    output = None if arguments.output is None else common.compiled_path(arguments.output)
    with Client(arguments.service) as client:
        job = client.submit(arguments.model, options)
        if arguments.no_wait and arguments.json:
            common.print_json(job.model_dump(mode="json"))
        elif arguments.no_wait:
            print(job.id)
        else:
            common.print_error(f"Submitted as job {job.id}.")
            jobs.follow(client, job.id, as_json=arguments.json)
        if output is not None:
            client.download(job, output)
            common.print_error(f"Wrote {output}.")
    return 0
