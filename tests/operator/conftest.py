import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from fedwarden.stores import SqliteStore
from support.histories import play

expect.set_options(timeout=120_000)


# Playwright runs an event loop in this thread, so it must end before other modules' tests begin.
@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which("chromium")
    assert chromium, "These tests need chromium on PATH."
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=["--disable-gpu"])


@pytest.fixture
def page(browser, tmp_path, monkeypatch):
    """A tab that remembers its requests. A script's error, or a blocked load, fails the test."""
    monkeypatch.chdir(tmp_path)
    # A proxy's certificate comes from the test's own authority.
    tab = browser.new_page(viewport={"width": 1400, "height": 1000}, ignore_https_errors=True)
    errors = []
    tab.set_default_timeout(300_000)
    tab.requested = []
    tab.on("request", lambda request: tab.requested.append(request.url))
    tab.on("pageerror", lambda error: errors.append(error.stack))
    tab.on("console", lambda line: "Security Policy" in line.text and errors.append(line.text))
    yield tab
    tab.close()
    assert errors == []


@pytest.fixture(scope="session")
def played():
    play(store := SqliteStore())
    yield store
    store.close()
