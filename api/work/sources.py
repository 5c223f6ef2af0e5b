"""A job's uploads, as the files that the pipeline reads."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path, PurePosixPath
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING

from aoe.api.errors import NotFoundError
from aoe.api.store.files import Files, StoredFile
from aoe.api.work.samples import sample_path
from aoe.errors import AoeError, option_error
from aoe.kernels.registry import target_names
from aoe.options import TuningOption, named_files, sample_paths, source_option, with_bypass_applied

if TYPE_CHECKING:
    from aoe.frontend.importer import ModelFile

_MODEL_SUFFIXES = (".onnx", ".pb", ".prototxt", ".air", ".mindir")
_ADVICE_FOR_UPLOADS = {
    "Put that file beside the model.": "Upload that file together with the model.",
    "Put that file beside it.": "Upload that file together with the model.",
}


@dataclass(frozen=True, slots=True)
class Sources:
    """The local files of a job's models, and its options with local paths."""

    path: Path | None
    """The model's file, or None if the options name several models."""
    name: str
    options: TuningOption
    """The job's options, with local paths in place of the uploads' ids."""
    display_names: dict[str, str] = field(default_factory=dict)
    """The user's name for each path that a message may hold."""

    def named(self, name: str) -> Sources:
        """Return a copy with the job's name, as the same bytes may since have got another."""
        return replace(self, name=name)

    def models(self) -> Iterator[tuple[ModelFile, TuningOption]]:
        """Yield each model with its own options. Only a child process may read them."""
        from aoe.frontend.sources import ModelCollection, read_source

        options = with_bypass_applied(self.options)
        if self.path is not None:
            yield read_source(self.path, options, self.name), options
            return
        several = ModelCollection(options)
        for file, own in map(several.read, several.names):
            yield (replace(file, name=self.name) if options.profile else file), own
        several.warn_of_unused_shapes()

    def with_display_names(self, message: str) -> str:
        """Replace this machine's paths in a message by the names that the user gave."""
        for ours, theirs in self.display_names.items():
            message = message.replace(ours, theirs)
        return message

    @contextmanager
    def hiding_paths(self) -> Iterator[None]:
        """Apply `with_display_names` to any error of ours that the block raises."""
        try:
            yield
        except AoeError as error:
            error.args = (self.with_display_names(str(error)),)
            raise


@contextmanager
def sources_of(files: Files, model: str | None, options: TuningOption) -> Iterator[Sources]:
    """Put a job's uploads on disk. No option's value is ever taken for a path on this machine."""
    words = dict(_ADVICE_FOR_UPLOADS)
    with ExitStack() as stack:

        def place(file: StoredFile, member: str) -> Path:
            folder = stack.enter_context(files.on_disk(file))
            words.update({f"{folder}/": "", str(folder): file.name, file.id: file.name})
            return folder / member

        uploads = {
            option: _upload(files, option, id) for option, id in named_files(options).items()
        }
        paths = {
            option: str(place(file, _member_for(option, file))) for option, file in uploads.items()
        }
        samples = []
        for id in sample_paths(options):
            upload = _upload(files, "sample_input", id)
            scratch = stack.enter_context(TemporaryDirectory(prefix="aoe-sample-"))
            words[f"{scratch}/"] = ""
            samples.append(str(sample_path(upload, place(upload, ""), Path(scratch))))
        options = options.model_copy(update={**paths, "sample_input": tuple(samples)})
        if model is None:
            yield Sources(None, _name_of(uploads[source_option(options) or ""]), options, words)
            return
        file = _upload(files, "model", model)
        member = file.id if file.is_single else _only_model_in(file)
        name = file.name if file.is_single else PurePosixPath(member).name
        yield Sources(place(file, member), name, options, words)


def _name_of(source: StoredFile) -> str:
    """Name a job by its upload. Files that came together have only the name of the first."""
    others = len(_models_in(source)) - 1
    is_one_of_them = any(PurePosixPath(member).name == source.name for member in source.members)
    return f"{source.name} and {others} more" if is_one_of_them and others > 0 else source.name


def _upload(files: Files, field: str, id: str) -> StoredFile:
    try:
        return files.get(id)
    except NotFoundError:
        message = (
            f"Bad {field}: {id[:80]!r} is not the id of an uploaded file. "
            "Upload the file with POST /v1/files, and give the id in the answer"
        )
        if field == "soc_version":
            message += f", or name a preset: {', '.join(target_names())}"
        raise option_error(field, f"{message}.") from None


def _member_for(option: str, file: StoredFile) -> str:
    if option != "model_path":
        if not file.is_single:
            raise option_error(option, f"{option} must be one file. Upload it by itself.")
        return file.id
    folders = {str(PurePosixPath(member).parent) for member in _models_in(file)}
    if len(folders) != 1:
        fix = "Upload several models as files or as an archive, all in one folder."
        raise option_error(option, f"The upload {file.name} is not a folder of models. {fix}")
    return folders.pop()


def _models_in(file: StoredFile) -> list[str]:
    # Archives from macOS have a hidden twin of each file.
    visible = (m for m in file.members if not PurePosixPath(m).name.startswith("."))
    return [member for member in visible if member.lower().endswith(_MODEL_SUFFIXES)]


def _only_model_in(file: StoredFile) -> str:
    models = _models_in(file)
    # ONNX's external data and its test tensors may end in .pb.
    models = [member for member in models if member.lower().endswith(".onnx")] or models
    if len(models) != 1:
        fix = "Upload one, with its external data, or give the upload as model_path."
        raise option_error("model", f"The upload {file.name} holds {len(models)} models. {fix}")
    return models[0]
