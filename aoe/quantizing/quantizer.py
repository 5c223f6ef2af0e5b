"""Implements `aoe quantize`, which makes a QDQ model and a report of a float model and samples."""

from __future__ import annotations

import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache

import onnx

from aoe.artifact.latency import plan_latency, plan_margins
from aoe.artifact.recipe import Recipe, recipe_of
from aoe.compiler.bind_options import interface_of
from aoe.compiler.pipeline import variants_of
from aoe.errors import InputError, blaming_option
from aoe.frontend.gears import Gear, exact_shapes
from aoe.frontend.importer import ModelFile
from aoe.frontend.importer.inputs import fixed_types, input_name, model_inputs
from aoe.frontend.importer.tensors import static_shape
from aoe.kernels.ir.formats import Array, Shape
from aoe.kernels.ir.graph import DTYPES
from aoe.kernels.margins import Margins
from aoe.kernels.runner import TimeSource
from aoe.knowledge_bank.empty import EmptyBank
from aoe.options import TuningOption, target_of
from aoe.options.side_files.fusion_switches import Switches
from aoe.quantizing.accuracy import Evaluator
from aoe.quantizing.activations import activations
from aoe.quantizing.float_model import layers_of, shortcuts_of, simplified
from aoe.quantizing.labels import read_labels
from aoe.quantizing.qdq import QdqWriter
from aoe.quantizing.ranges import Range, calibrate
from aoe.quantizing.samples import InputSpec, Samples, find_samples
from aoe.quantizing.search import Kept, cheapest_to_keep
from aoe.quantizing.settings import Metric, Preprocessing, QuantSettings
from aoe.records.operators import CostTable
from aoe.runtime.model import TensorInfo

_LARGEST_OPEN_BATCH = 8
"""Calibration holds every layer's input for a whole batch."""

logger = logging.getLogger("aoe")


@dataclass(frozen=True, slots=True)
class Accuracy:
    """The scores of the float, the all-int8 and the resulting model, and how they were taken."""

    metric: Metric
    data: str
    samples: int
    held_out: bool
    """Whether the samples are other than calibration's."""
    floor: float | None
    float_model: float
    all_int8: float
    result: float


@dataclass(frozen=True, slots=True)
class LayerReport:
    name: str
    type: str
    precision: str
    noise: float | None
    """The noise with only this layer in int8. Like `cost_us`, only a search measures it."""
    cost_us: float | None
    """The time that the model loses with only this layer in float16."""


@dataclass(frozen=True, slots=True)
class Report:
    target: str
    timing: TimeSource
    calibrated: bool
    method: str
    calibration_samples: int
    accuracy: Accuracy
    float16_us: float
    all_int8_us: float
    result_us: float
    layers: list[LayerReport]
    float16_us_range: list[float] | None = None
    """The lowest and highest time of a real chip, four times in five. None without evidence."""


def quantize(
    file: ModelFile,
    options: TuningOption,
    settings: QuantSettings,
    preprocessing: Callable[[str], Preprocessing],
    switches: Switches,
    on_step: Callable[[str], None] = lambda step: None,
) -> tuple[onnx.ModelProto, Report]:
    """Quantize a model, keeping in float16 the cheapest layers that `min_accuracy` needs.

    `options` give the chip and the shapes. `preprocessing` takes an input's name.
    """
    metric, floor, target = _metric_of(settings), settings.min_accuracy, target_of(options)
    shapes, recipe = _shapes_of(file, options), Recipe(switches=recipe_of(options).switches)
    calibration, evaluation, labels = _read_data(
        _input_spec_of(file, shapes, preprocessing), settings
    )
    float_model = simplified(file, switches)
    if not (layers := list(layers_of(float_model))):
        raise InputError(
            f"{file.name} has no Conv, ConvTranspose, Gemm or MatMul with a float32 weight, so "
            "there is nothing to quantize. Compile it as it is, or export it in float32."
        )

    on_step(f"Calibrating on {len(calibration)} samples")
    shortcuts = shortcuts_of(float_model, layers)
    terms = (shortcut.tensor for shortcut in shortcuts)
    tensors = list(dict.fromkeys([*(layer.input for layer in layers), *terms]))
    writer = QdqWriter(
        float_model, shortcuts, _ranges_of(float_model, tensors, calibration, settings)
    )
    on_step(f"Running the float model on {len(evaluation)} samples")
    evaluator = Evaluator(file, float_model, evaluation, metric, labels)
    if floor is not None and floor > evaluator.float_accuracy:
        raise InputError(
            f"min_accuracy {floor:g} cannot be reached: the float model itself scores "
            f"{evaluator.float_accuracy:g} on the {len(evaluation)} samples of {evaluation.path}. "
            "Nothing was written. Lower it, or check the labels and the preprocessing."
        )
    cost_table = CostTable(EmptyBank(), target)

    def model_keeping(kept: Kept) -> onnx.ModelProto:
        return writer.model_with([each for index, each in enumerate(layers) if index not in kept])

    @cache
    def accuracy(kept: Kept) -> float:
        on_step(f"Measuring accuracy with {len(kept)} of {len(layers)} layers in float16")
        return evaluator.accuracy(model_keeping(kept))

    @cache
    def untuned(kept: Kept) -> tuple[float, Margins]:
        return _untuned(ModelFile(model_keeping(kept), file.name, None), recipe, shapes, cost_table)

    def time_us(kept: Kept) -> float:
        return untuned(kept)[0]

    none, kept, noises, costs = Kept(), Kept(), list[float](), list[float]()
    all_int8_us, (float16_us, margins) = time_us(none), untuned(frozenset(range(len(layers))))
    if floor is not None and accuracy(none) < floor:
        for index, layer in enumerate(layers):
            on_step(f"Measuring layer {index + 1} of {len(layers)}")
            noises.append(evaluator.noise(writer.model_with([layer])))
            costs.append(time_us(frozenset({index})) - all_int8_us)
        kept = cheapest_to_keep(noises, costs, lambda trial: accuracy(trial) >= floor)

    scores = evaluator.float_accuracy, accuracy(none), accuracy(kept)
    is_held_out = not calibration.overlaps(evaluation)
    return model_keeping(kept), Report(
        target=target.name,
        timing=target.timing,
        calibrated=target.calibrated,
        method=settings.method,
        calibration_samples=len(calibration),
        accuracy=Accuracy(
            metric, str(evaluation.path), len(evaluation), is_held_out, floor, *scores
        ),
        float16_us=float16_us,
        float16_us_range=margins.around(float16_us),
        all_int8_us=all_int8_us,
        result_us=time_us(kept),
        layers=[
            LayerReport(
                layer.name,
                layer.type,
                "float16" if index in kept else "int8",
                noises[index] if noises else None,
                costs[index] if costs else None,
            )
            for index, layer in enumerate(layers)
        ],
    )


def _metric_of(settings: QuantSettings) -> Metric:
    metric = settings.metric or ("top1" if settings.labels else "cosine")
    if metric == "top1" and not settings.labels:
        raise InputError("The metric top1 needs labels. Give them, or use agreement or cosine.")
    if metric != "top1" and settings.labels:
        logger.warning("The metric %s compares with the float model, and uses no labels.", metric)
    if "percentile" in settings.model_fields_set and settings.method != "percentile":
        logger.warning("The method %s uses no percentile.", settings.method)
    return metric


def _shapes_of(file: ModelFile, options: TuningOption) -> dict[str, Shape]:
    """Return the input shapes at which the model is timed. A batch that is left open is 1."""
    inputs, shapes = model_inputs(file.proto.graph), dict(file.default_shapes)
    for each in inputs:
        if not each.is_tensor or each.dtype not in DTYPES:
            raise InputError(f"Input '{each.name}' is a {each.dtype}, so no sample can fill it.")
        first, *rest = each.dimensions or [0]
        if isinstance(first, str) and not any(isinstance(size, str) for size in rest):
            shapes.setdefault(each.name, (1, *map(int, rest)))
    names = [each.name for each in inputs]
    given = exact_shapes(options, "aoe quantize")
    shapes |= {input_name(name, names): shape for name, shape in given.items()}
    with blaming_option("input_shape"):
        return {
            name: static_shape(type_) or () for name, type_ in fixed_types(inputs, shapes).items()
        }


def _input_spec_of(
    file: ModelFile, shapes: Mapping[str, Shape], preprocessing: Callable[[str], Preprocessing]
) -> InputSpec:
    inputs = model_inputs(file.proto.graph)
    infos = {each.name: TensorInfo(shapes[each.name], each.dtype) for each in inputs}
    spec = InputSpec(infos, {name: preprocessing(name) for name in infos})
    is_open = all(isinstance((each.dimensions or ["?"])[0], str) for each in inputs)
    if is_open and (spec.batch or 0) > _LARGEST_OPEN_BATCH:
        infos = {n: i._replace(shape=(_LARGEST_OPEN_BATCH, *i.shape[1:])) for n, i in infos.items()}
    return InputSpec(infos, spec.preprocessing)


def _read_data(spec: InputSpec, settings: QuantSettings) -> tuple[Samples, Samples, Array | None]:
    """Return the calibration samples, the evaluation samples, and the latter's labels."""
    if settings.calib_data is None:
        raise InputError(
            "There is no calibration data. Give calib_data, a folder of .npy files or images."
        )
    found = find_samples("calib_data", settings.calib_data, spec, settings.labels)
    if "calib_num" in settings.model_fields_set and settings.calib_num > len(found):
        logger.warning("%s has only %d sample(s), fewer than calib_num.", found.path, len(found))
    calibration = found.spread(settings.calib_num)
    if settings.eval_data:
        found = find_samples("eval_data", settings.eval_data, spec, settings.labels)
    if settings.labels and settings.metric in (None, "top1"):
        return calibration, found, read_labels(settings.labels, found)
    return calibration, found if settings.eval_data else calibration, None


def _ranges_of(
    model: onnx.ModelProto, names: Sequence[str], samples: Samples, settings: QuantSettings
) -> dict[str, Range]:
    if not any(values.any() for batch in samples.batches() for values in batch.inputs.values()):
        raise InputError(f"The samples in {samples.path} are all zero. Give real inputs.")

    def run() -> Iterator[dict[str, Array]]:
        for _, values in activations(model, names, samples):
            yield dict(zip(names, values, strict=True))

    return calibrate(run, settings.method, settings.percentile)


def _untuned(
    file: ModelFile, recipe: Recipe, shapes: Mapping[str, Shape], costs: CostTable
) -> tuple[float, Margins]:
    target = costs.target
    interface = interface_of(file, recipe, Gear(None, shapes))
    plan = variants_of(file, recipe, interface, target).plain.plan
    choices = costs.choices(kernel.workload for kernel in plan.kernels)
    time = plan_latency(plan, target, {key: each.cost_us for key, each in choices.items()})
    return time.total_us, plan_margins(plan, target, time)
