"""A PostgreSQL server on loopback."""

import os
import shutil
import signal
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

import pytest

from support.model_server import free_port


def program(name):
    return shutil.which(name) or pytest.fail(f"{name} is not on PATH; see docs/development.md")


class Postgres:
    def __init__(self, folder, user):
        self.port = free_port()
        self._folder, self._user = folder, user

    def url(self, database="postgres"):
        return f"postgresql://app:hunter22@127.0.0.1:{self.port}/{database}"

    def call(self, name, *arguments):
        command = [program(name), "-D", f"{self._folder}/data", *arguments]
        subprocess.run(
            command, user=self._user, cwd=self._folder, check=True, stdout=subprocess.DEVNULL
        )

    def start(self):
        options = f"-h 127.0.0.1 -p {self.port} -k {self._folder} -c fsync=off"
        self.call("pg_ctl", "start", "-l", f"{self._folder}/log", "-o", options)

    def stop(self):
        self.call("pg_ctl", "stop", "--mode=fast")

    @contextmanager
    def frozen(self):
        """Pause the server's processes, so that its connections stay open and get no answer."""
        main = int(Path(self._folder, "data/postmaster.pid").read_text().split()[0])
        os.kill(main, signal.SIGSTOP)
        children = subprocess.check_output(["pgrep", "-P", str(main)]).split()
        for pid in children:
            os.kill(int(pid), signal.SIGSTOP)
        try:
            yield
        finally:
            for pid in (*children, main):
                os.kill(int(pid), signal.SIGCONT)


@contextmanager
def running_postgres():
    user = "nobody" if os.geteuid() == 0 else None  # PostgreSQL refuses to run as root.
    with tempfile.TemporaryDirectory() as folder:
        if user:
            shutil.chown(folder, user)
        server = Postgres(folder, user)
        server.call("initdb", "--username=app", "--auth=trust", "--encoding=UTF8", "--no-locale")
        server.start()
        try:
            yield server
        finally:
            server.stop()
