"""The system's Chromium, headless, for Playwright."""

import shutil

from tests.support.needs import require

QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]


def require_chromium():
    require(shutil.which("chromium"), "Chromium")


def launch(playwright, *flags):
    path = shutil.which("chromium")
    return playwright.chromium.launch(executable_path=path, args=[*QUIET, *flags])
