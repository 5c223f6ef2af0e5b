"""In a child process: whether a submission's options fit its model."""

from __future__ import annotations

from aoe.api.work.sources import Sources
from aoe.errors import blaming_option
from aoe.importer import import_model
from aoe.job.tuning import ops_of
from aoe.job_status import Kind
from aoe.options import target_of
from aoe.pipeline import fuse_graph, require_fit, require_runnable
from aoe.variants import Variants


def check_submission(kind: Kind, sources: Sources) -> None:
    options = sources.options
    with sources.hiding_paths():
        target, ops = target_of(options), ops_of(options)
        with blaming_option("model"):
            graph = import_model(sources.read_model(), options.input_shape)
            plan = Variants(fuse_graph(graph, target)).plain.plan
            if kind == "compile":
                require_runnable(plan)
        with blaming_option("soc_version"):
            require_fit(plan, target)
        with blaming_option("tune_ops_file"):
            if ops:
                ops.check_against(plan.kernels, sources.name, must_match=True)
