"""The system's Chromium, headless, for Playwright."""

import os
import shutil
from pathlib import Path

from tests.support.needs import require

QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]


def require_chromium():
    require(shutil.which("chromium"), "Chromium")


def launch(playwright, *flags):
    path = shutil.which("chromium")
    return playwright.chromium.launch(executable_path=path, args=[*QUIET, *flags])


def save_screenshot(page, name):
    if folder := os.environ.get("ROLLCAST_TEST_SCREENSHOTS"):
        page.screenshot(path=Path(folder, f"{name}.png"), full_page=True)
