"""Builds the plans of one gear, and has a child process time them in turn with ONNX Runtime."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from aoe.artifact.build import Build, time_of
from aoe.artifact.compiled_file import write_builds
from aoe.artifact.interface import Interface
from aoe.artifact.recipe import Recipe
from aoe.compiler.driver import WeightPool, build_of, choose_plan
from aoe.compiler.dumps import Dumps
from aoe.compiler.host_inputs import inputs_to_try
from aoe.compiler.hosted_variants import hosted_variants_of
from aoe.compiler.pipeline import require_runnable
from aoe.compiler.variants import Variant, Variants
from aoe.errors import AoeError
from aoe.frontend.importer import ModelFile
from aoe.frontend.whole_model import whole_model
from aoe.job.in_place.rounds import Results, Source, time_in_rounds
from aoe.kernels.child import Child, limit_to_half_the_memory
from aoe.kernels.errors import KernelError, ToolError
from aoe.kernels.quiet import measuring
from aoe.records.operators import CostTable
from aoe.records.placements import Placement
from aoe.runtime.samples import Sample

FAILURES = (AoeError, KernelError, ToolError, OSError, ValueError)
"""What keeps a model from being timed whole, such as missing weights. A tune goes on without."""

_BASE_TIMEOUT_SECONDS = 60
_TIMEOUT_FACTOR = 60
"""Each round adds this many times each build's latency to the timeout."""

_child = Child(limit_to_half_the_memory)


@dataclass(frozen=True)
class Bench:
    """One gear of a model, with its plans and all that is needed to run them."""

    file: ModelFile
    recipe: Recipe
    interface: Interface
    samples: Sequence[Sample]
    variants: Variants
    weights: WeightPool = field(default_factory=WeightPool)
    _hosted: dict[Placement, Variants | None] = field(default_factory=dict)

    def placed(self, costs: CostTable) -> Variants:
        """Return the plans that a compile chooses among, with the host's part as it is banked."""
        if (placement := self.variants.placement(costs.graph_bank)) not in self._hosted:
            settings = self.recipe, self.interface, costs.target, self.samples
            self._hosted[placement] = hosted_variants_of(self.file, *settings, placement)
        return self._hosted[placement] or self.variants

    def as_compiled(self, costs: CostTable) -> tuple[Variant, CostTable]:
        """Return the plan that a compile chooses, and the costs of the schedules that it runs."""
        chosen = choose_plan(self.placed(costs), self.interface, costs)
        return chosen.variant, chosen.costs

    def build(self, costs: CostTable) -> Build:
        """Return what a compile makes with these records. Raises one of `FAILURES`."""
        require_runnable((variants := self.placed(costs)).plain.plan)
        return build_of(variants, self.recipe, self.interface, costs, self.weights, Dumps.off())

    def measure(self, builds: Sequence[Build], rounds: int) -> Results:
        """Time builds in at least so many rounds. Raises one of `FAILURES` if the first fails."""
        attempts = self._inputs_to_try(builds[0])
        round_seconds = sum(time_of(build).total_us for build in (*builds, builds[0])) / 1e6
        timeout = _BASE_TIMEOUT_SECONDS + rounds * _TIMEOUT_FACTOR * round_seconds
        with TemporaryDirectory(prefix="aoe-") as folder:
            path, source = Path(folder, "builds"), Source(Path(folder, "source"), self.file.folder)
            write_builds(builds, path)
            model = whole_model(self.file, self.interface.source_shapes)
            source.path.write_bytes(model.SerializeToString())
            del model
            with measuring():
                return _child.call(time_in_rounds, path, source, attempts, rounds, seconds=timeout)

    def _inputs_to_try(self, build: Build) -> list[Mapping[str, Any]]:
        """Return inputs of the shapes that the report's other times are for, a sample first."""
        tops = self.interface.top_shapes.items()
        samples = [
            sample
            for sample in self.samples
            if all(sample.shapes.get(name) == tuple(shape) for name, shape in tops)
        ]
        found = [each for _, each in inputs_to_try(build, self.variants.layouts.graph, samples)]
        if not found:
            raise AoeError("Its inputs cannot be made up. Give sample_input.")
        return found


def cause_of(error: Exception) -> str:
    """Return an error's first sentence, without the fix, which is for a compile."""
    return str(error).partition("\n")[0].partition(". ")[0].rstrip(".:")
