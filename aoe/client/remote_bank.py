"""Compilation on this machine with a service's bank."""

from __future__ import annotations

from pathlib import Path
from tempfile import TemporaryDirectory

from aoe.client.connection import Connection
from aoe.errors import ServiceError
from aoe.frontend.importer import ModelSource
from aoe.knowledge_bank.errors import RecordError
from aoe.knowledge_bank.exchange import read_lines
from aoe.options import TuningOption, target_of
from aoe.precision.tuner import compile_checked
from aoe.records.operators import open_bank
from aoe.runtime.model import CompiledModel


def compile_with_service(
    service: Connection, model: ModelSource, options: TuningOption
) -> CompiledModel:
    """Download the target's records into a temporary bank, and compile a model with it."""
    query = {"target": target_of(options).name}
    with TemporaryDirectory(prefix="aoe-bank-") as folder, open_bank(Path(folder)) as bank:
        with Path(folder, "export").open("w+b") as export:
            with service.stream("GET", "/v1/bank/export", params=query) as response:
                export.writelines(response.iter_bytes())
            export.seek(0)
            try:
                # These come unchecked, so the compile checks each one that it uses, and costs it.
                bank.offer((record for _, record in read_lines(export)), lambda new, old: True)
            except RecordError as error:
                raise ServiceError(f"Cannot read the bank of {service.url}: {error}.") from None
        return compile_checked(model, options, bank)
