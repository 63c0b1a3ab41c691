"""Real servers on loopback. `make test-real` needs their programs on PATH."""

import os
import shutil
import subprocess
import tempfile
from contextlib import suppress
from pathlib import Path

import httpx
import pytest
from huggingface_hub import snapshot_download

from ctxflow.models.choice import EMBEDDED, LOCAL_PREFIX
from support.command import wait_until
from support.gguf_file import write_gguf
from support.model_server import free_port


def program(name):
    return shutil.which(name) or pytest.fail(f"{name} is not on PATH; see docs/development.md")


@pytest.fixture(scope="session")
def llama_server(tmp_path_factory):
    """The address of llama.cpp's server, which has the embedded model's weights and asks a key."""
    executable, folder, port = (
        program("llama-server"),
        tmp_path_factory.mktemp("llama"),
        free_port(),
    )
    files = ["config.json", "tokenizer.json", "tokenizer_config.json", "model.safetensors"]
    weights = snapshot_download(EMBEDDED.removeprefix(LOCAL_PREFIX), allow_patterns=files)
    write_gguf(Path(weights), folder / "model.gguf")
    options = (
        f"--host 127.0.0.1 --port {port} --ctx-size 4096 --parallel 1 --api-key llama-test-key"
    )
    with (folder / "log").open("w") as log:
        process = subprocess.Popen(
            [executable, "--model", folder / "model.gguf", *options.split()], stdout=log, stderr=log
        )

    def is_up():
        assert process.poll() is None, (folder / "log").read_text()
        with suppress(httpx.TransportError):
            return httpx.get(f"http://127.0.0.1:{port}/health").is_success

    try:
        wait_until(is_up, 120)
        yield f"http://127.0.0.1:{port}/v1"
    finally:
        process.kill()
        process.wait()
        (folder / "model.gguf").unlink()


@pytest.fixture(scope="session")
def postgres():
    """The URL of an empty PostgreSQL database."""
    user = "nobody" if os.geteuid() == 0 else None  # It refuses to run as root.
    port = free_port()
    with tempfile.TemporaryDirectory() as folder:
        if user:
            shutil.chown(folder, user)

        def call(name, *arguments):
            command = [program(name), "-D", f"{folder}/data", *arguments]
            subprocess.run(command, user=user, cwd=folder, check=True, stdout=subprocess.DEVNULL)

        call("initdb", "--username=app", "--auth=trust", "--encoding=UTF8", "--no-locale")
        call("pg_ctl", "start", "-l", f"{folder}/log", "-o", f"-h 127.0.0.1 -p {port} -k {folder}")
        try:
            yield f"postgresql+psycopg://app:hunter22@127.0.0.1:{port}/postgres"
        finally:
            call("pg_ctl", "stop", "--mode=immediate")
