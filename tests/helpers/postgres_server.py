"""A real PostgreSQL, in a folder of its own."""

import os
import shutil
import socket
import subprocess
import tempfile
from itertools import count
from pathlib import Path

import psycopg


def postgres_programs():
    """Return the folder of PostgreSQL's programs, or None."""
    found = shutil.which("initdb") or max(
        Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=0
    )
    return Path(found).resolve().parent if found else None


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


class Postgres:
    def __init__(self, programs):
        self._programs, self._numbers, self.port = programs, count(), free_port()
        self._folder = Path(tempfile.mkdtemp(prefix="aoe-postgres-"))
        self._user = "nobody" if os.geteuid() == 0 else None  # It refuses to run as root.

    def __enter__(self):
        if self._user:
            shutil.chown(self._folder, self._user)
        self._run("initdb", "--username=aoe", "--auth=trust", "--no-sync", "--encoding=UTF8")
        self.start()
        return self

    def __exit__(self, *_):
        self.crash()
        shutil.rmtree(self._folder)

    def start(self, **settings):
        options = f"-p {self.port} -h 127.0.0.1 -k {self.socket_folder} -c max_connections=300"
        options += "".join(f" -c {name}={value}" for name, value in settings.items())
        self._run("pg_ctl", "start", "--wait", "--log", self._folder / "log", "-o", options)

    def crash(self):
        """Stop with no checkpoint, so that the next start recovers from the write-ahead log."""
        self._run("pg_ctl", "stop", "--mode=immediate")

    @property
    def socket_folder(self):
        return self._folder

    @property
    def pid(self):
        return int((self._folder / "data" / "postmaster.pid").read_text().split()[0])

    def new_database(self, encoding="UTF8"):
        name, server = f"aoe{next(self._numbers)}", f"postgresql://aoe@127.0.0.1:{self.port}"
        with psycopg.connect(f"{server}/postgres", autocommit=True) as connection:
            connection.execute(
                f"CREATE DATABASE {name} TEMPLATE template0 ENCODING '{encoding}' LOCALE 'C'"
                if encoding != "UTF8"
                else f"CREATE DATABASE {name}"
            )
        return f"{server}/{name}"

    def _run(self, program, *words):
        command = [self._programs / program, *words, "-D", self._folder / "data"]
        subprocess.run(command, user=self._user, cwd=self._folder, check=True, capture_output=True)
