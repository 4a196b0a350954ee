"""In real headless Chromium. ROLLCAST_TEST_SCREENSHOTS names a folder to keep images in."""

import re
import subprocess
import sys

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.support import policies
from tests.support.chromium import launch, require_chromium, save_screenshot
from tests.support.processes import REPOSITORY, Server, wait_for
from tests.support.services import OWN_ENVIRONMENTS

PHONE = {"viewport": {"width": 360, "height": 740}}
HOSTILE = "<img src=x onerror=alert(1)>"


@pytest.fixture(scope="module")
def browser():
    require_chromium()
    expect.set_options(timeout=60_000)
    with sync_playwright() as playwright:
        yield launch(playwright)


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    files = [policies.CARTPOLE, policies.PONG]
    with Server(
        tmp_path_factory.mktemp("data"), *files, *OWN_ENVIRONMENTS, cwd=REPOSITORY
    ) as running:
        yield running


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


def drop(page, name, data):
    transfer = page.evaluate_handle(
        """([name, bytes]) => {
            const transfer = new DataTransfer();
            transfer.items.add(new File([Uint8Array.from(bytes)], name));
            return transfer;
        }""",
        [name, list(data)],
    )
    page.get_by_text("Drop policy files").dispatch_event("drop", {"dataTransfer": transfer})


def playable(page):
    video = page.locator("video")
    wait_for(lambda: video.evaluate("video => video.readyState") >= 2)
    return video


def tab_to(page, text):
    for _ in range(40):
        page.keyboard.press("Tab")
        if page.evaluate("document.activeElement.textContent") == text:
            return page.keyboard.press("Enter")
    raise AssertionError(f"Tab never reaches {text}")


def test_from_an_empty_server_with_a_token_to_a_playing_video(visit, tmp_path):
    with Server(tmp_path, "--token", "sesame") as server:
        page = visit(server)
        for token, answer in [("guess", "not this server's token"), ("sesame", "Nothing here yet")]:
            expect(page.get_by_label("Token")).to_be_focused()
            page.keyboard.type(token + "\n")
            expect(page.get_by_text(answer)).to_be_visible()
        tab_to(page, "Upload a policy")
        expect(page.get_by_text("rollcast export CHECKPOINT")).to_be_visible()
        save_screenshot(page, "empty")
        drop(page, "notes.txt", b"Dear diary")
        expect(page.get_by_role("alert")).to_contain_text("not an ONNX file")
        drop(page, "pole.onnx", policies.CARTPOLE.read_bytes())
        expect(page.get_by_role("heading", name="pole")).to_be_visible()
        tab_to(page, "Render")
        page.get_by_label("Most steps").fill("49")
        tab_to(page, "Start the job")
        assert playable(page).evaluate("video => video.duration") == pytest.approx(2)
        tab_to(page, "Jobs")
        wait_for(lambda: page.locator(".poster img").evaluate("image => image.naturalWidth") > 600)


def test_graphs_follow_the_video_and_seek_it(visit, server):
    video_spec = {"scale": 2, "overlays": ["score", "actions"]}
    job = server.run(policy="pong", episodes=2, max_steps=150, video=video_spec)
    traced = server.http.get(f"/render-jobs/{job['id']}/trace").json()["episodes"]
    page = visit(server, f"jobs/{job['id']}", viewport={"width": 1280, "height": 800})
    video, graph = playable(page), page.get_by_role("slider", name="Value")
    reading = page.locator("figure", has=graph).locator("output")

    graph.click()
    seconds = job["result"]["videos"][0]["seconds"]
    assert video.evaluate("video => video.currentTime") == pytest.approx(seconds / 4, abs=0.2)
    page.keyboard.press("End")
    page.keyboard.press("ArrowLeft")
    expect(graph).to_have_attribute("aria-valuenow", "148")
    assert float(reading.inner_text()) == pytest.approx(traced[0]["values"][148], abs=0.006)

    page.get_by_label("Episode", exact=False).first.select_option("seed 1")
    expect(graph).to_have_attribute("aria-valuenow", "0")
    video.evaluate("video => video.play()")
    wait_for(lambda: int(graph.get_attribute("aria-valuenow")) > 40)
    expect(page.get_by_role("slider", name="Action probabilities")).to_be_visible()
    save_screenshot(page, "player")


def test_choosing_a_return_renders_that_very_episode(visit, server):
    job = server.run(policy="cartpole", random_actions=0.9, episodes=30, video=None)
    page = visit(server, f"jobs/{job['id']}")
    page.get_by_role("button", name="Render seed 7:").click()
    playable(page)
    rendered = server.job(page.url.rpartition("/")[2])
    assert (
        rendered["result"]["episodes"][0] | {"policy": "cartpole"} == job["result"]["episodes"][7]
    )


def test_two_versions_play_side_by_side_and_one_is_rolled_back_to(visit, server):
    old = server.upload("blink", policies.flicker())
    server.upload("blink", policies.flicker("none"))
    page = visit(server, "policies/blink")
    page.get_by_role("link", name="Compare with latest").click()
    page.get_by_role("button", name="Start the job").click()
    expect(page.get_by_role("heading", level=1)).to_have_text(f"blink vs blink@{old}")
    expect(page.get_by_role("slider", name="Action probabilities")).to_have_count(2)
    page.goto(f"{server.url}/#/policies/blink")
    page.get_by_role("button", name="Make latest").click()
    expect(page.get_by_role("row", name=old)).to_contain_text("latest", use_inner_text=True)
    wait_for(lambda: server.http.get("/policies/blink").json()["version"] == old)


def test_progress_is_live_a_job_can_be_cancelled_and_errors_are_plain(visit, server):
    server.upload("lava", policies.flicker("raise"))
    server.submit(policy="lava")
    endless, page = server.submit(policy="cartpole", episodes=10_000), visit(server)
    expect(page.get_by_text("the floor is lava")).to_be_visible()
    progress = page.get_by_text(re.compile(r"Filming: [\d,]+ steps"))
    expect(progress).not_to_have_text(progress.inner_text())
    save_screenshot(page, "gallery")
    page.get_by_role("button", name="Cancel").click()
    expect(page.get_by_text("It was cancelled")).to_be_visible()
    assert server.job(endless)["status"] == "cancelled"

    page.get_by_role("link", name="New job").first.click()
    page.get_by_label("Environment").fill("CartPol-v1")
    page.get_by_role("button", name="Start the job").click()
    expect(page.get_by_role("alert")).to_contain_text("Did you mean 'CartPole-v1'?")
    expect(page.get_by_label("Environment")).to_be_focused()


def test_damaged_records_are_marked_and_spoil_no_list(visit, tmp_path):
    with Server(tmp_path, policies.CARTPOLE, policies.PONG) as server:
        server.run(policy="cartpole", episodes=3, keep="best", max_steps=7, video=None)
        damaged = server.run(policy="cartpole", max_steps=1, video=None)["id"]
        for file in (f"jobs/*/*/{damaged}/job.json", "policies/pong/aliases/latest.json"):
            next(tmp_path.glob(file)).write_text("{")
        page = visit(server)
        expect(page.get_by_text("The best was 7, on seed 0")).to_be_visible()
        expect(page.get_by_text("job.json in the store is damaged")).to_be_visible()
        page.on("dialog", lambda dialog: dialog.accept())
        page.get_by_role("button", name="Remove").click()
        wait_for(lambda: not list(tmp_path.rglob(damaged)))
        page = visit(server, "policies")
        expect(page.get_by_text("latest.json in the store is damaged")).to_be_visible()
        expect(page.get_by_role("heading", name="cartpole")).to_be_visible()


def test_a_manifest_stays_text(visit, server):
    assumed = [{"key": "k", "value": "v", "reason": HOSTILE}]
    server.upload("hostile", policies.echo(provenance=policies.PROVENANCE | {"assumed": assumed}))
    page = visit(server, "policies/hostile")
    expect(page.get_by_text(HOSTILE)).to_be_visible()
    assert page.locator("main img").count() == 0


def test_a_policy_shows_what_it_was_checked_against_and_its_warning(visit, server):
    checked = {"sequence": "played", "rows": 1, "batch_sizes": [1], "largest_error": 0}
    baseline = {"returns": [8, 10], "random_returns": [20, 24], "max_steps": 500, "cut_short": 0}
    played = {"environment": "e", "seed": 0, "mode": "greedy", "score": 8, "steps": 8}
    baseline |= {"verdict": "no_better", "warning": "No better than random."}
    file = policies.echo(
        format_version=2,
        checked=checked | {"compared_with": "reconstruction"},
        played=played | {"ended_by": "terminated", "baseline": baseline},
    )
    server.upload("poor", file)
    page = visit(server, "policies/poor")
    expect(page.get_by_text("Matches Rollcast's reconstruction")).to_be_visible()
    expect(page.get_by_text("A mean of 9 in 2 episodes, against 22")).to_be_visible()
    expect(page.get_by_role("alert").filter(has_text="No better than random.")).to_be_visible()


def test_a_policys_snippet_runs(visit, server):
    code = visit(server, "policies/pong").locator("pre").inner_text()
    here = code.replace("127.0.0.1:50051", server.grpc)
    assert int(subprocess.check_output([sys.executable, "-c", here])) in range(6)


@pytest.mark.parametrize(
    ("scheme", "background"), [("light", "246, 247, 249"), ("dark", "16, 19, 24")]
)
def test_every_view_fits_a_phone_in_light_and_dark(visit, server, scheme, background):
    job = server.run(policy="cartpole", compare=["random"], episodes=20, keep="best", max_steps=60)
    page = visit(server, color_scheme=scheme, **PHONE)
    views = {"jobs": ".poster img", "policies": ".grid", "policies/pong": "pre", "new": "form"}
    for path, sign in (views | {f"jobs/{job['id']}": ".dot"}).items():
        page.goto(f"{server.url}/#/{path}")
        expect(page.locator(sign).first).to_be_visible()
        assert page.evaluate("document.documentElement.scrollWidth") == 360, path
        save_screenshot(page, f"{scheme}-{re.sub('/.*', '-one', path)}")
    expect(page.locator("body")).to_have_css("background-color", f"rgb({background})")
