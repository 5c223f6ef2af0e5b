"""Seeded records in any number, as a team's bank might hold them."""

import random
from contextlib import contextmanager

from aoe.api.settings import WorkerSettings
from aoe.api.store.database import Database
from aoe.kernels.ir.workload import Workload, digest
from aoe.knowledge_bank.exchange import line_of
from aoe.knowledge_bank.postgres import PostgresBank
from aoe.knowledge_bank.record import Record
from aoe.knowledge_bank.sqlite import SqliteBank


@contextmanager
def bank_in(folder, database=None):
    """Yield the bank under a folder, or that of a PostgreSQL database."""
    if database is None:
        yield SqliteBank.under(folder)
        return
    connections = Database(WorkerSettings(database=database, data=folder))
    try:
        bank = PostgresBank(connections.bank_transaction)
        bank.prepare()
        yield bank
    finally:
        connections.close()


def many_records(target, count, seed=0, *, legal=False):
    """Yield records of distinct convolutions, matmuls, pools and groups, with made-up costs.

    Only if `legal` do they have real schedules, which take longer to make.
    """
    draw, keys = random.Random(seed), set()
    while len(keys) < count:
        make = draw.choices([_convolution, _matmul, _pool, _group], [60, 25, 10, 5])[0]
        if (key := digest(workload := make(draw))) in keys:
            continue
        keys.add(key)
        if make is _group:
            kind, schedule = "subgraph", {"version": 1, "cuts": [[0, 3, 0, [1, 1]]]}
        else:
            knobs = {"m0": 16 * draw.randint(1, 16), "n0": 16 * draw.randint(1, 16), "k0": 16}
            if legal:
                knobs = dict(target.space(Workload.from_json(workload)).default())
            kind, schedule = "operator", {"version": 1, "knobs": knobs}
        yield Record(
            kind=kind,
            target=target.name,
            structure=target.structure,
            key=key,
            workload=workload,
            schedule=schedule,
            stamp=target.stamp,
            cost_us=draw.uniform(5, 10),
            default_us=10.0,
            found_by="beam and climb",
        )


def export_of(records):
    return "".join(f"{line_of(record)}\n" for record in records)


def _tensor(format, *shape, place="l2"):
    return {"dtype": "float16", "format": format, "place": place, "shape": list(shape)}


def _slides(size, stride):
    edge = size // 2
    return [{"size": size, "stride": stride, "dilation": 1, "before": edge, "after": edge}] * 2


def _image(draw):
    side = 2 * draw.randint(3, 56)
    return draw.choice([1, 2, 4, 8]), 16 * draw.randint(1, 32), side, side


def _convolution(draw):
    (batch, channels, *sides), filters = _image(draw), 16 * draw.randint(1, 32)
    size = draw.choice([1, 3])
    conv = {"primitive": "Conv", "slides": _slides(size, 1), "group_outputs": filters, "packed": 1}
    steps = [conv | {"arguments": [0, 1], "dtype": "float32"}]
    if draw.random() < 0.5:
        steps.append({"primitive": "Map", "function": "relu", "arguments": [2], "dtype": "float32"})
    weights = _tensor("FRACTAL_Z", filters, channels, size, size, place="dram")
    return {
        "inputs": [_tensor("NC1HWC0", batch, channels, *sides), weights],
        "steps": steps,
        "output": _tensor("NC1HWC0", batch, filters, *sides),
    }


def _matmul(draw):
    m, k, n = (16 * draw.randint(1, 64) for _ in range(3))
    matmul = {"primitive": "MatMul", "transpose_a": False, "transpose_b": False}
    return {
        "inputs": [_tensor("FRACTAL_NZ", m, k), _tensor("FRACTAL_NZ", k, n, place="dram")],
        "steps": [matmul | {"arguments": [0, 1], "dtype": "float32"}],
        "output": _tensor("FRACTAL_NZ", m, n),
    }


def _pool(draw):
    batch, channels, side, _ = _image(draw)
    stride = draw.choice([1, 2])
    slides = _slides(1, 1) + _slides(draw.choice([3, 5]), stride)
    pool = {"primitive": "Window", "reducer": "max", "slides": slides}
    return {
        "inputs": [_tensor("NC1HWC0", batch, channels, side, side)],
        "steps": [pool | {"arguments": [0], "dtype": "float32"}],
        "output": _tensor("NC1HWC0", batch, channels, side // stride, side // stride),
    }


def _group(draw):
    about = f"3 kernels from Conv {'x'.join(map(str, _image(draw)))}"
    return {"about": about, "steps": [digest(draw.random()) for _ in range(3)]}
