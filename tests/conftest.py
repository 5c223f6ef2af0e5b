import json
import os
from dataclasses import dataclass

import pytest

from aoe.cli import main

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")


@pytest.fixture(scope="session", autouse=True)
def _keep_away_from_the_users_bank(tmp_path_factory):
    """Covers fixtures that are set up before `bank_folder`."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TUNE_BANK_PATH", str(tmp_path_factory.mktemp("bank")))
        patch.setenv("ASCEND_WORK_PATH", str(tmp_path_factory.mktemp("work")))
        patch.delenv("REPEAT_TUNE", raising=False)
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


@dataclass(frozen=True)
class Outcome:
    status: int
    stdout: str
    stderr: str

    @property
    def json(self):
        assert self.status == 0, self.stderr
        return json.loads(self.stdout)


@pytest.fixture
def cli(capsys):
    """`cli("tune", "--model", path)` runs a command in this process."""

    def run(*words):
        capsys.readouterr()
        status = main([str(word) for word in words])
        return Outcome(status, *capsys.readouterr())

    return run
