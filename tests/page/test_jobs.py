"""A job's screen, and the form that starts one."""

import re

import pytest
from playwright.sync_api import expect

from tests.page.steps import (
    HOSTILE,
    LARGE_SEED,
    PHONE,
    button,
    check_layout,
    field,
    job_started_by,
    playable,
    sees,
)
from tests.support import policies
from tests.support.processes import REPOSITORY, Server, wait_for
from tests.support.services import OWN_ENVIRONMENTS

EXPLAINING_OVERLAYS = ["saliency", "score", "actions", "value", "events"]


def coins(**arguments):
    return policies.echo(environment={"id": "Coins-v0", "arguments": arguments})


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    files = policies.saved(
        tmp_path_factory.mktemp("files"),
        coins=coins(),
        short=coins(length=30),
        lottery=policies.lottery(period=1000),
    )
    flags = [*OWN_ENVIRONMENTS, "--allow-module", "tests.page.environments"]
    data = tmp_path_factory.mktemp("data")
    with Server(data, policies.CARTPOLE, policies.PONG, *files, *flags, cwd=REPOSITORY) as running:
        yield running


def job_count(server):
    return len(server.http.get("/render-jobs?limit=200&view=summary").json()["jobs"])


def current_time(video):
    return video.evaluate("video => video.currentTime")


def test_graphs_follow_the_video_and_seek_it(visit, server):
    video_spec = {"scale": 2, "overlays": ["score", "actions"]}
    job = server.run(policy="pong", episodes=2, max_steps=150, video=video_spec)
    traced = server.http.get(f"/render-jobs/{job['id']}/trace").json()["episodes"]
    page = visit(server, f"jobs/{job['id']}", viewport={"width": 1280, "height": 800})
    video, graph = playable(page), page.get_by_role("slider", name="Value")
    reading = page.locator("figure", has=graph).locator("output")

    graph.click()
    seconds = job["result"]["videos"][0]["seconds"]
    assert current_time(video) == pytest.approx(seconds / 4, abs=0.2)
    page.keyboard.press("End")
    page.keyboard.press("ArrowLeft")
    expect(graph).to_have_attribute("aria-valuenow", "148")
    assert float(reading.inner_text()) == pytest.approx(traced[0]["values"][148], abs=0.006)

    field(page, "Episode").select_option("seed 1")
    expect(graph).to_have_attribute("aria-valuenow", "0")
    video.evaluate("video => video.play()")
    wait_for(lambda: int(graph.get_attribute("aria-valuenow")) > 40)
    expect(page.get_by_role("slider", name="Action probabilities")).to_be_visible()
    check_layout(page, "job")


def test_a_job_and_its_card_say_what_was_run_and_that_it_was_cut(visit, server):
    job = server.run(policy="cartpole", seed=LARGE_SEED, max_steps=7, action_delay=1, video=None)
    words = [
        f"CartPole-v1 · seed {LARGE_SEED} · at most 7 steps · action delay 1",
        "Scored 7 in 7 steps. It was cut at the maximum steps.",
    ]
    page = visit(server)
    sees(page.locator(".card").first, *words)
    page.locator(".card a").first.click()
    sees(page, f"cartpole@{job['versions']['cartpole']}", "Maximum steps", *words)


def test_a_comparison_has_both_scores_its_verdict_and_its_gate(visit, server):
    spec = {"episodes": 8, "keep": "best", "max_steps": 90, "gate": {"min_mean": 200}}
    video_spec = {"overlays": ["score", "actions"]}
    job = server.run(policy="cartpole", compare=["random"], video=video_spec, **spec)
    result, page = job["result"], visit(server)
    words = [
        re.compile(r"Mean scores over 8 episodes: 90 for cartpole, [\d.]+ for random\."),
        result["comparisons"][0]["verdict"],
        "gate failed",
    ]
    sees(page.locator(".card").first, *words)
    page.locator(".card a").first.click()
    video = playable(page)
    sees(page, *words, "is below the minimum of 200")
    assert video.bounding_box()["width"] > 1100

    page.get_by_role("slider", name="Reward").press("End")
    readings = page.locator(".graphs output")
    expect(readings.first).to_have_text("1ended")
    expect(readings.last).to_have_text("ended")
    events = page.get_by_role("group", name="Events")
    expect(
        events.get_by_role("listitem").filter(has_text="random: end").get_by_text("Explain")
    ).to_have_count(0)
    sees(events, "random: end")
    expect(button(events, "Explain cartpole: end at step 90")).to_be_visible()
    check_layout(page, "comparison")
    page.set_viewport_size(PHONE)
    assert video.bounding_box()["width"] > 700
    sees(page, "Scroll sideways")


def test_an_event_seeks_the_video_and_is_explained_by_the_version_that_played(visit, server):
    server.upload("moving", coins(length=60))
    job = server.run(policy="short", compare=["moving"], seed=LARGE_SEED, env_kwargs={"coin": 2.0})
    server.upload("moving", coins(length=5))
    timeline = server.http.get(f"/render-jobs/{job['id']}/timelines/0").json()["episodes"]
    page = visit(server, f"jobs/{job['id']}")
    video = playable(page)
    expect(page.locator(".warning")).to_contain_text("length")

    field(page, "Kind of event").select_option("reward")
    for _ in range(4):
        button(page, "Next").click()
    button(page, "moving: reward of 2 at step 48").press("Enter")
    assert current_time(video) == pytest.approx(timeline[1]["seconds"][48], abs=0.01)
    expect(page.locator(".graphs output").first).to_have_text("ended2")
    explain = button(page, "Explain moving: reward of 2 at step 48")
    explained = job_started_by(server, page, explain.click)

    spec, (played,) = explained["spec"], explained["result"]["episodes"]
    assert (spec["policy"], spec["compare"]) == (f"moving@{job['versions']['moving']}", [])
    assert (spec["video"]["around"], spec["video"]["start_step"]) == ("reward", 48)
    assert spec["video"]["overlays"] == EXPLAINING_OVERLAYS
    assert played | {"policy": "moving"} == job["result"]["episodes"][1]
    sees(page, "This is the same episode", f"This shows steps 23 to 60 of seed {LARGE_SEED}")

    graph = page.get_by_role("slider", name="Value")
    expect(graph).to_have_attribute("aria-valuenow", "23")
    playable(page)
    field(page, "Kind of event").select_option("all")
    sees(page, "(not in this clip)")
    graph.press("End")
    expect(graph).to_have_attribute("aria-valuenow", "59")
    check_layout(page, "explained")


def test_an_explanation_says_when_it_shows_another_episode(visit, server):
    server.upload("unseeded", policies.flicker("unseeded"))
    page = visit(server, f"jobs/{server.run(policy='unseeded')['id']}")
    field(page, "Kind of event").select_option("end")
    job_started_by(server, page, button(page, "Explain unseeded: end at step 10").click)
    sees(page, "its trajectory hash differs")


def test_a_refused_sweep_lists_what_to_type_and_an_unset_scale_stays_unset(visit, server):
    page = visit(server, f"new?like={server.run(policy='short')['id']}")
    page.get_by_text("Appearance").click()
    expect(field(page, "Scale")).to_have_value("")
    page.get_by_text("Sweep", exact=True).click()
    field(page, "Setting to sweep").fill("g")
    field(page, "Values to sweep").fill("0, 1")
    button(page, "Start the job").click()
    sees(page, "Give action_delay, observation_noise, random_actions, or env_kwargs.NAME")


def test_thousands_of_events_are_shown_a_page_at_a_time(visit, server):
    job = server.run(policy="coins", env_kwargs={"length": 6000}, video={"speed": 100})
    page = visit(server, f"jobs/{job['id']}")
    video, events = playable(page), page.get_by_role("group", name="Events")
    field(events, "Kind of event").select_option(label="reward (2,000)")
    expect(events.get_by_role("listitem")).to_have_count(6)
    events.get_by_role("spinbutton").fill("167")
    page.keyboard.press("Enter")
    button(events, "reward of 1 at step 3000").click()
    assert current_time(video) == pytest.approx(3, abs=0.1)


def test_one_double_click_on_a_dot_renders_that_very_episode_once(visit, server):
    job = server.run(
        policy="cartpole", seed=LARGE_SEED, random_actions=0.9, episodes=30, video=None
    )
    page, before = visit(server, f"jobs/{job['id']}"), job_count(server)
    dot = page.get_by_role("button", name=f"Render seed {LARGE_SEED + 7}:")
    rendered = job_started_by(server, page, lambda: dot.dblclick(delay=60))
    assert job_count(server) == before + 1
    assert (
        rendered["result"]["episodes"][0] | {"policy": "cartpole"} == job["result"]["episodes"][7]
    )


def test_returns_fill_their_axis_hide_no_dot_and_answer_a_tap(visit, server):
    job = server.run(policy="lottery", compare=["random"], seed=210, episodes=80, video=None)
    page = visit(server, f"jobs/{job['id']}", viewport=PHONE, has_touch=True)
    expect(page.locator(".plots .ticks").first.locator("span")).to_have_text(
        ["289", "249.5", "210"]
    )
    equal, before = page.get_by_role("button", name="Render seed 250:"), job_count(server)
    assert abs(equal.first.bounding_box()["y"] - equal.last.bounding_box()["y"]) > 20
    equal.last.tap(force=True)
    sees(page, "Seed 250 scored 250 in 1 step.")
    expect(button(page, "Render it")).to_be_visible()
    assert job_count(server) == before


def test_the_video_that_is_shown_is_the_one_that_is_saved(visit, server):
    job = server.run(
        policy="cartpole", episodes=2, max_steps=5, video={"format": "gif", "per_episode": True}
    )
    page = visit(server, f"jobs/{job['id']}")
    field(page, "Video").select_option("seed 1")
    second = job["result"]["videos"][1]["url"]
    expect(page.get_by_alt_text("The game")).to_have_attribute("src", second)
    with page.expect_download() as saving:
        button(page, "Save video").click()
    assert saving.value.path().read_bytes() == server.http.get(second).content
    assert saving.value.suggested_filename == "cartpole-seed-1.gif"
    sees(page, "A GIF cannot seek")
    expect(page.get_by_text("FFV1")).to_have_count(0)
    check_layout(page, "gif")


def test_the_form_makes_a_row_of_stills_once_and_its_title_stays_text(visit, server):
    page, before = visit(server, "new?policy=cartpole"), job_count(server)
    field(page, "Format").select_option("png")
    field(page, "saliency").check()
    for summary in page.locator("summary").all():
        summary.click()
    field(page, "Theme").select_option("light")
    typed = {
        "Maximum steps": 30,
        "First seed": LARGE_SEED,
        "First step": 4,
        "Last step": 9,
        "Stills": 3,
        "Title": HOSTILE,
    }
    for label, value in typed.items():
        field(page, label).fill(str(value))
    check_layout(page, "form")
    job = job_started_by(server, page, lambda: button(page, "Start the job").dblclick(delay=60))

    assert job_count(server) == before + 1
    assert job["spec"]["video"]["overlays"] == ["score", "actions", "saliency"]
    assert job["spec"]["video"]["theme"] == "light"
    (strip,) = job["result"]["videos"]
    assert strip["clips"] == [{"seed": LARGE_SEED, "start_step": 4, "end_step": 9}]
    expect(page.locator("main img")).to_have_js_property("naturalWidth", strip["width"])
    sees(page, HOSTILE, "Save stills")
    check_layout(page, "stills")


def test_a_sweep_from_the_form_to_one_of_its_episodes(visit, server):
    page = visit(server, "new?policy=coins&compare=short")
    field(page, "Format").select_option("")
    field(page, "Episodes").fill("3")
    page.get_by_text("Sweep", exact=True).click()
    field(page, "Setting to sweep").fill("env_kwargs.coin")
    field(page, "Values to sweep").fill("1.0, 2.0, 0.5")
    job_started_by(server, page, button(page, "Start the job").click)
    rows = page.get_by_role("table").first.get_by_role("row")
    expect(rows.nth(2).get_by_role("cell")).to_have_text(
        ["coins", "2", "60 (60 to 60)", "", "30 (30 to 30)"]
    )
    check_layout(page, "sweep")
    rendered = job_started_by(
        server, page, button(page, "Render seed 1: short (coin=2.0) scored 20").click
    )
    assert [(each["seed"], each["return"]) for each in rendered["result"]["episodes"]] == [
        (1, 60),
        (1, 20),
    ]


def test_start_another_keeps_every_setting_of_a_failed_job(visit, server):
    server.upload("lava", policies.flicker("raise"))
    video = {"format": "webm", "overlays": ["value"], "speed": 2, "around": "end", "theme": "light"}
    sweep = {"field": "observation_noise", "values": [0.5]}
    spec = {"seed": LARGE_SEED, "episodes": 2, "keep": "worst", "action_delay": 1, "sweep": sweep}
    failed = server.ended(
        server.submit(policy="lava", compare=["random", "short"], video=video, **spec)
    )
    page = visit(server, f"jobs/{failed['id']}")
    sees(page, "the floor is lava")
    page.get_by_role("link", name="Start another").click()
    expect(field(page, "First seed")).to_have_value(str(LARGE_SEED))
    assert (
        job_started_by(server, page, button(page, "Start the job").click)["spec"] == failed["spec"]
    )


@pytest.mark.parametrize(
    ("typed", "message"),
    [
        ({"Environment": "CartPol-v1"}, "Did you mean 'CartPole-v1'?"),
        ({"Environment": HOSTILE}, HOSTILE),
        ({"First seed": "many"}, "First seed: must be a whole number"),
        ({"Maximum steps": "2000000"}, re.compile("^Maximum steps")),
        ({"First step": "9", "Last step": "3"}, "Last step: cannot be before “First step”"),
        ({"Maximum regression": "1"}, "Maximum regression: needs a second policy"),
    ],
)
def test_an_error_uses_the_forms_labels_and_is_in_view(visit, server, typed, message):
    page = visit(server, "new?policy=cartpole", viewport=PHONE)
    for title in ("Clip", "Gate"):
        page.get_by_text(title, exact=True).click()
    for label, text in typed.items():
        field(page, label).fill(text)
    page.keyboard.press("Enter")
    alert = page.get_by_role("alert")
    expect(alert).to_contain_text(message)
    expect(alert).not_to_contain_text(re.compile("[`_]"))
    expect(alert).to_be_in_viewport(ratio=1)
    expect(field(page, label)).to_be_focused()


def test_progress_is_live_and_a_job_can_be_cancelled(visit, server):
    endless, page = server.submit(policy="cartpole", episodes=10_000), visit(server)
    progress = page.get_by_text(re.compile(r"Recording the video: [\d,]+ steps"))
    expect(progress).not_to_have_text(progress.inner_text())
    check_layout(page, "jobs")
    button(page, "Cancel").click()
    sees(page, "It was cancelled")
    assert server.job(endless)["status"] == "cancelled"


def test_an_error_after_scrolling_is_in_view_and_a_removed_job_says_so(visit, server):
    server.upload("gone", policies.lottery())
    job = server.run(policy="gone", episodes=3, video=None)
    server.http.delete("/policies/gone")
    page = visit(server, f"jobs/{job['id']}", viewport=PHONE)
    page.get_by_role("button", name="Render seed 2:").click()
    expect(page.get_by_role("alert")).to_be_in_viewport(ratio=1)
    expect(page.get_by_role("alert")).to_contain_text("gone")
    assert page.evaluate("scrollY") > 0
    server.http.delete(f"/render-jobs/{job['id']}")
    sees(page, "This job has been removed.")
