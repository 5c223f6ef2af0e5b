"""The one place where a model is loaded and run in ONNX Runtime."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

from aoe.frontend.host.deadline import run_options

if TYPE_CHECKING:
    import onnx  # A session that is in the cache does without it.

Run: TypeAlias = Callable[[Mapping[str, Any]], dict[str, Any]]
"""A loaded model, which takes its inputs by name and returns all its outputs by name."""

OLDEST_IR_VERSION = 4
"""A model that declares an older one must list its weights as inputs."""
NEWEST_IR_VERSION = 10
"""ONNX Runtime may refuse a model that declares a newer one."""


class SessionError(Exception):
    """ONNX Runtime failed to load or to run a model. The message is its own, on one line."""

    def __init__(self, action: Literal["load", "run"], cause: Exception) -> None:
        super().__init__(" ".join(str(cause).split()).rstrip("."))
        self.action = action

    @property
    def cause(self) -> str:
        """The message without the status code and the place in ONNX Runtime's source."""
        text = str(self)
        for marker in (" : ", "Status Message: ", " was false. ", "InferenceError] "):
            text = text.split(marker, 3)[-1] or text
        return text[:300]

    @property
    def is_undefined_operator(self) -> bool:
        """Whether ONNX Runtime has no definition of one of the model's operators."""
        signs = ("is not a registered function/op", "No Op registered", "No opset import")
        return any(sign in str(self) for sign in signs)

    @property
    def is_unsupported_form(self) -> bool:
        """Whether it says that a kernel lacks a node's form, and not that the inputs are wrong."""
        signs = (
            "unsupported",
            "not supported",
            "only support",
            "not defined for",
            "not_implemented",
        )
        return any(sign in str(self).lower() for sign in signs)


def load_session(
    model: bytes | Path,
    folder: Path | None,
    *,
    optimize: bool = False,
    threads: int = 0,
    spin: bool = False,
    plans_memory: bool = True,
) -> Run:
    """Load a model whose external data is in `folder`. Loading and running raise `SessionError`.

    Unless `optimize` is set, each node runs as it is written. With no `threads`, it uses all cores.
    With `spin`, they wait busily for the next node, though never past the end of a run.
    If it `plans_memory`, later runs are faster, but the first is quadratic in the live tensors.
    """
    options = _options(optimize=optimize, threads=threads, spin=spin)
    options.enable_mem_pattern = plans_memory
    return _run_of(_new_session(model, _with_folder(options, folder)))


def described_session(model: bytes | Path, folder: Path | None) -> Any:
    """Load a model with the least work that lets ONNX Runtime describe it."""
    options = _with_folder(_options(), folder)
    options.add_session_config_entry("session.disable_prepacking", "1")
    return _new_session(model, options)


def plain_session(
    model: bytes | Path, folder: Path | None, options: Any, threads: int | None
) -> Any:
    """Load a model as a user would: with their `options`, or else with the defaults."""
    import onnxruntime

    if options is None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads or 0
    return _new_session(model, _with_folder(options, folder))


def _with_folder(options: Any, folder: Path | None) -> Any:
    if folder is not None:
        key = "session.model_external_initializers_file_folder_path"
        options.add_session_config_entry(key, str(folder.absolute()))
    return options


@contextmanager
def profiled_session(model: bytes) -> Iterator[tuple[Run, Callable[[], Iterator[str]]]]:
    """Load a model as it is written. Yield it, and what reads the lines of its runs' profile."""
    with TemporaryDirectory(prefix="aoe-") as folder:
        options = _options()
        options.enable_profiling, options.profile_file_prefix = True, str(Path(folder, "host"))
        # A weight that is packed ahead is missing from the profile's shapes.
        options.add_session_config_entry("session.disable_prepacking", "1")
        session = _new_session(model, options)

        def lines() -> Iterator[str]:
            with open(session.end_profiling(), encoding="utf-8", errors="replace") as file:
                yield from file

        yield _run_of(session), lines


def _run_of(session: Any) -> Run:
    names = [output.name for output in session.get_outputs()]

    def run(inputs: Mapping[str, Any]) -> dict[str, Any]:
        try:
            return dict(zip(names, session.run(names, dict(inputs), run_options()), strict=True))
        except Exception as error:  # noqa: BLE001
            raise SessionError("run", error) from None

    return run


def inferred_types(model: bytes) -> dict[str, onnx.TypeProto]:
    """Return the types that ONNX Runtime infers for a model's outputs. Raises `SessionError`.

    It reports a scalar as it does an unknown rank, so neither gets a shape.
    """
    outputs = _new_session(model, _options()).get_outputs()
    return {each.name: _parsed_type(each.type, each.shape or None) for each in outputs}


def _parsed_type(text: str, shape: list[int | str | None] | None) -> onnx.TypeProto:
    """Return the type that is written as, for example, "seq(tensor(float))"."""
    import onnx
    from onnx import helper

    kind, _, inner = text.removesuffix(")").partition("(")
    match kind:
        case "tensor":
            return helper.make_tensor_type_proto(
                onnx.TensorProto.DataType.Value(inner.upper()), shape
            )
        case "seq":
            return helper.make_sequence_type_proto(_parsed_type(inner, None))
        case "optional":
            return helper.make_optional_type_proto(_parsed_type(inner, None))
    return onnx.TypeProto()


def _options(*, optimize: bool = False, threads: int = 1, spin: bool = False) -> Any:
    import onnxruntime  # Slow to import.

    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, threads
    if not optimize:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    # Its integer kernels saturate on some processors. In floats, QDQ means the same everywhere.
    options.add_session_config_entry("session.disable_quant_qdq", "1")
    options.add_session_config_entry("session.intra_op.allow_spinning", str(int(spin)))
    options.add_session_config_entry("session.force_spinning_stop", "1")
    return options


def _new_session(model: bytes | Path, options: Any) -> Any:
    # Users put aoe's session in the place of `onnxruntime.InferenceSession`.
    from onnxruntime.capi.onnxruntime_inference_collection import InferenceSession

    try:
        # With its fallback on, it prints some errors to stdout and then tries again.
        return InferenceSession(
            model, options, providers=["CPUExecutionProvider"], enable_fallback=False
        )
    except Exception as error:  # noqa: BLE001 (its errors share no base class)
        raise SessionError("load", error) from None
