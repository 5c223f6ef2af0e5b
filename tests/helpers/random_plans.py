"""Compiles a model with formats and cuts that Hypothesis draws."""

from hypothesis import strategies as st
from workloads import npu

from aoe.artifact.build import Build, KernelChoice
from aoe.compiler.pipeline import fuse_graph
from aoe.frontend.importer import import_model
from aoe.kernels.ir.groups import Cut, Groups
from aoe.passes.places import assign_places
from aoe.runtime.model import CompiledModel
from aoe.tuners.subgraph import ways_to_cut


def random_cuts(draw, groups):
    cuts, stop = [], len(groups.plan.steps)
    while stop:
        result = groups.plan.tensors[groups.plan.steps[stop - 1].outputs[0]].type
        ways = list(ways_to_cut(result, unequal=True)) if groups.can_gain(stop) else []
        tried = draw(st.lists(st.sampled_from(ways), min_size=3, max_size=3)) if ways else []
        starts = range(groups.earliest_start(stop), stop)
        allowed = [
            c for c in (Cut(s, stop, *way) for s in starts for way in tried) if groups.pieces(c)
        ]
        cuts += [draw(st.sampled_from(allowed))] if allowed else []
        stop = cuts[-1].start if allowed else stop - 1
    return cuts


def in_random_formats_and_cuts(model, data):
    target = npu(data.draw(st.sampled_from(["Ascend310P3", "Ascend910B4"])))
    layouts = fuse_graph(import_model(model, {}), target)
    formats = [data.draw(st.sampled_from(layouts.choices(group))) for group in layouts.groups]
    # Nothing stays in L2 by default, and any piece fits there.
    groups = Groups(assign_places(layouts.plan(formats), 0), 1 << 30)
    cuts = random_cuts(data.draw, groups)
    plan = groups.cut_plan(cuts)
    for kernel in plan.kernels:
        types = [plan.tensors[tensor].type for tensor in (*kernel.inputs, *kernel.outputs)]
        assert types == [*kernel.workload.inputs, kernel.workload.output]
    kernels = plan.distinct_kernels.items()
    choices = {k: KernelChoice(target.space(x.workload).default(), 1, None) for k, x in kernels}
    weights = {
        t: plan.tensors[t].type.layout.pack(v.elements().reshape(plan.tensors[t].type.shape))
        for t, v in plan.constants.items()
    }
    return CompiledModel(Build(plan, target, "", choices, weights)), cuts
