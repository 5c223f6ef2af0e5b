import json
import os
from dataclasses import dataclass

import pytest
from fronts import CommandLine, Http, Python
from postgres_server import Postgres, postgres_programs
from services import Fleet

from aoe.cli import main

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")


def pytest_addoption(parser):
    parser.addoption(
        "--require-tools",
        action="store_true",
        help="fail, not skip, without PostgreSQL or Chromium",
    )


@pytest.fixture(scope="session")
def require_tool(request):
    """`require_tool("jq", shutil.which("jq"))` gives what was found, or ends the test."""

    def require(name, found):
        if not found:
            stop = pytest.fail if request.config.getoption("--require-tools") else pytest.skip
            stop(f"needs {name}, which `make test` or `make acceptance` installs")
        return found

    return require


@pytest.fixture(scope="session")
def postgres(require_tool):
    with Postgres(require_tool("PostgreSQL", postgres_programs())) as server:
        yield server


@pytest.fixture(params=["sqlite", "postgres"])
def database(request):
    """An empty database's URL, or None for SQLite."""
    return (
        request.getfixturevalue("postgres").new_database() if request.param == "postgres" else None
    )


@pytest.fixture
def fleet(tmp_path, database):
    """On each kind of database in turn. Nothing is started yet."""
    with Fleet(tmp_path, database) as processes:
        yield processes


@pytest.fixture
def sqlite_fleet(tmp_path):
    with Fleet(tmp_path) as processes:
        yield processes


@pytest.fixture(scope="session")
def service(tmp_path_factory):
    """Shared, for tests that do not mind what its bank and its list of jobs hold."""
    with Fleet(tmp_path_factory.mktemp("service")) as processes:
        yield processes.serve(max_upload_mib=4, max_upload_files=20, max_nesting=8)


@pytest.fixture(scope="session", autouse=True)
def _keep_away_from_the_users_bank(tmp_path_factory):
    """Covers fixtures that are set up before `bank_folder`."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TUNE_BANK_PATH", str(tmp_path_factory.mktemp("bank")))
        patch.setenv("ASCEND_WORK_PATH", str(tmp_path_factory.mktemp("work")))
        ours = "REPEAT_TUNE PROFILING_ AOE_ ASCEND_ DUMP_G TE_PARALLEL_ MAX_COMPILE_ OP_NO_REUSE_"
        for name in set(os.environ) - {"AOE_PRETRAINED", "ASCEND_WORK_PATH"}:
            if name.startswith(tuple(ours.split())):
                patch.delenv(name)
        yield


@pytest.fixture(autouse=True)
def bank_folder(tmp_path_factory, monkeypatch):
    """An empty TUNE_BANK_PATH for each test."""
    folder = tmp_path_factory.mktemp("bank")
    monkeypatch.setenv("TUNE_BANK_PATH", str(folder))
    return folder


@pytest.fixture(autouse=True)
def work_folder(tmp_path_factory, monkeypatch):
    """An empty ASCEND_WORK_PATH for each test."""
    folder = tmp_path_factory.mktemp("work")
    monkeypatch.setenv("ASCEND_WORK_PATH", str(folder))
    return folder


@pytest.fixture
def compile_cache(tmp_path_factory, monkeypatch):
    """One for all tests of the cpu target, and not the user's."""
    base = tmp_path_factory.getbasetemp()
    folder = (base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / "cache"
    monkeypatch.setenv("ASCEND_CACHE_PATH", str(folder))
    monkeypatch.delenv("CC", raising=False)


@dataclass(frozen=True)
class Outcome:
    status: int
    stdout: str
    stderr: str

    @property
    def json(self):
        assert self.status == 0, self.stderr
        return json.loads(self.stdout)


@pytest.fixture(params=[CommandLine, Python, Http], ids=lambda kind: kind.__name__)
def front(request, tmp_path):
    """Each way of giving options, in turn."""
    return request.param(request, tmp_path)


@pytest.fixture
def cli(capsys):
    """`cli("tune", "--model", path)` runs a command in this process."""

    def run(*words):
        capsys.readouterr()
        status = main([str(word) for word in words])
        return Outcome(status, *capsys.readouterr())

    return run
