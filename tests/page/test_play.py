"""The game at /play, in real headless Chromium."""

import re
import signal

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.support import policies
from tests.support.chromium import launch, require_chromium, save_screenshot
from tests.support.processes import Server, free_port


@pytest.fixture
def page():
    require_chromium()
    expect.set_options(timeout=60_000)
    faults = []
    with sync_playwright() as playwright:
        page = launch(playwright).new_page()
        page.on("pageerror", lambda error: faults.append(error))
        page.on("console", lambda m: "Content Security" in m.text and faults.append(m.text))
        yield page
    assert not faults


def expect_playing(page):
    expect(page.get_by_role("status")).to_have_text("Connected")
    expect(page.locator("#agents")).to_have_text(re.compile(r"^[3-9]\d\d$"))
    expect(page.locator("#decisions")).to_have_text(re.compile(r"^[1-9]"))
    expect(page.locator("#round-trip")).to_have_text(re.compile(r"^\d+\.\d ms$"))


def test_hundreds_of_characters_play_on_through_a_restart(page, tmp_path):
    flags = [policies.CHASE, "--http-port", free_port(), "--workers", 0]
    with Server(tmp_path, *flags) as server:
        page.goto(f"{server.url}/play")
        expect_playing(page)
        save_screenshot(page, "play")
        server.stop(signal.SIGKILL)
    expect(page.get_by_role("status")).to_have_text("Reconnecting")
    expect(page.locator("#decisions")).to_have_text("0")
    save_screenshot(page, "play-reconnecting")

    with Server(tmp_path, *flags):
        expect_playing(page)
        page.set_viewport_size({"width": 360, "height": 740})
        assert page.evaluate("document.documentElement.scrollWidth") == 360
        save_screenshot(page, "play-phone")


def test_it_asks_for_the_token_and_waits_for_its_policy(page, tmp_path):
    with Server(tmp_path, policies.CARTPOLE, "--token", "a-token-for-the-game") as server:
        page.goto(f"{server.url}/play")
        page.get_by_label("Token").fill("another-token")
        page.keyboard.press("Enter")
        expect(page.locator("#token-problem")).to_contain_text("The token is wrong")
        save_screenshot(page, "play-token")

        page.get_by_label("Token").fill("a-token-for-the-game")
        page.keyboard.press("Enter")
        expect(page.get_by_role("heading", name="no chase policy")).to_be_visible()

        server.http.headers["Authorization"] = "Bearer a-token-for-the-game"
        server.upload("chase", policies.CHASE.read_bytes())
        expect_playing(page)
