"""Plays a scenario in real headless Chromium, on a page of another origin than the server's."""

import hashlib
import shutil
import subprocess
import threading
from base64 import b64encode
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from queue import SimpleQueue

from playwright.sync_api import sync_playwright

from tests.support.chromium import launch, require_chromium
from tests.support.processes import REPOSITORY

CLIENT = REPOSITORY / "clients/js"
START = """async ([address, token]) => {
    const client = await import("./src/rollcast.js");
    const { play } = await import("./game.js");
    const scenario = await (await fetch("scenario.json")).json();
    play(client, { address, token, scenario }, console.log);
}"""


class QuietHandler(SimpleHTTPRequestHandler):
    def log_message(self, *_):
        pass


@contextmanager
def serving(folder):
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(QuietHandler, directory=folder)) as server:
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def trusting(certificate):
    """The flag that makes Chromium accept this certificate's key, and no other unknown one."""
    pem = subprocess.check_output(["openssl", "x509", "-in", certificate, "-pubkey", "-noout"])
    der = subprocess.check_output(["openssl", "pkey", "-pubin", "-outform", "der"], input=pem)
    digest = b64encode(hashlib.sha256(der).digest()).decode()
    return f"--ignore-certificate-errors-spki-list={digest}"


@contextmanager
def run(address, token, scenario: Path, folder: Path, ca: Path | None = None):
    require_chromium()
    shutil.copytree(CLIENT / "src", (site := folder / "site") / "src")
    shutil.copy(Path(__file__).with_name("game.js"), site)
    shutil.copy(scenario, site / "scenario.json")
    lines, faults, is_over = SimpleQueue(), [], threading.Event()

    def browse(url):  # Playwright belongs to one thread, and the lines are read on another.
        with sync_playwright() as playwright:
            page = launch(playwright, *[trusting(ca)] if ca else []).new_page()
            page.on("console", lambda message: lines.put(message.text))
            page.on("pageerror", lambda error: faults.append(error))
            page.goto(url)
            page.evaluate(START, [address, token])
            while not is_over.is_set():
                page.wait_for_timeout(50)

    with serving(site) as url, ThreadPoolExecutor(1) as pool:
        browsing = pool.submit(browse, url)
        try:
            yield iter(lines.get, None)
        finally:
            is_over.set()
            lines.put(None)
            browsing.result()
            assert faults == []
