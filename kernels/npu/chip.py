"""Reads and validates a chip's description, from a preset or from the user's TOML file."""

from __future__ import annotations

import json
import tomllib
from collections.abc import Mapping
from difflib import get_close_matches
from pathlib import Path
from typing import Annotated, Any, Literal, TypeAlias

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from aoe.kernels.errors import ChipError
from aoe.kernels.ir.workload import digest
from aoe.text import decode

Memory: TypeAlias = Literal["L0A", "L0B", "L0C", "L1", "UB", "L2"]
WorkKind: TypeAlias = Literal["convolutional", "transformer", "aligned_matmul", "unaligned_matmul"]

WORST_FIT = 0.25
"""A chip whose fit leaves a larger median error does not count as calibrated."""

_PRESETS = Path(__file__).parent / "presets"
_OLD_NAMES = {"ascend910": "ascend910a", "ascend710": "ascend310p3"}
_CAPACITY_FIELDS = {m: (f"{m.lower()}_kib", 1 << 10) for m in ("L0A", "L0B", "L0C", "L1", "UB")}
_CAPACITY_FIELDS["L2"] = "l2_mib", 1 << 20
_LARGEST_FILE = 1 << 16
_LATER_OVERHEADS = ("step_issue_cycles", "tile_issue_cycles", "ragged_row_cycles", "merge_us")

_Size = Annotated[float, Field(gt=0, le=1 << 20)]
_Rate = Annotated[float, Field(ge=1e-3, le=1e6)]
_Delay = Annotated[float, Field(ge=0, le=1e6)]


class _Section(BaseModel):
    model_config = ConfigDict(
        frozen=True, extra="forbid", strict=True, allow_inf_nan=False, defer_build=True
    )


class Cores(_Section):
    """How many cores a chip has, and which units each has."""

    count: Annotated[int, Field(ge=1, le=256)]
    vector_cores_each: Annotated[int, Field(ge=0, le=4)]
    """The separate vector cores for each cube, or 0 where the vector unit is part of the core."""
    fixpipe: bool
    bfloat16: bool = False
    """Whether the cube multiplies it, and the vector unit converts it to and from float32."""


class Capacities(_Section):
    """The sizes of each core's memories, and of the L2 and DRAM that the cores share."""

    l0a_kib: _Size
    l0b_kib: _Size
    l0c_kib: _Size
    l1_kib: _Size
    ub_kib: _Size
    l2_mib: _Size
    dram_gib: _Size


class Rates(_Section):
    """Speeds, in bytes a cycle for one core unless the name says otherwise."""

    clock_mhz: _Rate
    dram_gb_per_s: _Rate
    dram_efficiency: Annotated[float, Field(ge=0.01, le=1)]
    burst_bytes: Annotated[int, Field(ge=1, le=4096)]
    load: _Rate
    store: _Rate
    l1_to_l0a: _Rate
    l1_to_l0b: _Rate
    l0c_drain: _Rate
    vector: _Rate
    host_gb_per_s: _Rate


class Overheads(_Section):
    """The fixed costs of starting an inference, a kernel or an instruction."""

    inference_us: _Delay
    launch_us: _Delay
    launch_per_core_us: _Delay
    barrier_us: _Delay
    host_operator_us: _Delay
    load_cycles: _Delay
    store_cycles: _Delay
    lookup_cycles: _Delay
    unfold_cycles: _Delay
    mmad_cycles: _Delay
    vector_cycles: _Delay
    issue_cycles: _Delay
    queueing: Annotated[float, Field(ge=0, le=0.5)] = 0.0
    step_issue_cycles: _Delay = 0.0
    """The scalar unit's work to prepare each cube instruction of a matmul."""
    tile_issue_cycles: _Delay = 0.0
    """Its work to start a tile of sums."""
    ragged_row_cycles: _Delay = 0.0
    """The FixPipe's loss on each row of a result whose rows end inside cache lines."""
    merge_us: _Delay = 0.0
    """For each of the cores that share K, since their sums are added in turn."""


class Link(_Section):
    """The link to the host, in each direction. Only `aoe perf` counts it."""

    gb_per_s: _Rate = 12
    start_us: _Delay = 10


class Calibration(_Section):
    """What `aoe targets calibrate` fitted, to how many measurements, and how well."""

    rows: Annotated[int, Field(ge=1)]
    models: Annotated[int, Field(ge=1)]
    median_error: Annotated[float, Field(ge=0)]
    figures: Annotated[str, Field(max_length=64)]
    """The chip's fingerprint. One that is edited afterwards is no longer the one measured."""
    before: Annotated[dict[str, _Delay], Field(max_length=8)]
    """Each fitted constant, with the value that the fit started from."""

    def __hash__(self) -> int:
        return hash(self.figures)


class Errors(_Section):
    """Our errors on one kind of work that was left out of the fit, four times in five."""

    models: Annotated[int, Field(ge=1)]
    factor: Annotated[float, Field(ge=1, le=1e100)]
    """A measured time is within this factor of the simulated one, either way."""
    gain_error: Annotated[float, Field(ge=0)] | None = None
    """The error in the ratio of two times of one model."""
    shortest_us: Annotated[float, Field(ge=0)]
    longest_us: Annotated[float, Field(ge=0)]


class Evidence(_Section):
    """What the ranges of simulated times rest on."""

    figures: Annotated[str, Field(max_length=64)]
    """The chip's fingerprint, as in a `Calibration`."""
    kinds: dict[WorkKind, Errors]

    def __hash__(self) -> int:
        return hash(self.figures)


class Chip(_Section):
    """The contents of a chip file."""

    format: Literal[1]
    # A count in the pattern would copy Unicode's letters 63 times, which takes long to compile.
    name: Annotated[str, Field(pattern=r"^\w[\w .+-]*$", max_length=64)]
    cores: Cores
    memory: Capacities
    rates: Rates
    overheads: Overheads
    link: Link = Link()
    calibration: Calibration | None = None
    evidence: Evidence | None = None

    @property
    def structural_figures(self) -> dict[str, dict[str, Any]]:
        """The figures that decide which schedules are legal, by section.

        Those at their defaults are left out, so that a new field changes no chip's digests.
        """
        others = {"cores": {"bfloat16"}, "memory": {"dram_gib"}}
        return self.model_dump(include={"cores", "memory"}, exclude=others, exclude_defaults=True)

    @property
    def speeds(self) -> dict[str, dict[str, Any]]:
        """The rates and overheads, less those that are newer than the format and left at 0."""
        unused = {name for name in _LATER_OVERHEADS if not getattr(self.overheads, name)}
        return self.model_dump(include={"rates", "overheads"}, exclude={"overheads": unused})

    @property
    def fingerprint(self) -> str:
        """A digest of every figure that a kernel's time depends on."""
        return digest(self.structural_figures | self.speeds)[:12]

    @property
    def is_calibrated(self) -> bool:
        """Whether the chip was fitted well to measurements, and has not been edited since."""
        fit = self.calibration
        return fit is not None and fit.figures == self.fingerprint and fit.median_error <= WORST_FIT

    @property
    def is_separated(self) -> bool:
        """Whether the vector units are cores of their own, apart from the cubes."""
        return self.cores.vector_cores_each > 0

    @property
    def vector_cores(self) -> int:
        return self.cores.count * max(self.cores.vector_cores_each, 1)

    @property
    def peak_tflops(self) -> float:
        return self.cores.count * 2 * 16**3 * self.rates.clock_mhz / 1e6

    @property
    def streaming_bytes(self) -> int:
        """The part of L2 for a kernel's own traffic. The rest holds tensors between kernels."""
        return self.capacity("L2") // 4

    @property
    def reread_bytes(self) -> int:
        """The largest tensor that is still in L2 when a kernel comes back to it."""
        return self.capacity("L2") // 2

    def capacity(self, memory: Memory) -> int:
        """Return the size of a memory in bytes."""
        field, unit = _CAPACITY_FIELDS[memory]
        return int(getattr(self.memory, field) * unit)


def preset_names() -> list[str]:
    return sorted(path.stem for path in _PRESETS.glob("*.toml"))


def is_preset(name: str) -> bool:
    return _preset_path(name) is not None


def preset_text(name: str) -> str:
    """Return a preset's chip file, comments included. Raises `ChipError`."""
    path = _preset_path(name)
    if path is None:
        raise _unknown(name)
    return path.read_text(encoding="utf-8")


def load_chip(name_or_path: str) -> Chip:
    """Load a preset, named in any letter case, or a chip file. Raises `ChipError`."""
    if preset := _preset_path(name_or_path):
        return chip_from(tomllib.loads(preset.read_text(encoding="utf-8")))
    path = Path(name_or_path).expanduser()
    try:
        with path.open("rb") as file:
            content = file.read(_LARGEST_FILE + 1)
    except (FileNotFoundError, ValueError):
        raise _unknown(name_or_path) from None
    except OSError as error:
        raise ChipError(f"cannot read chip file '{path}': {error.strerror}") from None
    try:
        return chip_from_file_data(_parse(content))
    except (ChipError, ValueError, RecursionError) as error:
        raise ChipError(
            f"chip file '{path}' is not valid: {error}. "
            "`aoe targets Ascend310P3` prints a valid one to start from."
        ) from None


def chip_from_file_data(data: dict[str, Any]) -> Chip:
    """Build a chip from a parsed file, whose keys may be in any letter case.

    With `inherits = "PRESET"`, the file need only give what differs.
    """
    own = _lowercase_keys(data)
    if "inherits" not in own:
        return chip_from(own)
    if not isinstance(name := own.pop("inherits"), str) or not is_preset(name):
        raise ChipError(f"inherits must name a preset: {', '.join(preset_names())}")
    if "name" not in own:
        raise ChipError(
            "it needs a name of its own, so that its records stay apart from the preset's"
        )
    merged = load_chip(name).model_dump()
    for key, value in own.items():
        is_section = isinstance(value, dict) and isinstance(merged.get(key), dict)
        merged[key] = merged[key] | value if is_section else value
    return chip_from(merged)


def with_figures(chip: Chip, figures: Mapping[str, str]) -> Chip:
    """Return the chip with some figures changed.

    Each is a key of any section, with a value written as in a chip file.
    """
    data = chip.model_dump(exclude={"calibration", "evidence"})
    sections = {
        key: values for values in data.values() if isinstance(values, dict) for key in values
    }
    for key, text in figures.items():
        if key not in sections:
            raise ChipError(f"A chip has no figure '{key}'. It has: {', '.join(sections)}.")
        try:
            sections[key][key] = json.loads(text.lower())
        except (ValueError, RecursionError):
            raise ChipError(f"'{text[:40]}' is no value for {key}. Give a number.") from None
    try:
        return chip_from(data | {"calibration": chip.calibration, "evidence": chip.evidence})
    except ChipError as error:
        raise ChipError(f"{chip.name} is not valid with those figures: {error}.") from None


def chip_from(data: Any) -> Chip:
    """Validate the data of a whole chip. Raises `ChipError`."""
    try:
        chip = Chip.model_validate(data)
    except ValidationError as error:
        faults = [_describe_fault(fault) for fault in error.errors()]
        more = f"; and {len(faults) - 4} more" if len(faults) > 4 else ""
        raise ChipError("; ".join(faults[:4]) + more) from None
    if chip.is_separated and not chip.cores.fixpipe:
        raise ChipError("cores.fixpipe must be true, as nothing else empties a separated cube")
    return chip


def _describe_fault(fault: Mapping[str, Any]) -> str:
    message = fault["msg"].lower()
    if fault["type"] == "string_pattern_mismatch":
        message = "use 1 to 64 letters, digits, spaces and _.+-, starting with a letter or a digit"
    elif fault["type"] in ("int_type", "float_type", "bool_type") and type(fault["input"]) is str:
        message += ", without quotes"
    return f"{'.'.join(map(str, fault['loc']))}: {message}"


def _preset_path(name: str) -> Path | None:
    wanted = name.strip().lower()
    wanted = _OLD_NAMES.get(wanted, wanted)
    return next((path for path in _PRESETS.glob("*.toml") if path.stem.lower() == wanted), None)


def _unknown(name: str) -> ChipError:
    if name.lower() == "cpu":
        return ChipError(
            "cpu is a real processor, and this is for simulated chips. Name one of those."
        )
    nearest = get_close_matches(name, preset_names(), n=1, cutoff=0.8)
    hint = f" Did you mean {nearest[0]}?" if nearest else ""
    return ChipError(
        f"'{name}' is neither a preset nor a chip file.{hint} "
        f"The presets are {', '.join(preset_names())}; and cpu is this machine."
    )


def _parse(content: bytes) -> dict[str, Any]:
    if len(content) > _LARGEST_FILE:
        raise ChipError(f"it is larger than {_LARGEST_FILE // 1024} KiB")
    # TOML allows fewer kinds of line ends and spaces than editors and web pages have.
    lines = decode(content).replace("\xa0", " ").splitlines()
    return tomllib.loads("\n".join(line.strip() for line in lines))


def _lowercase_keys(data: Any) -> Any:
    if not isinstance(data, dict):
        return data
    lowered = {key.lower(): _lowercase_keys(value) for key, value in data.items()}
    if len(lowered) < len(data):
        raise ChipError("a key is given twice, in different letter case")
    return lowered
