import os
import re
import textwrap

import pytest
from hypothesis import settings

import ctxflow
from ctxflow.plugins.declared import program_plugins
from support.model_server import ScriptedServer

settings.register_profile("seeded", derandomize=True, database=None, deadline=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def isolated(tmp_path, monkeypatch):
    """A home of its own, and no credentials with which a real provider could be called."""
    for name in list(os.environ):
        if re.search(r"^(CTXFLOW|LANGFUSE)_|_(API_KEY|API_BASE|BASE_URL|AUTH_TOKEN)$", name):
            monkeypatch.delenv(name)
    monkeypatch.setenv("CTXFLOW_HOME", str(tmp_path / "home"))
    monkeypatch.setenv("CTXFLOW_EMBEDDING_MODEL", "none")  # The default would be downloaded.
    monkeypatch.chdir(tmp_path)
    yield
    program_plugins.clear()


@pytest.fixture
def write(tmp_path):
    def write(name, text):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        data = text if isinstance(text, bytes) else textwrap.dedent(text).lstrip("\n").encode()
        path.write_bytes(data)
        return path

    return write


@pytest.fixture
def load(write):
    return lambda text: ctxflow.load(write("flow.yaml", text))


@pytest.fixture
def server():
    with ScriptedServer() as running:
        yield running


@pytest.fixture
def model(server, monkeypatch):
    """The scripted server, as the default model."""
    monkeypatch.setenv("OPENAI_BASE_URL", server.url)
    monkeypatch.setenv("CTXFLOW_MODEL", "openai/scripted")
    return server
