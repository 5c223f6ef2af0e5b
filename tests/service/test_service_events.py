"""Event streams, which share one watcher."""

import asyncio
import json
from contextlib import ExitStack

import sqlalchemy as sa
from model_builders import one_node

from aoe.api.settings import WorkerSettings
from aoe.api.store.files import single_file
from aoe.api.store.jobs import Submission
from aoe.api.store.state import Store
from aoe.api.web.events import JobWatcher
from aoe.options import TuningOption


def test_a_thousand_streams_cost_the_queries_of_one(tmp_path):
    store = Store(WorkerSettings(data=tmp_path))
    store.prepare(is_service=True)
    (folder := tmp_path / "upload").mkdir()
    (folder / "model").write_bytes(b"never read")
    store.files.add(file := single_file(folder / "model", "m.onnx"), folder, is_upload=True)
    ids = [store.jobs.submit(Submission("tune", file.id, TuningOption()), "m", 9) for _ in range(4)]
    jobs, statements, polls = list(map(store.jobs.get, ids)), [], []
    watcher = JobWatcher(store.jobs, is_stopping=lambda: polls.append(len(statements)))

    async def states(job):
        return [json.loads(event[5:])["state"] async for event in watcher.events(job)]

    async def watch():
        streams = [asyncio.create_task(states(jobs[number % 4])) for number in range(1000)]
        while len(polls) < 5:
            await asyncio.sleep(0.01)
        streams.pop().cancel()  # Its client has left.
        for id in ids:
            store.jobs.cancel(id)
        store.jobs.delete(ids[0])
        return await asyncio.gather(*streams)

    with store.database.reading() as connection:
        sa.event.listen(connection.engine, "before_execute", lambda *_: statements.append(1))
    seen = asyncio.run(watch())
    assert polls[4] - polls[1] == 3
    assert seen == [["queued", "cancelled"] if n % 4 else ["queued"] for n in range(999)]


def test_streams_end_when_the_service_stops(sqlite_fleet):
    service = sqlite_fleet.serve(jobs=0)
    first, second = (service.client.submit(one_node("Relu", [1, 16])).id for _ in range(2))
    with ExitStack() as stack:
        streams = [stack.enter_context(service.event_stream(id)) for id in (first, first, second)]
        assert [next(stream)["id"] for stream in streams] == [first, first, second]
        service.client.cancel(first)
        assert [[*stream][-1]["state"] for stream in streams[:2]] == ["cancelled"] * 2
        service.process.terminate()
        assert {event["state"] for event in streams[2]} <= {"queued"}
    assert (service.process.wait(60), service.errors) == (0, "")
