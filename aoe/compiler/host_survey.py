"""Finds what a model's host regions cost, by running the model once where shapes cannot tell.

Primitives are computed in numpy, and only as far as a region needs them. Regions run in a child
process, since made-up inputs may make one crash, hang or exhaust the memory.
"""

from __future__ import annotations

import logging
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np

from aoe.artifact.build import Build
from aoe.artifact.interface import Interface
from aoe.compiler.host_inputs import inputs_to_try, stand_in_build
from aoe.compiler.sampled_branches import with_sampled_branches
from aoe.compiler.variants import Variants
from aoe.errors import AoeError, InputError
from aoe.frontend.host.costs import estimated_cost, measured_cost, traced_cost
from aoe.kernels.child import Child, HangError, limit_to_half_the_memory
from aoe.kernels.cores import available_cores
from aoe.kernels.errors import KernelError
from aoe.kernels.ir.control import Branch, Control, Merge
from aoe.kernels.ir.formats import Array
from aoe.kernels.ir.graph import Graph, HostProgram, Node, Value
from aoe.kernels.ir.host_cost import Basis, HostCost
from aoe.kernels.ir.sizes import Sizes, substituted, symbols_in
from aoe.kernels.ir.sizing import at_sizes
from aoe.kernels.quiet import measuring
from aoe.kernels.worker import CAN_START_WORKERS
from aoe.runtime.open_sizes import SizeFinder
from aoe.runtime.samples import Sample

Result = TypeVar("Result")

SECONDS: Mapping[Basis, float] = {"samples": 300, "made-up inputs": 20}
"""How long one run of a region may take."""
_RUNS_TO_MEASURE = 4
_LARGEST_TENSOR = 2**28
"""The most elements that a survey computes at once."""
_NOT_RUN = object()
"""The value of a tensor in a branch that is not taken."""

_log = logging.getLogger("aoe")
_child = Child(limit_to_half_the_memory)


class _RunError(Exception):
    """The model could not be run. The message says why, as a clause."""

    def __init__(self, cause: str, *, may_retry: bool = True) -> None:
        super().__init__(cause)
        self.may_retry = may_retry


def with_host_costs(
    variants: Variants, samples: Sequence[Sample] = (), interface: Interface | None = None
) -> Variants:
    """Return the same plans, with a cost for each host region, and the samples' branches marked."""
    variants = with_sampled_branches(variants, samples, interface or Interface())
    graph, target = variants.layouts.graph, variants.layouts.target
    regions = {
        node: program
        for node in graph.nodes
        if isinstance(program := node.operation, HostProgram) and not isinstance(program, Control)
    }
    if not regions:
        return variants
    costs = {node: estimated_cost(program, _hints(node)) for node, program in regions.items()}
    is_native = target.packager.linker is not None
    if wanted := {n: cost for n, cost in costs.items() if is_native or cost.basis != "shapes"}:
        build = stand_in_build(variants, interface or Interface())
        costs |= _surveyed(graph, build, wanted, samples)
    for node, program in regions.items():
        node.operation = replace(program, cost=costs[node])
    return variants.laid_out_again()


def observed_sizes(variants: Variants, samples: Sequence[Sample], interface: Interface) -> Sizes:
    """Return the open sizes of the first run that succeeds, with those that depend on data."""
    graph, build = variants.layouts.graph, stand_in_build(variants, interface)
    for basis, inputs in inputs_to_try(build, graph, samples):
        with suppress(_RunError):
            (run := _Run(build, basis, {})).follow(graph, inputs)
            return run.sizes
    return {}


def _hints(node: Node) -> dict[int, Array]:
    """Return a region's constants that may be counts of trips."""
    hints = {}
    for position, value in enumerate(node.inputs):
        if value.is_constant and value.size == 1 and value.dtype == "int64":
            with suppress(FileNotFoundError, KernelError):
                hints[position] = value.elements()
    return hints


def _surveyed(
    graph: Graph, build: Build, wanted: Mapping[Node, HostCost], samples: Sequence[Sample]
) -> dict[Node, HostCost]:
    """Return the costs from the first inputs that run, or else from those that get the furthest."""
    best: dict[Node, HostCost] = {}
    causes = []
    for basis, inputs in inputs_to_try(build, graph, samples):
        run = _Run(build, basis, wanted)
        try:
            run.follow(graph, inputs)
        except _RunError as error:
            causes.append(f"on {basis}, {error}")
            best = max(best, run.costs, key=len)
            if not error.may_retry:
                break
        else:
            if basis != "samples" and causes and causes[0].startswith("on samples"):
                _log.warning("The host's time is for made-up inputs: %s.", causes[0])
            return _in_other_branches(graph, inputs, build, wanted, run.costs) | run.costs
    _log.warning(
        "The time of %d host region(s) is only an estimate, as the model could not be run: %s. "
        "Sizes that depend on data are guessed, so it may be far off.%s",
        len(wanted) - len(best),
        causes[0] if causes else "its inputs cannot be made up",
        "" if samples else " With the weights and sample_input, it is taken from a real run.",
    )
    return best


def _in_other_branches(
    graph: Graph,
    inputs: Mapping[str, Any],
    build: Build,
    wanted: Mapping[Node, HostCost],
    found: Mapping[Node, HostCost],
) -> dict[Node, HostCost]:
    """Return the costs of the regions that a run has passed by, as far as they run all the same."""
    missed = {node: cost for node, cost in wanted.items() if node not in found}
    run = _Run(build, "made-up inputs", missed, takes_every_branch=True)
    with suppress(_RunError):
        run.follow(graph, inputs)
    return run.costs


class _Run:
    """One run of a graph, which finds the costs of the `wanted` regions."""

    def __init__(
        self,
        build: Build,
        basis: Basis,
        wanted: Mapping[Node, HostCost],
        *,
        takes_every_branch: bool = False,
    ) -> None:
        self._build, self._basis, self._wanted = build, basis, wanted
        self._takes_every_branch = takes_every_branch
        self.costs: dict[Node, HostCost] = {}
        self.sizes: dict[str, int] = {}

    def follow(self, graph: Graph, inputs: Mapping[str, Any]) -> None:
        """Run the wanted regions, and those that reveal sizes. Raises `_RunError`."""
        if opened := self._build.opened:
            accepted = {tensor: inputs[name] for name, tensor in opened.plan.inputs.items()}
            try:
                self.sizes |= SizeFinder(opened, self._build.interface).of_inputs(accepted)
            except InputError as error:
                raise _RunError(str(error).rstrip(".")) from None
        nodes, reads = [], Counter[Value]()
        for node in reversed(graph.nodes):
            is_wanted = node in self._wanted or self._unknown_sizes(node)
            if is_wanted or any(reads[value] for value in node.outputs):
                nodes.append(node)
                reads.update(node.inputs)
        known = {value: inputs[name] for name, value in graph.inputs.items()}
        for node in reversed(nodes):
            self._require_room(node)
            known.update(zip(node.outputs, self._results(node, known), strict=True))
            for name, (value, axis) in self._unknown_sizes(node).items():
                self.sizes[name] = known[value].shape[axis]
            reads.subtract(node.inputs)
            for value in (*node.inputs, *node.outputs):
                if not reads[value]:
                    known.pop(value, None)

    def _require_room(self, node: Node) -> None:
        sizes = (substituted(v.size, lambda s: self.sizes.get(s.name, 0)) for v in node.outputs)
        if (largest := max(sizes, default=0)) > _LARGEST_TENSOR:
            cause = f"makes {largest:,} elements, and the limit is {_LARGEST_TENSOR:,}"
            raise _RunError(f"node '{node.origins[0].name}' {cause}", may_retry=False)

    def _unknown_sizes(self, node: Node) -> dict[str, tuple[Value, int]]:
        """Return the sizes that a host node has and its operands lack, with where each is."""
        if type(node.operation) is not HostProgram:
            return {}
        given = symbols_in(*(size for value in node.inputs for size in value.shape))
        return {
            symbol.name: (value, axis)
            for value in node.outputs
            for axis, size in enumerate(value.shape)
            for symbol in symbols_in(size)
            if symbol.size == size and symbol not in given and symbol.name not in self.sizes
        }

    def _results(self, node: Node, known: Mapping[Value, Any]) -> Sequence[Any]:
        name = f"node '{node.origins[0].name}'"
        try:
            with np.errstate(all="ignore"):
                operands = [v.elements() if v.is_constant else known[v] for v in node.inputs]
                if isinstance(node.operation, Branch) and self._takes_every_branch:
                    return operands
                if isinstance(node.operation, Control):
                    return _steered(node, operands, self.sizes)
                if any(operand is _NOT_RUN for operand in operands):
                    return [_NOT_RUN] * len(node.outputs)
                if isinstance(node.operation, HostProgram):
                    return self._run_region(node, node.operation, operands)
                primitive = at_sizes(node.operation, self.sizes)
                return [np.asarray(primitive.evaluate(operands, node.output.dtype))]
        except FileNotFoundError:
            raise _RunError("its weights are absent", may_retry=False) from None
        except (KernelError, MemoryError, ValueError) as error:
            may_retry = not isinstance(error, HangError)
            raise _RunError(f"{name} failed: {error}", may_retry=may_retry) from None
        except AoeError as error:
            raise _RunError(str(error).partition(". Check ")[0]) from None

    def _run_region(self, node: Node, program: HostProgram, operands: list[Any]) -> list[Any]:
        seconds, target = SECONDS[self._basis], self._build.target
        is_fixed = node not in self._wanted or self._wanted[node].basis == "shapes"
        basis = "shapes" if is_fixed else self._basis
        results, cost = _in_child(traced_cost, program, operands, basis, seconds=seconds)
        if target.packager.linker is not None and node in self._wanted:
            weights = [position for position, value in enumerate(node.inputs) if value.is_constant]
            threads = min(target.hardware.cores, available_cores())
            arguments = program, operands, weights, (results, cost), threads
            with measuring():
                timed = _in_child(measured_cost, *arguments, seconds=seconds * _RUNS_TO_MEASURE)
            # A model for another processor takes only the settings.
            is_here = target.timing == "measured"
            cost = timed if is_here else replace(cost, is_optimized=timed.is_optimized)
        if node in self._wanted:
            self.costs[node] = cost
        return results


def _steered(node: Node, operands: list[Any], sizes: Sizes) -> list[Any]:
    """Return the results of a node that opens or closes a branch. A loop's stand in as zeros."""
    count, nothing = len(node.outputs), [_NOT_RUN] * len(node.outputs)
    if isinstance(node.operation, Merge):
        tokens = (at for at in range(0, len(operands), count + 1) if operands[at] is not _NOT_RUN)
        return next((operands[at + 1 : at + 1 + count] for at in tokens), nothing)
    if any(operand is _NOT_RUN for operand in operands):
        return nothing
    if isinstance(node.operation, Branch):
        return operands if operands[0].item() == node.operation.when else nothing
    return [np.zeros(at_sizes(value.shape, sizes), value.dtype) for value in node.outputs]


def _in_child(function: Callable[..., Result], *arguments: Any, seconds: float) -> Result:
    if not CAN_START_WORKERS:
        return function(*arguments)
    return _child.call(function, *arguments, seconds=seconds)
