"""The service's exchange with CANN's bank. The work runs in a child process."""

from __future__ import annotations

import io
import zipfile
from pathlib import Path

from aoe.api.settings import WorkerSettings
from aoe.api.store.state import store_of
from aoe.api.work.banking import reporter_for
from aoe.errors import option_error
from aoe.kernels.registry import is_preset
from aoe.options import parse_options, target_of
from aoe.records.cann.account import account_as_text
from aoe.records.cann.exporting import exports_of
from aoe.records.cann.importing import Imported, chip_for, import_file, is_from_cann
from aoe.records.maintenance import KnownChips
from aoe.records.operators import as_bank_errors

_WRITABLE_FILE = 0o100644 << 16
_UNPACKING = (
    "Unpack this into an empty folder. Over a bank of your own, it would replace that bank's file\n"
    "and lose its records. To keep them, append these lines to it, and run `aoe bank check` on it."
)


def export_for_cann(settings: WorkerSettings, target: str | None, min_gain: float | None) -> bytes:
    """Return a zip archive of the folder that `aoe bank export --format cann` would write."""
    with as_bank_errors():
        bank = store_of(settings).bank
        if target is not None and target not in bank.targets():
            message = f"No record is for '{target}'. Give a chip's full name, such as Ascend910B3."
            raise option_error("target", message)
        exports, skipped = exports_of(bank.scan(target), KnownChips(), min_gain)
    files = {str(export.path_under(Path())): export.text() for export in exports if export.picks}
    files["README.txt"] = f"{_UNPACKING}\n\n{account_as_text(exports, skipped, Path())}\n".encode()
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        for name, text in files.items():
            entry = zipfile.ZipInfo(name)
            entry.external_attr = _WRITABLE_FILE
            archive.writestr(entry, text, zipfile.ZIP_DEFLATED)
    return content.getvalue()


def is_for_cann(path: Path, name: str) -> bool:
    with path.open("rb") as file:
        return is_from_cann(file, name)


def import_from_cann(
    settings: WorkerSettings, path: Path, name: str, soc_version: str | None
) -> Imported:
    """Import one of CANN's files, which the client calls `name`."""
    # Any other value would name a file on this machine.
    if soc_version is not None and not is_preset(soc_version):
        raise option_error("soc_version", "Bad soc_version: name a preset, such as Ascend910B3.")
    given = [target_of(parse_options({"soc_version": soc_version}))] if soc_version else []
    with path.open("rb") as file, as_bank_errors():
        bank, chip = store_of(settings).bank, chip_for(name, given)
        return import_file(bank, file, "The file", chip, reporter_for(path))
