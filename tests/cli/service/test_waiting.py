"""Questions, approvals, sessions and reports over HTTP, with a scripted model server."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from support.command import ctxflow, wait_until
from support.model_server import ScriptedServer, calling, reply
from support.service import ADMIN, Service, bearer, refusal, sent_events

FLOWS = {
    "send": """
inputs: {q: {type: string}}
conversation: {input: q}
slots: {h: {use: history}}
steps:
  draft: {history: slots.h, prompt: "{{ inputs.q }}", retry: 0}
  check: {ask: "Send {{ steps.draft }}?", schema: {enum: ["yes", "no"]}}
output: "{{ steps.check }}: {{ steps.draft }}"
""",
    "two": """
steps:
  a: {ask: A?}
  b: {ask: B?}
  after: {prompt: "{{ steps.a }}"}
output: "{{ steps.a }} {{ steps.b }}"
""",
    "timed": "steps: {a: {ask: A?, timeout: 300ms, default: nobody}}",
    "agent": "steps: {agent: {prompt: private words, tools: [run_command]}}",
}
TOKENS = f"""
    {ADMIN}
    ann-0123456789abc-0123456789 ann
    bo-0123456789abcd-0123456789 bo flows=send
    lee-0123456789abc-0123456789 lee approves=*
    kim-0123456789abc-0123456789 kim approves=acme/*, bo flows=agent
"""
ANN, BO, LEE, KIM = (bearer(f"{name}-0123456789abcd"[:17]) for name in ("ann", "bo", "lee", "kim"))


@pytest.fixture(scope="module")
def running(tmp_path_factory):
    folder = tmp_path_factory.mktemp("waiting")
    (folder / "flows").mkdir(), (folder / "work").mkdir()
    for name, text in FLOWS.items():
        (folder / f"flows/{name}.yaml").write_text(text)
    (folder / "tokens").write_text(TOKENS)
    with ScriptedServer() as server:
        env = {"CTXFLOW_HOME": str(folder / "home"), "CTXFLOW_EMBEDDING_MODEL": "none"}
        env |= {"OPENAI_BASE_URL": server.url, "CTXFLOW_MODEL": "openai/scripted"}
        options = ("--tokens", "tokens", "--workspace", "work", "--wait-for-approval")
        with Service("flows", *options, env=env, cwd=folder) as service:
            service.folder, service.model = folder, server
            yield service


@pytest.fixture
def api(running):
    running.headers["Authorization"] = f"Bearer {ADMIN}"
    running.model.script, running.model.requests = [reply("the draft")], []
    yield running
    for each in {each["run_id"] for each in running.ok("GET", "/v1/questions")["questions"]}:
        running.post(f"/v1/runs/{each}/cancel")


def answer(api, run, value, headers=None, **more):
    body = {"answer": value, "wait": True, **more}
    return api.post(f"/v1/runs/{run['run_id']}/answers", json=body, headers=headers)


def status(api, run):
    return api.ok("GET", f"/v1/runs/{run['run_id']}")["status"]


def open_for(api, headers):
    return api.get("/v1/questions", headers=headers).json()["questions"]


def test_an_answer_continues_the_run_and_a_second_changes_nothing(api):
    run = api.run("send", "ann", "one", q="hi")
    assert (run["status"], run["questions"][0]["text"]) == ("waiting", "Send the draft?")
    assert "ctxflow_active_runs 0.0" in api.get("/metrics").text
    (last,) = sent_events(api.get(f"/v1/runs/{run['run_id']}/events").text)
    assert last[2]["result"]["questions"] == run["questions"]

    wrong = answer(api, run, "maybe", ANN)
    assert refusal(wrong) == (400, "answer")
    assert "'maybe' is not one of" in wrong.text
    assert answer(api, run, "yes", ANN).json()["output"] == "yes: the draft"
    for again in ({}, {"question": "check"}, {"question": run["questions"][0]["id"]}):
        assert answer(api, run, "no", ANN, **again).status_code == 409
    assert api.turns("ann", "one") == ["hi", "yes: the draft"]
    assert len(api.model.requests) == 1


def test_an_answer_waits_for_the_branch_that_an_earlier_one_has_freed(api):
    run, gate = api.run("two"), threading.Event()
    assert refusal(answer(api, run, "x")) == (400, "question")
    assert refusal(answer(api, run, "x", question="c")) == (404, "question")
    api.model.script = [reply(gate, "slow")]
    assert answer(api, run, "first", question="a", wait=False).status_code == 202
    assert answer(api, run, "unnamed").status_code == 409
    with ThreadPoolExecutor(3) as pool:
        sent = [pool.submit(answer, api, run, text, question="b") for text in ("x", "y", "z")]
        wait_until(lambda: api.model.requests)
        gate.set()
    responses = {text: each.result() for text, each in zip("xyz", sent, strict=True)}
    assert sorted(each.status_code for each in responses.values()) == [200, 409, 409]
    (taken,) = (text for text, each in responses.items() if each.is_success)
    assert (responses[taken].json()["output"], len(api.model.requests)) == (f"first {taken}", 1)


def test_the_service_takes_the_default_when_the_time_is_up(api):
    run = api.run("timed")
    wait_until(lambda: status(api, run) == "done", 20)
    assert api.ok("GET", f"/v1/runs/{run['run_id']}")["output"] == "nobody"


def test_a_waiting_run_is_cancelled_and_can_be_resumed(api):
    run = api.run("send", "ann", "two", q="hi")
    path = f"/v1/runs/{run['run_id']}"
    assert api.post(f"{path}/resume", json={}).status_code == 409
    assert api.ok("POST", f"{path}/cancel")["error"] == "interrupted"
    assert (open_for(api, ANN), answer(api, run, "yes").status_code) == ([], 409)
    assert api.ok("POST", f"{path}/resume", wait=True)["questions"] == run["questions"]


def test_nobody_reaches_another_users_questions_sessions_or_reports(api):
    run = api.run("send", "ann", "three", q="hi")
    assert [each["session"] for each in open_for(api, ANN)] == ["three"]
    for other in (BO, LEE):
        assert open_for(api, other) == []
        for more in ({}, {"question": "check"}):
            assert refusal(answer(api, run, "yes", other, **more)) == (404, "run_id")
        path = f"/v1/runs/{run['run_id']}"
        assert api.get(f"{path}/report", headers=other).status_code == 404
        assert api.post(f"{path}/resume", json={}, headers=other).status_code == 404
        assert api.post(f"{path}/cancel", headers=other).status_code == 404
        for route in ("runs", "questions", "sessions", "exchanges"):
            query = {"flow": "send", "session": "three"}
            own = api.get(f"/v1/{route}", params=query, headers=other)
            assert own.json() == {route: []}
            theirs = api.get(f"/v1/{route}", params=query | {"user": "ann"}, headers=other)
            assert theirs.status_code == 403


def test_only_an_approver_decides_and_sees_nothing_but_the_call(api):
    api.model.script = [calling(("run_command", {"command": "touch made"})), reply("over")]
    run = api.run("agent", "ann")
    (question,) = open_for(api, LEE)
    assert (question["user"], question["text"]) == ("ann", "touch made")
    assert open_for(api, ANN) == open_for(api, KIM) == []
    named = {"question": question["id"]}
    assert answer(api, run, True, ANN, **named).status_code == 403
    assert answer(api, run, True, **named).status_code == 403
    assert answer(api, run, True, KIM, **named).status_code == 404
    assert refusal(answer(api, run, True, LEE, question="agent")) == (400, "question")
    assert not (api.folder / "work/made").exists()

    assert answer(api, run, True, LEE, **named).json() == {
        "run_id": run["run_id"],
        "status": "done",
    }
    assert (api.folder / "work/made").exists()
    (given,) = api.get(f"/v1/runs/{run['run_id']}/report", headers=ANN).json()["answers"]
    assert (given["by"], given["answer"]) == ("lee", True)


def test_an_approver_cannot_approve_their_own_call(api):
    api.model.script = [calling(("run_command", {"command": "touch own"}))]
    own, tenants = api.run("agent", "lee"), api.run("agent", "acme/zoe")
    assert answer(api, own, True, LEE, question=own["questions"][0]["id"]).status_code == 403
    assert [each["run_id"] for each in open_for(api, KIM)] == [tenants["run_id"]]
    for run in (own, tenants):
        api.ok("POST", f"/v1/runs/{run['run_id']}/cancel")


def test_callers_that_cannot_wait_are_told_so(api):
    chat = {"model": "send", "messages": [{"role": "user", "content": "hi"}]}
    response = api.post("/v1/chat/completions", json=chat)
    assert (response.status_code, response.json()["error"]["code"]) == (409, "run_waiting")
    assert (response.headers["x-should-retry"], "Send the draft?" in response.text) == (
        "false",
        True,
    )
    opened = api.post("/v1/instances", json={"flow": "send", "inputs": {"q": "hi"}})
    assert "cannot wait for a person" in opened.text


def test_a_token_for_one_flow_has_its_sessions_with_their_unfinished_runs(api):
    first = api.run("send", "bo", "s1", q="第一")
    answer(api, first, "yes")
    second, other = api.run("send", "bo", "s1", q="second"), api.run("send", "bo", "s2", q="other")
    api.run("two", "bo", "s1")
    query = {"flow": "send", "session": "s1"}
    exchanges = api.get("/v1/exchanges", params=query, headers=BO).json()["exchanges"]
    assert [(e["run_id"], e["message"], e["answer"], e["status"]) for e in exchanges] == [
        (first["run_id"], "第一", "yes: the draft", "done"),
        (second["run_id"], "second", None, "waiting"),
    ]
    sessions = api.get("/v1/sessions?flow=send", headers=BO).json()["sessions"]
    assert {(s["title"], s["status"]) for s in sessions} == {
        ("第一", "waiting"),
        ("other", "waiting"),
    }
    listed = api.get("/v1/runs", headers=BO).json()["runs"]
    assert [each["run_id"] for each in listed] == [e["run_id"] for e in (other, second, first)]


def test_a_report_has_the_prompt_and_none_of_the_servers_paths(api):
    run = api.run("send", "ann", "four", q="<b>hi</b>")
    path = f"/v1/runs/{run['run_id']}/report"
    data, page = api.get(path), api.get(path, params={"format": "html", "language": "zh"})
    assert data.json()["calls"][0]["messages"][-1]["parts"][0]["sources"] == ["inputs.q"]
    assert "&lt;b&gt;hi&lt;/b&gt;</mark>" in page.text
    assert "时间线" in page.text
    assert "default-src 'none'" in page.headers["content-security-policy"]
    assert str(api.folder) not in data.text + page.text


def test_a_broken_edit_is_listed_with_its_source_only_for_the_operator(api):
    def problems(headers=None):
        return api.get("/v1/flows", headers=headers).json()["problems"]

    file = api.folder / "flows/timed.yaml"
    file.write_text("steps: {a: {asc: A?}}")
    wait_until(problems)
    (found,) = problems()
    assert (found["flow"], found["file"], found["line"]) == ("timed", "timed.yaml", 1)
    assert (found["fix"], found["source"]) == ("did you mean `ask`?", "steps: {a: {asc: A?}}")
    assert (problems(ANN), problems(BO)) == ([found | {"source": ""}], [])
    file.write_text(FLOWS["timed"])
    wait_until(lambda: not problems())


@pytest.mark.parametrize(
    ("line", "options", "message"),
    [
        (f"{ADMIN} approves=*", (), "must name one user"),
        (f"{ADMIN} acme/* approves=*", (), "must name one user"),
        (ADMIN, ("--self-approval",), "only together with --wait-for-approval"),
    ],
)
def test_unsafe_settings_are_refused(write, line, options, message):
    flow, tokens = write("f.yaml", "output: x"), write("tokens", line)
    assert message in ctxflow("serve", flow, "--port", 0, "--tokens", tokens, *options).stderr


@pytest.mark.real
def test_another_replica_continues_the_run_with_its_upload(write, model, on_postgres, tmp_path):
    write(
        "f.yaml",
        """
        inputs: {f: {type: file}}
        slots: {text: {use: file, with: {path: "{{ inputs.f }}"}, needs: check}}
        steps: {draft: {prompt: x}, check: {ask: "{{ steps.draft }}?"}}
        output: "{{ steps.check }} {{ slots.text }}"
        """,
    )
    with Service("f.yaml", env={"CTXFLOW_HOME": str(tmp_path / "a")}) as first:
        file = first.post("/v1/files", files={"file": ("a.txt", b"uploaded")}).json()
        run = first.run("f", f=file["id"])
    with Service("f.yaml", env={"CTXFLOW_HOME": str(tmp_path / "b")}) as second:
        assert answer(second, run, "go").json()["output"] == "go uploaded"
    assert len(model.requests) == 1
