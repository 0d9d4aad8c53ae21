"""Chromium, for the tests of pages."""

import shutil

import pytest

from linenest.report.page.content import Content

FLAGS = "disable-gpu disable-quic no-first-run disable-background-networking disable-sync"


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import expect, sync_playwright

    expect.set_options(timeout=30_000)
    flags = [f"--{flag}" for flag in (*FLAGS.split(), "disable-component-update")]
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"), args=flags)


@pytest.fixture
def visit(browser):
    """Open a page. Any error in it, and any request for another file, fails the test."""
    page, problems = browser.new_page(viewport={"width": 1280, "height": 900}), []
    page.on("pageerror", problems.append)
    page.on("console", lambda message: message.type == "error" and problems.append(message.text))
    page.on("request", lambda request: request.is_navigation_request() or problems.append(request))

    def open_page(path, fragment=""):
        page.goto("about:blank")
        page.goto(f"{path.as_uri()}#{fragment}")
        return page

    yield open_page
    page.close()
    assert not problems


@pytest.fixture
def no_figures(monkeypatch):
    monkeypatch.setattr(Content, "add_figure", lambda *_, **__: None)
