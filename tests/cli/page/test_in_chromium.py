"""The page in Chromium. Its model is a scripted server, unless a test names the embedded one."""

import json
import re
import threading

import pytest
from playwright.sync_api import expect

from support.command import ROOT, ctxflow, wait_until
from support.documents import picture
from support.model_server import calling, error, free_port, reply

pytestmark = pytest.mark.real

CHAT = """
    description: Talks.
    inputs:
      q: {type: string}
      tone: {type: string, enum: [calm, loud], default: calm}
      shot: {type: file, required: false}
    conversation: {input: q}
    models: {default: {accepts: [pictures]}}
    slots: {h: {use: history}}
    steps:
      answer:
        system: "{{ inputs.tone }}"
        history: slots.h
        prompt: "{{ inputs.q }}"
        attach: ["{{ inputs.shot }}"]
        retry: 0
"""
PHONE = {"viewport": {"width": 360, "height": 700}, "is_mobile": True, "has_touch": True}
HOSTILE = '<img src="http://127.0.0.1:{0}/a" onerror="alert(1)"><script>alert(2)</script>'


@pytest.fixture
def chat(write, model):
    return write("chat.yaml", CHAT)


def say(page, text):
    page.get_by_label("Message", exact=True).fill(text)
    press(page, "Send")


def press(page, name):
    page.get_by_role("button", name=name, exact=True).last.click()


def go(page, name):
    page.get_by_role("link", name=name).first.click()


def last_answer(page):
    return page.locator(".output").last


def until(page, status, count=1):
    expect(page.locator(f".run-state[data-status={status}]")).to_have_count(count)


def test_an_answer_streams_survives_a_reload_and_its_session_is_found_again(
    chat, model, serve, visit
):
    gate, code = threading.Event(), "\n\n```python\nif x: pass\n```"
    model.script = [
        reply({"reasoning_content": "Let me think."}, "It is **very** ", gate, "good.", code)
    ]
    page = visit(serve(chat))
    expect(page.get_by_text("No chats yet.")).to_be_visible()
    say(page, "How is it?")
    expect(page.locator(".output strong")).to_have_text("very")
    page.get_by_label("Message", exact=True).fill("half a thought")
    page.reload()
    expect(last_answer(page)).to_have_text("It is very")
    expect(page.locator(".sent")).to_have_text("How is it?")
    expect(page.get_by_label("Message", exact=True)).to_have_value("half a thought")
    gate.set()
    until(page, "done")
    expect(page.locator(".output pre .keyword").first).to_have_text("if")
    assert len(model.requests) == 1

    go(page, "New chat")
    expect(page.get_by_text("Ask chat")).to_be_visible()
    go(page, "How is it?")
    expect(page.locator(".output p").first).to_have_text("It is very good.")
    expect(page.get_by_text("Let me think.")).to_be_hidden()
    page.get_by_text("Reasoning", exact=True).click()
    expect(page.get_by_text("Let me think.")).to_be_visible()
    press(page, "Delete chat"), press(page, "Delete")
    expect(page.get_by_text("No chats yet.")).to_be_visible()


def test_an_answer_is_stopped_and_a_failure_is_tried_again(chat, model, serve, visit):
    model.script = [
        reply("Once upon", model.closing),
        error(400, "out of order"),
        reply("The end."),
    ]
    page = visit(serve(chat))
    say(page, "A story")
    expect(last_answer(page)).to_have_text("Once upon")
    press(page, "Stop")
    until(page, "interrupted")
    expect(last_answer(page)).to_have_text("Once upon")
    press(page, "Continue")
    expect(page.locator(".run-state")).to_contain_text("out of order")
    page.reload()
    press(page, "Try again")
    expect(last_answer(page)).to_have_text("The end.")


def test_enter_does_not_send_while_composing_and_the_keyboard_reaches_the_prompt(
    chat, model, serve, visit
):
    page = visit(serve(chat))
    input_method = page.context.new_cdp_session(page)
    input_method.send(
        "Input.imeSetComposition", {"text": "ni", "selectionStart": 2, "selectionEnd": 2}
    )
    input_method.send("Input.dispatchKeyEvent", {"type": "rawKeyDown", "key": "Enter"})
    input_method.send("Input.insertText", {"text": "你好"})
    page.keyboard.press("Shift+Enter")
    page.keyboard.type("again")
    page.keyboard.press("Enter")
    until(page, "done")
    assert [each.body["messages"][-1]["content"] for each in model.requests] == ["你好\nagain"]

    prompt = page.get_by_role("button", name="Exact prompt")
    expect(page.get_by_text("11 tokens in")).to_be_visible()
    for _ in range(3):  # They are the options, the report and the prompt.
        page.keyboard.press("Shift+Tab")
    expect(prompt).to_be_focused()
    page.keyboard.press("Enter")
    expect(page.frame_locator("iframe").locator("mark").last).to_have_text("你好 again")
    page.keyboard.press("Escape")
    expect(prompt).to_be_focused()


def test_options_and_an_attachment_reach_the_model(chat, model, serve, visit):
    page = visit(serve(chat))
    picker = page.locator(".box input[type=file]")
    picker.set_input_files({"name": "a.txt", "mimeType": "text/plain", "buffer": b"x"})
    expect(page.get_by_role("alert")).to_contain_text("a.txt is not a picture or a PDF")
    picker.set_input_files({"name": "截图.png", "mimeType": "image/png", "buffer": picture()})
    page.get_by_text("Options").click()
    page.get_by_label("tone").select_option(label="loud")
    expect(page.locator(".chips")).to_contain_text("截图.png")
    page.reload()
    say(page, "What is this?")
    until(page, "done")
    system, question = model.requests[0].body["messages"]
    assert (system["content"], question["content"][1]["type"]) == ("loud", "image_url")
    page.reload()
    expect(page.locator(".sent .chip")).to_have_text("截图.png")


def test_slots_fill_live_and_show_how_they_ended(write, model, serve, visit):
    write("long.txt", "A line of words.\n" * 500), write("short.txt", "Few words.")
    flow = write(
        "f.yaml",
        """
        inputs: {q: {type: string}}
        conversation: {input: q}
        slots:
          short: {use: file, with: {path: short.txt}, cache: true}
          long: {use: file, with: {path: long.txt}, max_tokens: 50}
          gone: {use: file, with: {path: gone.txt}, required: false, wait: 5s}
          slow: {outside: true, required: false, wait: 50ms}
          pushed: {outside: true}
        steps:
          answer:
            system: "{{ slots.short }}{{ slots.long }}{{ slots.gone }}{{ slots.slow }}"
            prompt: "{{ slots.pushed }} {{ inputs.q }}"
        """,
    )
    page = visit(api := serve(flow))
    say(page, "Go")
    labels = page.locator(".context").last.locator(".pill")
    expect(labels).to_have_text(["in time", "cut", "failed", "filling", "filling"])
    api.ok("PUT", "/v1/slots/pushed", flow="f", user="local", value="Now.")
    expect(labels).to_have_text(["in time", "cut", "failed", "late", "in time"])
    facts = page.locator(".context").last.locator(".facts")
    expect(facts.nth(1)).to_have_text(re.compile(r"^\d\d tokens · cut from [\d,]{5}"))
    say(page, "Again")
    expect(facts.first).to_contain_text("from the cache")
    until(page, "done", 2)
    press(page, "Exact prompt")
    marks = page.frame_locator("iframe").locator("mark")
    expect(marks.first).to_be_in_viewport()
    colours = marks.evaluate_all("all => all.map(each => getComputedStyle(each).backgroundColor)")
    assert (marks.first.inner_text(), len(set(colours))) == ("Few words.", 4)


def test_text_from_users_documents_and_models_stays_text(write, model, serve, visit):
    hostile = HOSTILE.format(model.server_port)
    write("docs/a.txt", f"Kettles are blue. {hostile}")
    flow = write(
        "f.yaml",
        """
        inputs: {q: {type: string}}
        conversation: {input: q}
        slots: {docs: {use: knowledge, with: {path: docs, query: kettles, cite: true}}}
        steps: {answer: {prompt: "{{ slots.docs }} {{ inputs.q }}"}}
        """,
    )
    model.script = [reply(f"Blue [1]. {hostile} ![x]({model.url}/b) [y](javascript:alert(3))")]
    page = visit(serve(flow))
    say(page, hostile)
    press(page, "[1]")
    expect(page.get_by_role("dialog")).to_contain_text(f"Kettles are blue. {hostile}")
    press(page, "Close")
    expect(last_answer(page)).to_contain_text(hostile)
    expect(page.get_by_role("link", name=hostile[:40])).to_be_visible()
    assert last_answer(page).locator("a").get_attribute("href") == f"{model.url}/b"
    press(page, "Exact prompt")
    expect(page.frame_locator("iframe").locator("mark").last).to_have_text(hostile)
    assert page.frame_locator("iframe").locator("img, script").count() == 0
    assert (page.locator("main img, main script").count(), len(model.requests)) == (0, 1)
    attempt = "() => { try { document.body.innerHTML = 'x' } catch (error) { return error.name } }"
    assert page.context.new_page().goto(page.url).frame.evaluate(attempt) == "TypeError"


def test_a_waiting_run_is_finished_after_the_service_was_killed(write, model, serve, visit):
    flow = write(
        "f.yaml",
        """
        inputs:
          count: {type: integer}
          notes: {type: file}
          urgent: {type: boolean, default: false}
        slots: {notes: {use: file, with: {path: "{{ inputs.notes }}"}, needs: details}}
        steps:
          draft: {prompt: "{{ inputs.count + 1 }} {{ inputs.urgent }}"}
          check: {ask: "Send **{{ steps.draft }}**?", schema: {type: boolean}}
          details:
            ask: To whom?
            schema:
              type: object
              required: [name, copies]
              properties: {name: {type: string}, copies: {type: integer, maximum: 5}}
        output: {to: "{{ steps.details.data }}", notes: "{{ slots.notes }}"}
        """,
    )
    page = visit(first := serve(flow, port=(port := free_port())))
    page.get_by_label("count").fill("2")
    press(page, "Run")
    expect(page.get_by_role("alert")).to_contain_text("input `notes` is missing")
    page.get_by_label("notes").set_input_files(write("notes.txt", "Bring tea."))
    page.get_by_label("urgent").select_option(label="Yes")
    press(page, "Run")
    expect(page.locator(".question strong")).to_have_text("ok")
    page.get_by_label("name").fill("007")
    page.get_by_label("copies").fill("9")

    first.process.kill()
    expect(page.get_by_text("The service cannot be reached. Reconnecting…")).to_be_visible()
    serve(flow, port=port)
    expect(page.get_by_text("Reconnecting…").first).to_be_hidden()
    press(page, "Send answer")
    expect(page.locator(".question .alert")).to_contain_text("9 is greater than the maximum of 5")
    press(page, "Yes")
    expect(page.locator(".answered")).to_have_count(1)
    page.get_by_label("copies").fill("2")
    press(page, "Send answer")
    until(page, "done")
    expect(last_answer(page)).to_contain_text('"name": "007"')
    expect(last_answer(page)).to_contain_text("Bring tea.")
    assert [each.body["messages"][0]["content"] for each in model.requests] == ["3 True"]


def test_a_message_answers_the_open_question(write, serve, visit):
    flow = """
        inputs: {q: {type: string}}
        conversation: {input: q}
        steps: {size: {ask: "**How many?**", schema: {type: integer}}}
        output: "{{ steps.size.data * 2 }} legs"
    """
    page = visit(serve(write("legs.yaml", flow)))
    say(page, "Geese")
    expect(page.get_by_placeholder("Answer the question above")).to_be_visible()
    say(page, "a few")
    expect(page.get_by_role("alert")).to_contain_text("does not fit")
    say(page, "3")
    expect(last_answer(page)).to_have_text("6 legs")
    expect(page.locator(".sent")).to_have_text("Geese")
    expect(page.locator(".asked")).to_have_text("How many?")


def test_a_word_that_streams_in_after_a_pause_keeps_its_space(chat, model, serve, visit):
    gate, held = threading.Event(), []
    model.script = [reply("It is **very** ", gate, "good", model.closing)]
    page = visit(serve(chat))
    say(page, "How is it?")
    expect(page.locator(".output strong")).to_have_text("very")
    page.route("**/v1/markdown", lambda route: held.append(route))
    gate.set()
    expect(last_answer(page)).to_have_text("It is very good")


def test_an_approver_decides_from_their_own_page_and_sees_no_chat(write, model, serve, visit):
    flow = write(
        "f.yaml",
        """
        inputs: {q: {type: string}}
        conversation: {input: q}
        steps: {agent: {prompt: "{{ inputs.q }}", tools: [run_command]}}
        """,
    )
    write("tokens", "ann-token-0123456789 ann\nlee-token-0123456789 lee approves=*")
    model.script = [calling(("run_command", {"command": "echo a\u202eb"})), reply("It ran.")]
    api = serve(flow, "--tokens", "tokens", "--wait-for-approval")
    ann, lee = (visit(api, f"{name}-token-0123456789") for name in ("ann", "lee"))
    say(ann, "My secret plan")
    expect(ann.get_by_text("An approver must decide this.")).to_be_visible()
    lee.goto(ann.url)
    expect(lee.get_by_text("Ask f")).to_be_visible()
    go(lee, "Runs")
    expect(lee.get_by_text("No runs yet")).to_be_visible()
    go(lee, "Waiting")
    expect(lee.locator(".question pre")).to_have_text("echo a\\u{202e}b")
    assert "secret plan" not in lee.content()
    press(lee, "Approve")
    expect(lee.get_by_text("Nothing is waiting for you")).to_be_visible()
    expect(last_answer(ann)).to_have_text("It ran.")
    expect(ann.locator(".answered summary")).to_contain_text("Approvedlee")

    press(ann, "Sign out")
    ann.get_by_label("Token").fill("not-the-token-0123456789")
    press(ann, "Sign in")
    expect(ann.get_by_role("alert")).to_have_text("This token is not valid.")


def test_a_memory_is_corrected_and_forgotten_and_a_run_leads_to_its_report(
    write, chat, serve, visit
):
    turn = {"id": "t1", "session": "old", "role": "user", "content": "我对花生过敏"}
    memory = {
        "kind": "memory",
        "id": "m1",
        "text": "用户对花生过敏",
        "session": "old",
        "turn": "t1",
    }
    lines = "\n".join(json.dumps(each) for each in (turn | {"at": "2026-03-01T09:00Z"}, memory))
    assert ctxflow("context", "import", write("c.jsonl", lines)).returncode == 0
    page = visit(api := serve(chat))
    go(page, "Memory"), press(page, "Correct")
    page.get_by_label("Corrected text").fill("用户对芒果过敏")
    press(page, "Save")
    expect(page.locator(".rows")).to_contain_text("corrected")
    assert api.ok("GET", "/v1/memories?user=local")["memories"][0]["text"] == "用户对芒果过敏"
    press(page, "Forget"), press(page, "Forget")
    expect(page.get_by_text("Nothing is remembered yet")).to_be_visible()

    api.run("chat", "local", "s", q="hello")
    go(page, "Runs"), press(page, "Report")
    expect(page.frame_locator("iframe").locator("h1")).to_have_text("chat done")


def test_a_broken_edit_shows_its_diagnostics_until_it_is_mended(write, chat, serve, visit):
    page = visit(serve(chat))
    write("chat.yaml", CHAT.replace("slots.h", "slots.g"))
    expect(page.locator(".problems")).to_contain_text(re.compile(r"chat.yaml:\d+:\d+.*slot `g`"))
    write("chat.yaml", CHAT.replace("Talks.", "Talks better."))
    expect(page.locator(".problems")).to_be_hidden()
    expect(page.get_by_text("Talks better.")).to_be_visible()


def test_it_fits_a_phone_in_chinese_and_in_the_dark(chat, model, serve, visit):
    wide = "|" + "列|" * 30 + "\n|" + "-|" * 30 + "\n\n```\n" + "x" * 300 + "\n```\n\n" + "y" * 300
    model.script = [reply(wide)]
    page = visit(serve(chat), locale="zh-CN", color_scheme="dark", **PHONE)
    page.get_by_label("消息").fill("z" * 200)
    press(page, "发送")
    expect(page.locator(".output table")).to_be_visible()
    widths = (
        "[document.documentElement, document.querySelector('.scroller')].map(e => e.scrollWidth)"
    )
    assert page.evaluate(widths) == [360, 360]
    assert page.evaluate("getComputedStyle(document.body).backgroundColor") == "rgb(20, 23, 28)"
    press(page, "菜单"), go(page, "运行记录"), press(page, "报告")
    expect(page.frame_locator("iframe").get_by_text("时间线")).to_be_visible()


def test_open_launches_the_browser(write, serve, tmp_path):
    launcher = write("browser.sh", f'#!/bin/sh\necho "$1" > "{tmp_path}/opened"\n')
    launcher.chmod(0o700)
    api = serve(write("f.yaml", "output: x"), "--open", env={"BROWSER": str(launcher)})
    opened = tmp_path / "opened"
    wait_until(lambda: opened.exists() and opened.read_text() == f"{api.url}/\n")


def test_the_embedded_model_answers_from_the_support_flows_documents(serve, visit):
    page = visit(serve(ROOT / "flows/support.yaml"))
    say(page, "How often should I descale the kettle?")
    expect(page.locator(".sources")).to_contain_text("kettle-manual.pdf", timeout=300_000)
    expect(last_answer(page)).to_contain_text("four weeks")
