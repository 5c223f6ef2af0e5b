"""A job's uploads, as the files that the pipeline reads."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING

from aoe.api.errors import NotFoundError
from aoe.api.store.files import Files, StoredFile
from aoe.errors import AoeError, option_error
from aoe.kernels.targets import preset_names
from aoe.options import TuningOption, named_files

if TYPE_CHECKING:
    from aoe.importer import ModelFile


@dataclass(frozen=True, slots=True)
class Sources:
    path: Path
    name: str
    options: TuningOption
    """With paths in place of ids."""
    users_words: dict[str, str] = field(default_factory=dict)
    """What the user calls the paths that a message may hold."""

    def named(self, name: str) -> Sources:
        """The same bytes may have been uploaded under another name since the job was accepted."""
        return replace(self, name=name)

    def read_model(self) -> ModelFile:
        from aoe.importer import read_model

        return replace(read_model(self.path), name=self.name)

    def in_users_words(self, message: str) -> str:
        for ours, theirs in self.users_words.items():
            message = message.replace(ours, theirs)
        return message

    @contextmanager
    def hiding_paths(self) -> Iterator[None]:
        try:
            yield
        except AoeError as error:
            error.args = (self.in_users_words(str(error)),)
            raise


@contextmanager
def sources_of(files: Files, model: str, options: TuningOption, scratch: Path) -> Iterator[Sources]:
    """No value is ever taken for a path on this machine."""
    words: dict[str, str] = {}
    with ExitStack() as stack:

        def place(file: StoredFile, member: str) -> Path:
            folder = stack.enter_context(files.on_disk(file, scratch))
            words.update({f"{folder}/": "", file.id: file.name})
            return folder / member

        paths = {}
        for name, id in named_files(options).items():
            file = _upload(files, name, id)
            if not file.is_single:
                raise option_error(name, f"{name} must be one file. Upload it by itself.")
            paths[name] = str(place(file, file.id))
        file = _upload(files, "model", model)
        member = file.id if file.is_single else _model_among(file)
        name = file.name if file.is_single else PurePosixPath(member).name
        yield Sources(place(file, member), name, options.model_copy(update=paths), words)


def _upload(files: Files, field: str, id: str) -> StoredFile:
    try:
        return files.get(id)
    except NotFoundError:
        message = (
            f"Bad {field}: {id[:80]!r} is not the id of an uploaded file. "
            "Upload the file with POST /v1/files, and give the id in the answer"
        )
        presets = f", or name a preset: {', '.join(preset_names())}" * (field == "soc_version")
        raise option_error(field, f"{message}{presets}.") from None


def _model_among(file: StoredFile) -> str:
    # Archives from macOS have a hidden twin of each file.
    visible = (m for m in file.members if not PurePosixPath(m).name.startswith("."))
    models = [member for member in visible if member.lower().endswith(".onnx")]
    if len(models) != 1:
        raise option_error(
            "model",
            f"The upload {file.name} holds {len(models)} .onnx files. "
            "Upload one model, with its external data.",
        )
    return models[0]
