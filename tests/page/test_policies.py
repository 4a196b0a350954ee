"""The screens of policies, rollouts and recordings."""

import subprocess
import sys

import numpy as np
import pytest
from playwright.sync_api import expect

from rollcast import Client
from tests.page.steps import (
    HOSTILE,
    LARGE_SEED,
    PHONE,
    button,
    check_layout,
    drop,
    field,
    job_started_by,
    playable,
    sees,
)
from tests.support import policies
from tests.support.processes import REPOSITORY, Server, wait_for
from tests.support.services import OWN_ENVIRONMENTS


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    data, flags = tmp_path_factory.mktemp("data"), ["--record", 1, *OWN_ENVIRONMENTS]
    with Server(data, policies.CARTPOLE, policies.PONG, *flags, cwd=REPOSITORY) as running:
        yield running


def stage(server, name, data):
    return server.http.put(f"/policies/{name}?alias=canary", content=data).json()["version"]


def latest(server, name):
    return server.http.get(f"/policies/{name}").json()["version"]


def last_change(server, name):
    return server.http.get(f"/policies/{name}/history").json()["history"][0]


def version_row(page, version):
    return page.get_by_role("row").filter(has=page.get_by_role("link", name=version))


def play(server, policy, agent_id=0, size=1):
    """One episode of five steps, which earns 10."""
    with Client(server.grpc) as client:
        agent = client.agent(policy, seed=LARGE_SEED, agent_id=agent_id)
        for step in range(5):
            agent.act(np.ones(size, np.float32), reward=2 if step else None)
        agent.reset()
        agent.act(np.ones(size, np.float32), reward=2)


def wait_for_recordings(server, policy, count):
    path = f"/recordings?policy={policy}"
    wait_for(lambda: len(server.http.get(path).json()["recordings"]) == count)


def test_each_dropped_file_gets_its_own_result(visit, server, tmp_path):
    files = {
        "first": policies.echo(),
        "bad": b"Dear diary",
        "lander (1)": policies.echo(),
        HOSTILE: b"",
    }
    page = visit(server, "policies")
    drop(page, *policies.saved(tmp_path, **files, last=policies.echo()), tmp_path)
    results = page.get_by_role("list", name="Uploads").get_by_role("listitem")
    expect(results).to_contain_text(
        [
            "first is live",
            "not an ONNX file",
            "cannot be a policy's name",
            HOSTILE,
            "last is live",
            "This is a folder",
        ]
    )
    expect(page.get_by_role("heading", name="last")).to_be_visible()
    check_layout(page, "policies")
    expect(field(results.nth(2), "Upload it as")).to_have_value("lander-1")
    button(results.nth(2), "Upload").click()
    sees(page, "lander-1 is live")
    field(page, "Name of the next file").fill("named")
    page.get_by_label("Drop policy files").set_input_files(tmp_path / "lander (1).onnx")
    sees(page, "named is live")


def test_an_uploads_result_outlasts_its_screen(visit, server, tmp_path):
    page, held = visit(server, "policies"), []
    page.route("**/policies/slow?*", lambda route: held.append(route))
    drop(page, *policies.saved(tmp_path, slow=policies.echo()))
    sees(page, "Uploading and checking")
    page.get_by_role("link", name="Recordings").click()
    expect(page.get_by_role("heading", level=1)).to_have_text("Recordings")
    held[0].continue_()
    sees(page, "slow is live")


def test_other_spaces_under_a_live_name_are_asked_about_first(visit, server, tmp_path):
    old, page = server.upload("guard", policies.echo()), visit(server, "policies")
    drop(page, *policies.saved(tmp_path, guard=policies.echo(5)))
    sees(page, "A game that suits one may fail with the other. It is stored")
    assert latest(server, "guard") == old
    button(page, "Make it live anyway").click()
    sees(page, "guard is live")
    assert latest(server, "guard") != old


def test_a_rollout_from_staging_to_a_forced_rollback(visit, server, tmp_path):
    old, page = server.upload("npc", policies.lottery()), visit(server, "policies/npc")
    drop(page, *policies.saved(tmp_path, better=policies.lottery(period=300)))
    sees(page, "has the alias canary")
    new = latest(server, "npc@canary")
    assert latest(server, "npc") == old

    button(page, "Split latest").click()
    dialog = page.get_by_role("dialog")
    field(dialog, f"{old} (latest)").fill("95")
    field(dialog, f"{new} (canary)").fill("5")
    check_layout(page, "split")
    page.keyboard.press("Enter")
    sees(version_row(page, new), "latest 5%")
    assert last_change(server, "npc")["after"]["weights"] == {old: 95, new: 5}
    for version in (old, old, old, new):
        play(server, f"npc@{version}", size=4)
    sees(version_row(page, new), "25% of actions")
    expect(version_row(page, old).get_by_role("cell").nth(5)).to_have_text("10 ± 03 episodes")
    check_layout(page, "policy")

    button(page, f"Promote {new}").click()
    field(dialog, "Minimum mean return").fill("50")
    button(dialog, "Promote").click()
    expect(dialog.get_by_role("alert")).to_contain_text("The gate failed, so nothing was promoted.")
    assert last_change(server, "npc")["action"] == "split"
    check_layout(page, "promote")
    field(dialog, "Minimum mean return").fill("")
    field(dialog, "Maximum regression").fill("0")
    button(dialog, "Promote").click()
    sees(page, f"npc@latest now points at {new}.", "Passed the gate of job")
    gate = server.job(last_change(server, "npc")["note"].split()[-1].rstrip("."))["spec"]
    assert (gate["policy"], gate["compare"], gate["episodes"]) == (
        f"npc@{new}",
        [f"npc@{old}"],
        100,
    )

    page.set_viewport_size(PHONE)
    rollback = button(page, "Roll back latest")
    assert rollback.evaluate("button => button.getBoundingClientRect().right") <= PHONE["width"]
    rollback.press("Enter")
    field(dialog, "Force living agents to move").check()
    check_layout(page, "rollback")
    button(dialog, "Roll back").click()
    expect(page.get_by_text(f"npc@latest now points at {old}.")).to_be_in_viewport(ratio=1)
    sees(page, "forced rollback")
    expect(rollback).to_be_focused()
    assert (latest(server, "npc"), last_change(server, "npc")["forced"]) == (old, True)


def test_a_move_is_refused_if_somebody_else_moved_the_alias(visit, server):
    first, _ = (
        server.upload("shared", policies.adder(1)),
        server.upload("shared", policies.adder(2)),
    )
    page = visit(server, "policies/shared")
    button(page, f"Promote {first}").click()
    theirs = server.upload("shared", policies.adder(3))
    server.http.put("/policies/shared/aliases/x", json={"version": theirs, "note": HOSTILE})
    sees(page, HOSTILE)
    button(page.get_by_role("dialog"), "Promote").click()
    expect(page.get_by_role("alert")).to_contain_text("Somebody has moved shared@latest")
    assert latest(server, "shared") == theirs


def test_cancelling_a_gate_cancels_its_job_and_promotes_nothing(visit, server):
    old = server.upload("held", policies.lottery())
    new = stage(server, "held", policies.lottery(step_seconds=10))
    page = visit(server, "policies/held")
    button(page, f"Promote {new}").click()
    field(page, "Minimum mean return").fill("0")
    page.keyboard.press("Enter")
    job_id = page.get_by_role("link", name="job 1").get_attribute("href").rpartition("/")[2]
    page.keyboard.press("Escape")
    sees(page, "The gate was cancelled, so nothing was promoted.")
    assert (server.ended(job_id)["status"], latest(server, "held")) == ("cancelled", old)


def test_a_gate_on_agreement_replays_the_live_versions_recordings(visit, server):
    server.upload("walker", policies.adder(1))
    new, page = stage(server, "walker", policies.adder(1.1)), visit(server, "policies/walker")
    play(server, "walker")
    wait_for_recordings(server, "walker", 2)
    button(page, f"Promote {new}").click()
    field(page, "Minimum agreement").fill("0.9")
    page.keyboard.press("Enter")
    sees(page, "The agreement over 6 recorded steps is 0, which is below the minimum of 0.9.")
    field(page, "Tolerance").fill("1")
    page.keyboard.press("Enter")
    sees(page, "6 recorded steps are too few to judge by.")
    with Client(server.grpc) as client:
        crowd = client.agents("walker", 1)
        for _ in range(100):
            crowd.act([[0.0]])
        crowd.leave([0])
    wait_for_recordings(server, "walker", 3)
    page.keyboard.press("Enter")
    sees(page, f"walker@latest now points at {new}.")


def test_a_name_that_is_only_staged_can_be_opened_and_removed(visit, server):
    version, page = stage(server, "staged", policies.echo()), visit(server, "policies")
    page.get_by_role("link", name="staged").click()
    sees(version_row(page, version), "canary")
    page.on("dialog", lambda dialog: dialog.accept())
    button(page, "Remove canary").click()
    sees(page, "staged@canary is removed.")
    button(page, "Remove").click()
    expect(page.get_by_role("heading", level=1)).to_have_text("Policies")
    assert server.http.get("/policies/staged/versions").status_code == 404


def test_two_versions_play_side_by_side(visit, server):
    old = server.upload("blink", policies.flicker())
    server.upload("blink", policies.flicker("none"))
    page = visit(server, "policies/blink")
    page.get_by_role("link", name="Compare with latest").click()
    button(page, "Start the job").click()
    expect(page.get_by_role("heading", level=1)).to_have_text(f"blink vs blink@{old}")
    expect(page.get_by_role("slider", name="Action probabilities")).to_have_count(2)


def test_a_policy_shows_its_checks_its_score_and_its_words_as_text(visit, server):
    checked = {"sequence": "played", "rows": 1, "batch_sizes": [1], "largest_error": 0}
    baseline = {"returns": [8, 10], "random_returns": [20, 24], "max_steps": 500, "cut_short": 0}
    played = {"environment": "e", "seed": 0, "mode": "greedy", "score": 8, "steps": 8}
    baseline |= {"verdict": "no_better", "warning": "No better than random."}
    assumed = [{"key": "k", "value": "v", "reason": HOSTILE}]
    file = policies.echo(
        format_version=2,
        provenance=policies.PROVENANCE | {"algorithm": "ppo", "assumed": assumed},
        checked=checked | {"compared_with": "reconstruction"},
        played=played | {"ended_by": "terminated", "baseline": baseline},
    )
    version, page = server.upload("poor", file), visit(server, "policies/poor")
    sees(
        page, "Matches Rollcast's reconstruction", "A mean of 9 in 2 episodes, against 22", HOSTILE
    )
    expect(page.get_by_role("alert")).to_have_text("No better than random.")
    expect(version_row(page, version).get_by_role("cell")).to_contain_text(
        [version, "latest", "ppo", "9"]
    )
    assert page.locator("main img").count() == 0


@pytest.mark.parametrize("name", ["pong", "masked"])
def test_a_policys_snippet_runs_as_it_is(visit, server, name):
    server.upload("masked", policies.echo(masked=True))
    code = visit(server, f"policies/{name}").locator("pre").inner_text()
    assert f'Client("{server.grpc}")' in code
    assert int(subprocess.check_output([sys.executable, "-c", code])) in range(6)


def test_a_recording_is_listed_downloaded_replayed_and_removed(visit, server):
    old, agent_id = server.upload("runner", policies.adder(1)), 2**64 - 3
    new = stage(server, "runner", policies.adder(2))
    page = visit(server, "recordings?policy=runner")
    sees(page, "No recordings match.")
    play(server, "runner", agent_id)
    card = page.locator(".card", has_text="by a reset")
    sees(card, str(agent_id), str(LARGE_SEED), old, "5 steps")
    check_layout(page, "recordings")
    with page.expect_download() as saving:
        button(card, "Download").click()
    with np.load(saving.value.path()) as episode:
        assert episode["agent_id"].item() == agent_id
        recording = episode["id"].item()

    button(card, "Replay").click()
    field(page, "Version").select_option(label=f"{new} (canary)")
    job_started_by(server, page, button(page.get_by_role("dialog"), "Replay").click)
    sees(page, f"Agrees with runner@{old} on 0 of 5 steps. The first difference is at step 0.")
    playable(page)
    check_layout(page, "replay")
    explain = (
        page.get_by_role("listitem")
        .filter(has_text="other action at step 0")
        .get_by_text("Explain")
    )
    explained = job_started_by(server, page, explain.click)
    assert explained["result"]["replay"]["recording"] == recording
    assert explained["spec"]["video"]["overlays"] == ["saliency", "actions", "value", "events"]

    page.get_by_role("link", name="Recordings").click()
    field(page, "Policy").select_option("runner")
    page.on("dialog", lambda dialog: dialog.accept())
    button(page.locator(".card", has_text=recording), "Remove").click()
    expect(page.get_by_text(recording)).to_have_count(0)
    assert server.http.get(f"/recordings/{recording}").status_code == 404
