"""Fixtures for real servers on loopback. `make test-real` needs their programs on PATH."""

import subprocess
from contextlib import suppress
from pathlib import Path

import pytest

from ctxflow.models.resolver import EMBEDDED, LOCAL_PREFIX
from support.command import wait_until
from support.model_server import free_port
from support.postgres import program


@pytest.fixture(scope="session")
def llama_server(tmp_path_factory):
    """The URL of a llama.cpp server that has the embedded model's weights and requires a key."""
    import httpx
    from huggingface_hub import snapshot_download

    from support.gguf_file import write_gguf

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
def postgres(postgres_server):
    """The URL of a PostgreSQL database, for SQLAlchemy."""
    return postgres_server.url().replace("://", "+psycopg://")


@pytest.fixture
def page():
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program("chromium")).new_page()
