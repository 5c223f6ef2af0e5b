"""Every legal schedule of a small workload, from the rules in docs/simulator.md.

It shares no code with the tuner's enumeration and prunes nothing. Only whether a schedule fits
the memories is left to the target, whose executor checks that by its own means.
"""

from itertools import product
from math import ceil, prod

from aoe.kernels.errors import IllegalScheduleError
from aoe.kernels.ir.primitives import Conv, MatMul
from aoe.kernels.runner import cost_us


def every_cost(workload, target):
    """Yield each legal schedule's simulated time, with the schedule."""
    is_cube = isinstance(workload.head.primitive, Conv | MatMul)
    for schedule in (cube_schedules if is_cube else vector_schedules)(workload, target.chip):
        try:
            yield cost_us(target.runner, workload, schedule), schedule
        except IllegalScheduleError as error:
            assert "bytes of" in str(error), (schedule, error)


def tiles(extent, unit):
    return [*range(unit, extent, unit), extent]


def slots(uses):
    return [1, 2] if uses > 1 else [1]


def lengths(extent, tile):
    return [min(tile, extent - start) for start in range(0, extent, tile)]


def grids(axes, cores):
    """Yield each grid's split knobs and block. `axes` maps a name to an extent and a unit."""

    def options(extent, unit):
        for count in range(1, cores + 1):
            block = min(ceil(extent / count / unit) * unit, extent)
            if ceil(extent / block) == count:
                yield count, block

    for choice in product(*(options(*axis) for axis in axes.values())):
        if prod(count for count, _ in choice) <= cores:
            named = dict(zip(axes, choice, strict=True))
            knobs = {f"split_{a}": n for a, (n, _) in named.items() if axes[a][0] > axes[a][1]}
            yield knobs, {axis: block for axis, (_, block) in named.items()}


def boxes(extents, units):
    """List the boxes that take inner axes whole, cut one, and have 1 on those outside it."""
    found = set()
    for axis, (extent, unit) in enumerate(zip(extents, units, strict=True)):
        found |= {(*[1] * axis, size, *extents[axis + 1 :]) for size in tiles(extent, unit)}
    return sorted(found)


def fractal_depth(workload):
    return 32 if workload.inputs[0].dtype == "int8" else 16


def cube_axes(workload):
    """Return each loop axis's extent and unit, the axes of the rows, and that of the columns."""
    head, shape = workload.head.primitive, workload.output.shape
    left, right = workload.argument_shapes(workload.head)[:2]
    deep, wide = fractal_depth(workload), 32 if workload.output.dtype == "int8" else 16
    axes = {axis: (extent, 1) for axis, extent in enumerate(shape)}
    last = len(shape) - 1
    if isinstance(head, Conv):
        taps = prod(right[2:])
        axes |= {1: (head.group_outputs, wide), last: (shape[last], 16)}
        axes |= {"k": (ceil(right[1] / deep) * deep * taps, deep * taps)}
        return (
            axes | {"group": (ceil(shape[1] / head.group_outputs), 1)},
            [0, *range(2, last + 1)],
            1,
        )
    axes |= {last - 1: (shape[-2], deep if head.transpose_a else 16)}
    axes |= {last: (shape[-1], wide if head.transpose_b else deep)}
    axes |= {"k": (ceil(left[-2 if head.transpose_a else -1] / deep) * deep, deep)}
    return axes, [*(axis for axis in range(last - 1) if right[axis] == 1), last - 1], last


def cube_schedules(workload, chip):
    axes, rows, columns = cube_axes(workload)
    functions = [step.primitive.function for step in workload.steps[1:]]
    has_residual = any(x.shape and prod(x.shape) > x.shape[columns] for x in workload.inputs[2:])
    is_simple = functions in ([], ["relu"], ["add"], ["add", "relu"]) and not has_residual
    is_simple |= functions in (["scale_shift"], ["scale_shift", "max"])
    wide, deep = axes[columns][1], fractal_depth(workload)
    for splits, block in grids(axes, chip.cores.count):
        repeats = prod(size for axis, size in block.items() if axis not in (*rows, columns, "k"))
        is_direct = chip.cores.fixpipe and (is_simple or splits.get("split_k", 1) > 1)
        extents = [block[axis] for axis in rows]
        for box, n0 in product(
            boxes(extents, [axes[a][1] for a in rows]), tiles(block[columns], wide)
        ):
            tile_counts = [ceil(extent / size) for extent, size in zip(extents, box, strict=True)]
            widths = lengths(block[columns], n0)
            drains = [
                {"ub_columns": width, "ub_buffers": count}
                for width in ([n0] if is_direct else tiles(n0, wide))
                for count in slots(
                    1
                    if is_direct
                    else repeats * prod(tile_counts) * sum(ceil(w / width) for w in widths)
                )
            ]
            feeds = _feeds(tile_counts, len(widths), repeats, block["k"], axes["k"][1], deep)
            for feed, drain, c in product(
                feeds, drains, slots(repeats * prod(tile_counts) * len(widths))
            ):
                yield splits | {"m0": prod(box), "n0": n0, "c_buffers": c} | feed | drain


def _feeds(tile_counts, across, repeats, depth, unit, deep):
    """Yield the ways to bring operands to `tile_counts` row tiles by `across` column tiles."""
    down = prod(tile_counts)
    for held, hold_n in product(
        [None, *boxes(tile_counts, [1] * len(tile_counts))], range(across + 1)
    ):
        row_panels = (
            prod(ceil(g / h) for g, h in zip(tile_counts, held, strict=True)) if held else down
        )
        column_panels = ceil(across / (hold_n or 1))
        order_matters = min(down, across) > 1 or (down * across > 1 and (held or hold_n))
        for n_outer, ka in product(
            [0, 1] if order_matters else [0], [depth] if held else tiles(depth, unit)
        ):
            deeper = [size for size in tiles(depth, ka) if size > ka]
            for kb in [ka] if hold_n else [*tiles(ka, deep), *deeper]:
                a_parts = lengths(depth, ka)
                step_parts = [part for whole in a_parts for part in lengths(whole, kb)]
                b_parts = lengths(depth, kb) if kb > ka else step_parts
                a_loads = row_panels * (column_panels if n_outer else 1)
                b_loads = column_panels * (1 if n_outer else row_panels)
                a_loads = a_loads if held else down * across * len(a_parts)
                b_loads = b_loads if hold_n else down * across * len(b_parts)
                for k0 in tiles(min(ka, kb), deep):
                    steps = down * across * sum(ceil(part / k0) for part in step_parts)
                    for l0, a, b in product(
                        *(slots(repeats * n) for n in (steps, a_loads, b_loads))
                    ):
                        yield {
                            "hold_m": prod(held) if held else 0,
                            "hold_n": hold_n,
                            "n_outer": n_outer,
                            "ka": ka,
                            "kb": kb,
                            "k0": k0,
                            "l0_buffers": l0,
                            "a_buffers": a,
                            "b_buffers": b,
                        }


def vector_schedules(workload, chip):
    """Yield the schedules of a kernel that ends in no reduction and has no concatenation."""
    head, shape = workload.head.primitive, workload.output.shape
    units = [1] * len(shape)
    for tensor in (*workload.inputs, workload.output):
        long_axes = [axis for axis, size in enumerate(tensor.shape) if size > 1]
        lanes = 32 // tensor.layout.itemsize
        format_units = {
            "ND": {long_axes[-1]: lanes},
            "NC1HWC0": {1: lanes},
            "FRACTAL_NZ": {len(shape) - 1: lanes, len(shape) - 2: 16},
        }[tensor.format]
        for axis, unit in format_units.items():
            if tensor is workload.inputs[0] and hasattr(head, "permutation"):
                axis = head.permutation.index(axis)
            units[axis] = max(units[axis], unit)
    for step in workload.steps:
        for axis in getattr(step.primitive, "axes", ()):
            units[axis] = shape[axis]
    axes = {axis: (n, units[axis]) for axis, n in enumerate(shape) if n > units[axis]}
    for splits, block in grids(axes, chip.vector_cores):
        for tile in product(*(tiles(block[axis], units[axis]) for axis in axes)):
            for count in slots(prod(block.values()) / prod(tile)):
                knobs = {f"tile_{axis}": size for axis, size in zip(axes, tile, strict=True)}
                yield splits | knobs | {"buffers": count}
