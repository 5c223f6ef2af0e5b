"""The description of the dashboard's form, which is worked out from `TuningOption`."""

from __future__ import annotations

from typing import Any, Literal, get_args, get_origin

from fastapi import APIRouter
from pydantic import BaseModel

from aoe.api.web.service import ServiceDependency
from aoe.kernels.registry import target_names
from aoe.options import SEARCH_OPTIONS, TuningOption
from aoe.options.fields import CAFFE, FILE_OPTIONS, ONNX, OPERATOR_JOB, SUBGRAPH_JOB, TENSORFLOW

router = APIRouter(include_in_schema=False)

WORKERS_OPTIONS = ("jobs", "runner", "runner_timeout")
"""The options that a service takes from its workers' settings, and so leaves off the form."""

_GROUPS = {
    "soc_version": ("Target", "the chip or processor to run on"),
    "framework": ("Other sources", "Caffe, TensorFlow, several models, or a profile"),
    "input_shape": ("Inputs and outputs", "shapes, batch sizes and image preprocessing"),
    "precision_mode": ("Precision and accuracy", "number types, and a check on your samples"),
    "fusion_switch_file": ("Fusion and memory", "what the compiler may rearrange"),
    "output": ("Files and logs", "what the job writes"),
    "job_type": ("Search", "what to tune, and for how long"),
}
"""Each group's first option. The others follow it in the order of `TuningOption`'s fields."""

_LABELS = {
    "soc_version": "Chip",
    "ncore": "Cores",
    "weight": "Caffe weights",
    "op_name_map": "Caffe layer names",
    "model_path": "Several models",
    "singleop": "Single operators",
    "input_shape": "Input shapes",
    "fixed_input": "Fixed inputs",
    "dynamic_batch_size": "Batch sizes",
    "dynamic_image_size": "Image sizes",
    "dynamic_dims": "Sets of sizes",
    "input_fp16_nodes": "Inputs in float16",
    "insert_op_conf": "AIPP file",
    "out_nodes": "Outputs",
    "precision_mode": "Precision",
    "modify_mixlist": "Mixed-precision lists",
    "keep_dtype": "Nodes that keep their type",
    "sample_input": "Samples",
    "customize_dtypes": "Types by node",
    "op_precision_mode": "Accuracy by node",
    "op_select_implmode": "Speed or accuracy",
    "optypelist_for_implmode": "Operators that it applies to",
    "fusion_switch_file": "Fusion switches",
    "buffer_optimize": "Cuts for the L2 cache",
    "enable_small_channel": "Small channels",
    "disable_reuse_memory": "Do not reuse memory",
    "build_bypass": "Graph-engine options",
    "output": "Name of the download",
    "host_env_os": "Host's system",
    "host_env_cpu": "Host's processor",
    "log": "Log level",
    "op_debug_level": "Debug level",
    "job_type": "What to tune",
    "Fnonhomo_split": "Allow unequal cuts",
    "Fop_format": "Search tensor formats",
    "Fdeeper_opat": "Search deeper",
    "tune_optimization_level": "Search level",
    "tune_ops_file": "Nodes to tune",
    "reload": "Resume",
}
"""Any other option's label is its name, in words."""

_DESCRIPTIONS = {
    "output": "Default: the model's name.",
    "log": "How much the job's log holds. Default: warning.",
    "sample_input": "Real inputs to check the model on, and to choose its precisions by: .npz "
    "files, a .npy or .bin file for each input in order, or an archive of a folder. They also fill "
    "in the sizes that `input_shape` leaves out. Default: nothing is checked.",
}
"""The help of the options that work differently on a service."""

_NUMBERED_CHOICES = {
    "framework": {CAFFE: "Caffe", TENSORFLOW: "TensorFlow", ONNX: "ONNX"},
    "job_type": {SUBGRAPH_JOB: "Subgraphs", OPERATOR_JOB: "Operators"},
}

Control = Literal["text", "choice", "switch"]
Files = Literal["one", "folder", "list"]

_CONTROL_AND_FILES: dict[str, tuple[Control | None, Files]] = {
    **dict.fromkeys(FILE_OPTIONS, (None, "one")),
    "soc_version": ("choice", "one"),
    "build_bypass": ("text", "one"),
    "model_path": (None, "folder"),
    "sample_input": (None, "list"),
}


class Option(BaseModel):
    name: str
    label: str
    description: str
    default: str | None
    control: Control | None
    choices: dict[str, str]
    """The words for each value."""
    files: Files | None
    """Whether it takes one file, several as one upload, or an upload for each."""
    is_for_search: bool


class Group(BaseModel):
    title: str
    about: str
    options: list[Option]


class Form(BaseModel):
    groups: list[Group]
    has_token: bool


@router.get("/form")
def describe_form(service: ServiceDependency) -> Form:
    groups: list[Group] = []
    for name in TuningOption.model_fields:
        if name in _GROUPS:
            groups.append(Group(title=_GROUPS[name][0], about=_GROUPS[name][1], options=[]))
        if name not in WORKERS_OPTIONS:
            groups[-1].options.append(_option(name))
    return Form(groups=groups, has_token=bool(service.settings.token))


def _option(name: str) -> Option:
    field, choices = TuningOption.model_fields[name], _choices(name)
    usual: Control = "switch" if field.annotation is bool else "choice" if choices else "text"
    control, files = _CONTROL_AND_FILES.get(name, (usual, None))
    return Option(
        name=name,
        label=_LABELS.get(name, name.replace("_", " ").capitalize()),
        description=_DESCRIPTIONS.get(name, field.description or ""),
        default=None
        if control == "switch" or field.default in (None, (), {})
        else f"{field.default}",
        control=control,
        choices=choices,
        files=files,
        is_for_search=name in SEARCH_OPTIONS,
    )


def _choices(name: str) -> dict[str, str]:
    if name in _NUMBERED_CHOICES:
        return {
            str(value): f"{words} ({value})" for value, words in _NUMBERED_CHOICES[name].items()
        }
    annotation = TuningOption.model_fields[name].annotation
    values = target_names() if name == "soc_version" else _literals(annotation)
    return {value: value for value in values}


def _literals(annotation: Any) -> list[str]:
    if get_origin(annotation) is Literal:
        return list(map(str, get_args(annotation)))
    return [value for part in get_args(annotation) for value in _literals(part)]
