"""Real `aoe serve` and `aoe worker` processes."""

import json
import os
import re
import subprocess
import sys
import time
from contextlib import closing, contextmanager
from http.client import HTTPConnection
from pathlib import Path

import httpx
import search_gate
from processes import AOE, is_alive, start, wait_for

import aoe

DEEPEST = {"Fdeeper_opat": True, "tune_optimization_level": "O1"}


class Process:
    def __init__(self, words, environment, errors):
        self._errors = errors
        with errors.open("w") as file:
            self.process = start(*words, env=environment, stderr=file)
        self.pid, self.greeting = self.process.pid, self.process.stdout.readline()
        assert self.greeting, self.errors

    @property
    def errors(self):
        return self._errors.read_text()

    def children(self):
        """Return the live children of all its threads."""
        found = subprocess.run(["pgrep", "-P", str(self.pid)], capture_output=True, check=False)
        return [pid for pid in map(int, found.stdout.split()) if is_alive(pid)]

    def kill(self):
        children = self.children()
        self.process.kill()
        self.process.wait()
        self.process.stdout.close()
        wait_for(lambda: not any(map(is_alive, children)))


class Service(Process):
    def connect(self, token=None):
        self.url = self.greeting.split()[-1].replace("0.0.0.0", "127.0.0.1")
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        self.http = httpx.Client(base_url=self.url, headers=headers, timeout=120, trust_env=False)
        self.client = aoe.Client(self.url, token)
        return self

    def upload(self, content, name="model.onnx"):
        content = content if isinstance(content, bytes) else content.SerializeToString()
        response = self.http.post("/v1/files", files={"file": (name, content)})
        assert response.status_code == 201, response.text
        return response.json()["id"]

    @contextmanager
    def event_stream(self, id):
        """Open a job's stream on a bare socket, and provide an iterator of its events."""
        with closing(HTTPConnection(self.url.removeprefix("http://"), timeout=120)) as connection:
            connection.request("GET", f"/v1/jobs/{id}/events")
            with connection.getresponse() as response:
                assert response.status == 200
                yield (json.loads(line[5:]) for line in response if line.startswith(b"data:"))

    def export(self):
        return self.http.get("/v1/bank/export").raise_for_status().text

    def succeed(self, job):
        job = self.client.wait(job, timeout=280)
        assert job.state == "succeeded", (job.error, self.errors)
        return job

    def wait_until_done(self, job, count):
        """Wait until a job has done so many searches, and return it."""
        while (job := self.client.job(job)).progress.done < count:
            assert not job.has_ended, job
            time.sleep(0.05)
        return job

    def task_events(self, job):
        """Return from a job's log each task's key, what happened, and the worker if it began."""
        pattern = r"Task (\S+) (began|finished|failed)(?: on worker (\w+))?"
        return re.findall(pattern, self.client.log(job))


class Fleet:
    """Services and workers on one database. With PostgreSQL they share no folder."""

    def __init__(self, folder, database=None):
        self.folder, self.database, self.processes = Path(folder), database, []
        self.data = self.folder / "service"
        self._command, self._variables = AOE, {}

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for each in self.processes:
            each.kill()
        for each in self.processes:
            assert "Traceback" not in each.errors, each.errors

    def gate_searches(self):
        """Return a gate that holds up the searches of all processes that start from now on."""
        gate = search_gate.SearchGate(self.folder / "gate")
        self._command = [sys.executable, search_gate.__file__]
        self._variables = {search_gate.FOLDER_VARIABLE: str(gate.folder)}
        return gate

    def serve(self, **settings):
        words = [*self._command, "serve"]
        service = self.start(Service, words, {"port": 0, "jobs": 1} | settings)
        return service.connect(settings.get("token"))

    def work(self, **settings):
        worker = self.start(Process, [*self._command, "worker"], {"jobs": 1} | settings)
        worker.id = worker.greeting.split()[1]
        return worker

    def start(self, kind, words, settings):
        own = self.folder / f"process{len(self.processes)}"
        own.mkdir(parents=True)
        place = {"database": self.database, "data": own} if self.database else {"data": self.data}
        variables = {f"AOE_{name.upper()}": str(v) for name, v in (place | settings).items()}
        variables["TUNE_BANK_PATH"] = str(place["data"] / "bank")
        environment = os.environ | self._variables | variables
        self.processes.append(kind(words, environment, own / "errors"))
        return self.processes[-1]


def assert_no_finished_task_ran_again(events):
    finished = set()
    for key, what, _ in events:
        assert key not in finished, f"{key} {what} after it had finished"
        finished |= {key} if what == "finished" else set()
    assert finished


def busy_among(pids):
    """Return the processes that use a fair share of a core for a while."""

    def ticks(pid):
        try:
            return sum(
                map(int, Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:13])
            )
        except OSError:
            return 0

    before = {pid: ticks(pid) for pid in pids}
    time.sleep(0.3)
    return [pid for pid in pids if ticks(pid) - before[pid] > 5]


def memory_mib(pid, field="VmRSS"):
    return int(re.search(rf"{field}:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[1]) / 1024
