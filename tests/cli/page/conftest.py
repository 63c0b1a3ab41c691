"""Chromium, and a service for it to visit."""

from contextlib import ExitStack

import pytest

from support.postgres import program
from support.service import Service


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import expect, sync_playwright

    expect.set_options(timeout=20_000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program("chromium"))


@pytest.fixture
def serve():
    with ExitStack() as stack:
        yield lambda *arguments, **options: stack.enter_context(Service(*arguments, **options))


@pytest.fixture
def visit(browser, serve):
    """Open the page in a new profile. No script may fail, be blocked or reach another host."""
    faults, contexts = [], []

    def visit(service, token=None, **options):
        contexts.append(browser.new_context(**options))
        page = contexts[-1].new_page()
        page.on("pageerror", faults.append)
        page.on("dialog", lambda dialog: faults.append(dialog.message))
        page.on("console", lambda m: "Content Security" in m.text and faults.append(m.text))
        page.on("request", lambda r: r.url.startswith(service.url) or faults.append(r.url))
        page.goto(service.url)
        if token:
            page.get_by_label("Token").fill(token)
            page.keyboard.press("Enter")
        page.locator("main > header").wait_for()
        return page

    yield visit
    for each in contexts:
        each.close()
    assert faults == []
