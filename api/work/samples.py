"""Gives the uploads of `sample_input` the forms in which a local tune reads its samples."""

from __future__ import annotations

import zipfile
from pathlib import Path, PurePosixPath

from aoe.api.store.files import StoredFile
from aoe.errors import option_error

_NPY_MAGIC = b"\x93NUMPY"


def sample_path(file: StoredFile, folder: Path, scratch: Path) -> Path:
    """Return the path of an upload that lies in `folder`. No array is read."""
    stem = PurePosixPath(file.name).stem[:100].lstrip(".") or "sample"
    if file.is_single:  # It is stored under its id, which does not tell its format.
        with (folder / file.id).open("rb") as content:
            suffix = ".npy" if content.read(len(_NPY_MAGIC)) == _NPY_MAGIC else ".bin"
        (link := scratch / f"{stem}{suffix}").symlink_to((folder / file.id).absolute())
        return link
    members = [m for m in file.members if not PurePosixPath(m).name.startswith(".")]
    if file.name.lower().endswith(".npz") and all(m.endswith(".npy") for m in members):
        # A lone .npz is a zip archive, and so was unpacked when it arrived.
        with zipfile.ZipFile(path := scratch / f"{stem}.npz", "w") as archive:
            for member in members:
                archive.write(folder / member, member)
        return path
    if len(members) == 1:
        return folder / members[0]
    if len(parents := {PurePosixPath(member).parent for member in members}) != 1:
        fix = "Upload a .npz, .npy or .bin file, or several that are all in one folder."
        raise option_error("sample_input", f"The upload {file.name} holds no samples. {fix}")
    return folder / parents.pop()
