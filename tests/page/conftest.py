"""Real headless Chromium. ROLLCAST_TEST_SCREENSHOTS names a folder to keep images in."""

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.support.chromium import launch, require_chromium


@pytest.fixture(scope="module")
def browser():
    require_chromium()
    expect.set_options(timeout=60_000)
    with sync_playwright() as playwright:
        yield launch(playwright)


@pytest.fixture
def visit(browser):
    """Every visit also checks that no script failed, and that nothing came from elsewhere."""
    faults, contexts = [], []

    def open_page(server, path="", **options):
        contexts.append(browser.new_context(reduced_motion="reduce", **options))
        page = contexts[-1].new_page()
        page.on("pageerror", lambda error: faults.append(error))
        page.on("console", lambda m: "Content Security" in m.text and faults.append(m.text))
        page.on(
            "request", lambda r: server.url in r.url or "data:" in r.url or faults.append(r.url)
        )
        page.goto(f"{server.url}/#/{path}")
        return page

    yield open_page
    for context in contexts:
        context.close()
    assert not faults
