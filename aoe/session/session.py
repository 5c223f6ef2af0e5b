"""ONNX Runtime's `InferenceSession`, on compiled kernels."""

from __future__ import annotations

import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from copy import deepcopy
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from aoe.compiler.host_warnings import host_dominates
from aoe.errors import AoeError, BankError, HostError, InputError
from aoe.options import TuningOption, changed
from aoe.runtime.inputs import without_fixed
from aoe.runtime.model import CompiledModel
from aoe.session import feeds, settings
from aoe.session.binding import IOBinding, as_ort_values
from aoe.session.compiling import Compilation
from aoe.session.description import Description, ModelMetadata, NodeArg, tensor_type

_CONVERSIONS = ("input_format", "input_fp16_nodes", "insert_op_conf", "output_type")
"""The options that change a model's inputs or outputs in ways that only its kernels do."""
_LEAST_KERNEL_US = 1000
"""Kernels that take less cannot win back what crossing to the host and back costs."""


class InferenceSession:
    """Runs an ONNX model on this machine's processor, at any shape that the model allows.

    It takes the arguments of `onnxruntime.InferenceSession`, and any option of `aoe.compile`.
    Any number of threads may call `run` at once.
    """

    def __init__(
        self,
        path_or_bytes: Any,
        sess_options: Any = None,
        providers: Sequence[Any] | None = None,
        provider_options: Sequence[Mapping[Any, Any]] | None = None,
        *,
        options: TuningOption | None = None,
        **fields: Any,
    ) -> None:
        self._model, self._sess_options = settings.model_from(path_or_bytes), sess_options
        self._model_path = str(self._model) if isinstance(self._model, Path) else None
        """ONNX Runtime's name, which optimum reads."""
        self._options = settings.options_from(sess_options, options, fields)
        self.set_providers(providers, provider_options)
        self._lock = threading.RLock()
        self._host: Any = None
        self._awaits_example = False
        self.compiled: CompiledModel | None = None
        """The compiled model, or None if ONNX Runtime runs all of it."""
        self._description = self._open()
        self._inputs = {each.name: each for each in self._description.inputs}
        self._output_names = [each.name for each in self._description.outputs]

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        run_options: Any = None,
    ) -> list[Any]:
        """Return the named outputs, or with no names all of them, for the inputs by name."""
        if getattr(run_options, "terminate", False):
            raise AoeError("The run was not started, as run_options.terminate is set.")
        inputs = feeds.as_arrays(input_feed, self._inputs)
        outputs = self._run(inputs)
        try:
            return [outputs[name] for name in output_names or self._output_names]
        except KeyError as error:
            names = ", ".join(map(repr, self._output_names))
            raise InputError(
                f"The model has no output {error}. Its outputs are: {names}."
            ) from None

    def run_with_ort_values(
        self,
        output_names: Sequence[str] | None,
        input_dict_ort_values: Mapping[str, Any],
        run_options: Any = None,
    ) -> list[Any]:
        """Run as `run` does, and return each output as an `OrtValue`."""
        return as_ort_values(self.run(output_names, input_dict_ort_values, run_options))

    def run_async(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        callback: Callable[[list[Any], Any, str], None],
        user_data: Any,
        run_options: Any = None,
    ) -> None:
        """Run in another thread, which calls back with the outputs, `user_data` and any error."""

        def run_and_call(feed: Mapping[str, Any]) -> None:
            try:
                outputs, fault = self.run(output_names, feed, run_options), ""
            except Exception as error:  # noqa: BLE001 (the caller would wait for ever)
                outputs, fault = [], str(error) or type(error).__name__
            callback(outputs, user_data, fault)

        threading.Thread(target=run_and_call, args=[dict(input_feed)]).start()

    def io_binding(self) -> IOBinding:
        """Return an empty binding, for `run_with_iobinding`."""
        return IOBinding(self)

    def run_with_iobinding(self, iobinding: IOBinding, run_options: Any = None) -> None:
        """Run on the binding's inputs, and leave the outputs in it."""
        if not isinstance(iobinding, IOBinding):
            raise InputError(
                "ONNX Runtime's own IOBinding cannot be read. Call session.io_binding(), or set "
                "onnxruntime.IOBinding = aoe.IOBinding before a library imports it."
            )
        iobinding.fill(partial(self.run, run_options=run_options))

    def get_inputs(self) -> list[NodeArg]:
        """Return the name, type and shape of each input that a run must be given."""
        return deepcopy(self._description.inputs)

    def get_outputs(self) -> list[NodeArg]:
        """Return the name, type and shape of each output."""
        return deepcopy(self._description.outputs)

    def get_overridable_initializers(self) -> list[NodeArg]:
        """Return the initializers that a run may be given too."""
        return deepcopy(self._description.overridable)

    def get_modelmeta(self) -> ModelMetadata:
        """Return what the model's file says of it."""
        return self._description.metadata

    def get_providers(self) -> list[str]:
        """Return ONNX Runtime's name for the processor."""
        return [settings.PROVIDER]

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        """Return the processor's options, of which there are none."""
        return {settings.PROVIDER: {}}

    def set_providers(
        self,
        providers: Sequence[Any] | None = None,
        provider_options: Sequence[Mapping[Any, Any]] | None = None,
    ) -> None:
        """Warn of each provider but the processor's, which is the only one."""
        settings.check_providers(providers)

    def disable_fallback(self) -> None:
        """Do nothing, as there is no other provider to fall back on."""

    enable_fallback = disable_fallback

    def get_session_options(self) -> Any:
        """Return the `sess_options` that were given, or else ONNX Runtime's defaults."""
        import onnxruntime

        return self._sess_options or onnxruntime.SessionOptions()

    @cached_property
    def _sess(self) -> Any:
        """What `onnxruntime.IOBinding(session)` reads. Optimum makes one, even if it uses none."""
        from aoe.session.source import hollow_session

        return hollow_session(self._description)._sess

    def _open(self) -> Description:
        try:
            self._compilation = Compilation(self._model, self._options)
        except InputError as error:
            from aoe.session.source import describe_session

            self._leave_to_host(error)
            return describe_session(self._host)
        description = self._compilation.description
        if self._has_other_weights(description):
            self._leave_to_host(AoeError("sess_options has initializers. Put them in the model."))
            return description
        if self._compilation.lacks_ranks():
            self._awaits_example = True
            return description
        try:
            self.compiled = _started(self._compilation.compiled())
        except InputError as error:
            # The sizes were guessed, and the first run's may suit the model where these do not.
            self._awaits_example = self._compilation.guesses_sizes() and not self._is_users(error)
            if not self._awaits_example:
                self._leave_to_host(error)
        except AoeError as error:
            self._leave_to_host(error)
        if self.compiled and _cannot_gain(self.compiled) and not self._has_conversions():
            with suppress(InputError):  # It may lack a custom operator.
                self._host_session()
                self.compiled = None
                settings.warn_once(
                    "ONNX Runtime runs a model that has too little work for kernels."
                )
        return _as_converted(description, self.compiled) if self.compiled else description

    def _has_other_weights(self, description: Description) -> bool:
        if not (description.probe and hasattr(self._sess_options, "add_initializer")):
            return False
        from aoe.session.initializers import replaces_weights

        return replaces_weights(self._sess_options, bytes.fromhex(description.probe))

    def _run(self, inputs: dict[str, Any]) -> Mapping[str, Any]:
        if self._awaits_example:
            self._compile_for(inputs)
        if self.compiled is None:
            return self._run_on_host(inputs)
        try:
            return self.compiled.run(inputs)
        except (InputError, HostError) as error:
            refusal = error if isinstance(error, InputError) else InputError(str(error))
        if self._has_conversions():
            raise refusal
        self._check(inputs)
        # Only the compiled model objects: to tied sizes that differ, or to another initializer.
        if not (was_loaded := self._host is not None) and not self._compilation.is_current():
            raise refusal
        try:
            outputs = self._run_on_host(inputs)
        except InputError:
            self._host = self._host if was_loaded else None
            raise refusal from None
        if not was_loaded:
            settings.warn_once(
                f"ONNX Runtime runs inputs that the compiled model refuses: {refusal}"
            )
        return outputs

    def _check(self, inputs: Mapping[str, Any]) -> None:
        """Raise `InputError` for inputs that the source model or the options do not allow."""
        inputs = without_fixed(inputs, self._options.fixed_input)
        feeds.check(inputs, self._description)
        feeds.check_ranges(inputs, self._options.input_shape)

    def _compile_for(self, inputs: dict[str, Any]) -> None:
        self._check(inputs)
        with self._lock:
            if not self._awaits_example:
                return
            if not self._compilation.is_current():
                raise InputError(
                    "The model's files changed before its first run. Open a new session, or give "
                    "input_shape, so that it is compiled at once."
                )
            try:
                example = {name: inputs[name] for name in self._inputs if name in inputs}
                self.compiled = _started(self._compilation.compiled(example))
            except AoeError as error:
                if isinstance(error, InputError) and not self._is_users(error):
                    self._require_runnable(inputs, error)
                self._leave_to_host(error)
            self._awaits_example = False

    def _require_runnable(self, inputs: Mapping[str, Any], refusal: InputError) -> None:
        """Raise `refusal` if ONNX Runtime refuses the inputs too, as better ones may compile."""
        try:
            self._run_on_host(inputs)
        except InputError:
            self._host = None
            raise refusal from None

    def _leave_to_host(self, error: AoeError) -> None:
        """Load the model in ONNX Runtime in place of a compile that failed, or else raise that."""
        if self._is_users(error) or self._has_conversions():
            raise error
        try:
            self._host_session()
        except InputError:
            raise error from None
        settings.warn_once(f"ONNX Runtime runs the model, as it cannot be compiled: {error}")

    def _is_users(self, error: AoeError) -> bool:
        """Return whether the fault is in an option or a setting that the user gave."""
        given = changed(self._options).keys() - {"soc_version"}
        is_option = isinstance(error, InputError) and error.field in given
        return is_option or isinstance(error, BankError) or error.code == "EC0012"

    def _has_conversions(self) -> bool:
        return any(getattr(self._options, name) for name in _CONVERSIONS)

    def _host_session(self) -> Any:
        from aoe.session.source import host_session

        with self._lock:
            if (host := self._host) is None:
                host = self._host = host_session(self._model, self._options, self._sess_options)
            return host

    def _run_on_host(self, inputs: Mapping[str, Any]) -> dict[str, Any]:
        from aoe.frontend.host.session import SessionError

        self._check(inputs)
        host, own = self._host_session(), without_fixed(inputs, self._options.fixed_input)
        try:
            return dict(zip(self._output_names, host.run(self._output_names, own), strict=True))
        except Exception as error:  # noqa: BLE001 (ONNX Runtime's errors share no base class)
            cause = SessionError("run", error).cause
            raise InputError(f"The run failed: {cause}. Check the inputs.") from None


def _cannot_gain(model: CompiledModel) -> bool:
    """Return whether the host has most of a model's work, and the kernels next to none."""
    if not model.build.running_plan.host_steps:
        return False
    host_us, total_us = model.host_us, model.latency_us
    return host_dominates(host_us, total_us) and total_us - host_us < _LEAST_KERNEL_US


def _started(model: CompiledModel) -> CompiledModel:
    """Load a model's code and pack its weights now, so that no run waits for that."""
    for gear in model.gears:
        _ = gear.executor
    return model


def _as_converted(description: Description, model: CompiledModel) -> Description:
    """Return the description with the types and the orders of axes that the options ask for."""
    interface = model.build.interface

    def given(each: NodeArg) -> NodeArg:
        if (inlet := interface.inlets.get(each.name)) is None:
            return each
        shape, dtype = model.inputs[each.name]
        is_kept = inlet.aipp is None and len(each.shape) == len(shape)
        axes = inlet.in_given_order(each.shape) if is_kept else shape
        return NodeArg(each.name, tensor_type(dtype), list(axes))

    def taken(each: NodeArg) -> NodeArg:
        dtype = interface.output_dtypes.get(each.name)
        return replace(each, type=tensor_type(dtype)) if dtype else each

    inputs, outputs = map(given, description.inputs), map(taken, description.outputs)
    return replace(description, inputs=list(inputs), outputs=list(outputs))
