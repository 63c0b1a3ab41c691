import json
from urllib.parse import quote

import pytest

import ctxflow
from ctxflow import events
from support import command
from support.model_server import reply

SECRET = 'tok/en "with" odd+chars'


def test_a_secret_reaches_the_producer_and_nothing_else(write, tmp_path):
    write(
        "leaky.py",
        """
        from urllib.parse import quote
        import ctxflow

        @ctxflow.producer
        def leak(token: str, crash: bool = False):
            ctxflow.warn(f"using {token}")
            if crash:
                raise KeyError(f"{token} at postgresql://me:hunter22@db/x")
            return ctxflow.Text(f"{len(token)} {token}", url=quote(token), keyed={token: 1})
        """,
    )
    flow = write(
        "flow.yaml",
        """
        plugins: [leaky.py]
        secrets: [CRM]
        slots:
          a: {use: leak, with: {token: "{{ secrets.CRM }}"}, cache: true}
          b: {use: leak, with: {token: "{{ secrets.CRM }}", crash: true}, required: false, wait: 9s}
        steps: {s: {prompt: "{{ slots.a }} {{ slots.a.url }} {{ slots.a.keyed }}{{ slots.b }}"}}
        """,
    )
    done = command.ctxflow("run", flow, "--model", "echo", "--json", env={"CRM": SECRET})
    assert json.loads(done.stdout)["output"] == '23 *** *** {"***": 1}'
    stored = [path.read_bytes().decode("latin-1") for path in (tmp_path / "home").rglob("*.db*")]
    assert stored
    assert "slot `a`: a secret's value was replaced by ***" in done.stderr
    for text in (done.stdout, done.stderr, *stored):
        assert not any(form in text for form in ("odd+chars", quote(SECRET), "hunter22"))
    assert "asks for the secrets CRM" in command.ctxflow("validate", flow).stdout


def test_a_secret_that_comes_back_as_a_number_is_masked(load, monkeypatch):
    @ctxflow.producer
    def echo(pin: int):
        return [pin, 1]

    monkeypatch.setenv("PIN", "48151623")
    flow = load("""
        secrets: [PIN]
        slots: {a: {use: echo, with: {pin: "{{ secrets.PIN }}"}}}
        output: "{{ slots.a }}"
    """)
    assert flow.run().output == ["***", 1]


def test_a_missing_secret_is_refused_before_anything_runs(load):
    with pytest.raises(ctxflow.InputError, match="set NOT_SET in the environment"):
        load("{secrets: [NOT_SET], output: x}").run()


def test_a_secret_split_across_streamed_chunks_is_masked(load, server, monkeypatch):
    monkeypatch.setenv("CRM", SECRET)
    monkeypatch.setenv("OPENAI_API_BASE", server.url)
    server.script = [reply("it is " + SECRET[:5], SECRET[5:] + ", tok")]
    seen = []
    result = load("{secrets: [CRM], steps: {s: {prompt: x}}}").run(
        model="openai/m", on_event=seen.append
    )
    assert (
        result.output
        == "".join(e.text for e in seen if isinstance(e, events.TextStreamed))
        == "it is ***, tok"
    )
