"""Against a real server on the official SDK."""

import json
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from support.command import ROOT, is_running, wait_until
from support.model_server import calling, error, free_port, reply

COMMAND = [sys.executable, str(ROOT / "tests/support/mcp_server.py")]
STDIO = f"""
secrets: [SHOP]
mcp:
  shop: {{command: {json.dumps(COMMAND)}, env: {{SHOP_TOKEN: "{{{{ secrets.SHOP }}}}"}}}}
"""
BODY = """
slots: {hours: {use: mcp_resource, with: {server: shop, uri: "shop://hours/monday"}}}
steps: {s: {prompt: "{{ slots.hours }}", tools: [shop, read_file]}}
"""


@pytest.fixture(autouse=True)
def secret(monkeypatch):
    monkeypatch.setenv("SHOP", "open-sesame")


@pytest.fixture
def url():
    port = free_port()

    def is_up():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    with subprocess.Popen([*COMMAND, str(port)], stderr=subprocess.DEVNULL) as process:
        try:
            wait_until(is_up)
            yield f"http://127.0.0.1:{port}/mcp"
        finally:
            process.kill()


def test_a_command_supplies_tools_and_resources_and_ends_with_the_run(load, model, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-not-for-the-server")
    prices = [("price", each) for each in ({"item": "茶", "count": 2}, {"item": "x"}, {"item": 1})]
    others = [(name, {}) for name in ("credentials", "shop_read_file", "crash")]
    model.script, asked = [calling(*prices, *others), reply("ok")], []
    result = load(STDIO + BODY).run(approve=lambda it: asked.append(it) or it.needs == "run")
    assert result.output == "ok", result.error
    assert model.requests[0].body["messages"][0]["content"] == "monday: 九点开门"
    assert model.results() == [
        "6",
        "error: Error executing tool price: we have no x",
        "error: wrong arguments: `item`: 1 is not of type 'string'",
        "emases-nepo\nno key",
        "the server's own",
        "error: refused: the user did not approve it",
    ]
    assert [(each.tool, each.needs) for each in asked] == [("mcp:shop", "run"), ("crash", "write")]
    assert "SHOP_TOKEN=*** " in asked[0].detail
    (pid,) = Path("pids").read_text().split()
    assert not is_running(pid)


def test_starting_a_command_counts_as_running(load):
    flow = load(STDIO + BODY)
    assert "--allow run" in flow.run(model="echo", allow="write").error
    assert "--allow run" in flow.run(model="echo", dry_run=True).error
    assert not Path("pids").exists()


def test_over_http_only_tools_that_read_go_unasked(load, model, url):
    head = f"secrets: [SHOP]\nmcp: {{shop: {{url: '{url}', headers: {{X-Token: TOKEN}}}}}}"
    head = head.replace("TOKEN", "'{{ secrets.SHOP }}'")
    model.script = [calling(("credentials", {}), ("shop_read_file", {})), reply("ok")]
    assert load(head + BODY).run().output == "ok"
    assert model.results()[0].startswith("emases-nepo")
    assert "--allow write" in model.results()[1]
    direct = (
        "\nsteps: {s: {tool: shop.price, with: {item: 茶}}}\noutput: '{{ steps.s.result.data }}'"
    )
    assert load(head + direct).run().output == {"result": 3}
    assert "did you mean `price`?" in load(head + direct.replace("price", "prise")).run().error


def test_a_server_that_dies_in_a_call_fails_that_call(load):
    result = load(STDIO + "steps: {s: {tool: shop.crash}}").run(allow=["run", "write"])
    assert "MCP server `shop`: " in result.error


@pytest.mark.parametrize(
    ("settings", "says"),
    [
        ("command: no-such-program", "there is no program no-such-program; check its `command`"),
        ("command: [sh, -c, 'echo broken >&2']", "its last words: broken"),
        ("command: [sleep, '60'], timeout: 200ms", "no answer within its `timeout` of 200ms"),
        ("url: URL", "HTTP 401; check its `url` and `headers`"),
        ("url: 'http://127.0.0.1:PORT/mcp'", "check its `url`"),
    ],
)
def test_a_server_that_cannot_be_used_is_named(load, server, settings, says):
    server.script = [error(401)]
    settings = settings.replace("URL", repr(server.url)).replace("PORT", str(free_port()))
    failed = load(f"mcp: {{shop: {{{settings}}}}}\nsteps: {{s: {{tool: shop.x}}}}").run(allow="run")
    assert "cannot use MCP server `shop`" in failed.error
    assert says in failed.error


def test_a_model_sees_structured_content_that_the_text_lacks(load, model):
    model.script = [calling(("stock", {})), reply("ok")]
    steps = "{s: {prompt: x, tools: [shop.stock]}, t: {tool: shop.stock}}"
    result = load(f"{STDIO}steps: {steps}\noutput: '{{{{ steps.t.text }}}}'").run(allow="run")
    assert (model.results(), result.output) == (['Found 1 item.\n{"茶": 12}'], "Found 1 item.")
