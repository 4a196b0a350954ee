"""Signing in, finding jobs, and a server that goes away."""

import pytest
from playwright.sync_api import expect

from tests.page.steps import PHONE, button, check_layout, drop, field, playable, sees, tab_to
from tests.support import policies
from tests.support.processes import Server, free_port, wait_for


def sign_in(page, token):
    expect(page.get_by_label("Token")).to_be_focused()
    page.keyboard.type(token + "\n")


def test_from_an_empty_server_with_a_token_to_a_playing_video_by_keyboard(visit, tmp_path):
    with Server(tmp_path, "--token", "sesame", "--render-token", "viewer") as server:
        page = visit(server)
        sign_in(page, "guess")
        sees(page, "not this server's token")
        check_layout(page, "sign-in")
        sign_in(page, "viewer")
        sees(page, "Nothing here yet")
        tab_to(page, "Upload a policy")
        sees(page, "rollcast export CHECKPOINT")
        drop(page, policies.CARTPOLE)
        sees(page, "This token has no right to manage")
        check_layout(page, "empty")
        tab_to(page, "Use another token")
        sign_in(page, "sesame")
        expect(page.get_by_role("heading", name="cartpole")).to_be_visible()
        tab_to(page, "Render")
        field(page, "Maximum steps").fill("49")
        tab_to(page, "Start the job")
        assert playable(page).evaluate("video => video.duration") == pytest.approx(2)
        tab_to(page, "Jobs")
        wait_for(lambda: page.locator(".poster img").evaluate("image => image.naturalWidth") > 600)
        tab_to(page, "Sign out")
        expect(page.get_by_label("Token")).to_be_focused()
        assert page.evaluate("sessionStorage.length") == 0


def test_the_page_recovers_when_the_server_returns_with_other_tokens(visit, tmp_path):
    flags = [policies.CARTPOLE, "--workers", 0, "--http-port", free_port()]
    with Server(tmp_path, *flags, "--token", "old") as server:
        paths = ("jobs", "policies", "new")
        watching, moving, typing = pages = [visit(server, path) for path in paths]
        for page in pages:
            sign_in(page, "old")
            expect(page.get_by_role("heading", level=1)).to_be_visible()
        field(typing, "Episodes").fill("7")
    sees(watching, "The server does not answer")
    moving.get_by_role("link", name="Jobs").click()
    sees(moving, "This cannot be shown")

    with Server(tmp_path, *flags, "--token", "new", "--act-token", "game"):
        button(typing, "Start the job").click()
        sign_in(typing, "new")
        sees(typing, "Waiting for a worker", "seeds 0 to 6")
        sign_in(watching, "new")
        sees(watching, "seeds 0 to 6")
        expect(watching.get_by_role("alert")).to_have_count(0)
        sign_in(moving, "game")
        sees(moving, "This token has no right to render")
        button(moving, "Use another token").click()
        sign_in(moving, "new")
        sees(moving, "seeds 0 to 6")


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return tmp_path_factory.mktemp("data")


@pytest.fixture(scope="module")
def server(data):
    """Its jobs stay queued until a test changes them."""
    with Server(data, policies.CARTPOLE, policies.PONG, "--workers", 0) as running:
        yield running


def test_older_cards_stay_true_and_back_returns_to_them(visit, server):
    ids = [server.submit(policy="cartpole", seed=seed, video=None) for seed in range(30)]
    page = visit(server, viewport=PHONE)
    cards = [page.locator(".card", has=page.locator(f'[href$="{each}"]')) for each in ids]
    button(page, "Show older jobs").click()
    sees(cards[0], "Waiting for a worker")
    server.http.post(f"/render-jobs/{ids[0]}/cancel")
    server.http.delete(f"/render-jobs/{ids[1]}")
    sees(cards[0], "It was cancelled")
    expect(cards[1]).to_have_count(0)

    cards[2].scroll_into_view_if_needed()
    place = page.evaluate("scrollY")
    cards[2].get_by_role("link").click()
    expect(page.get_by_role("heading", level=1)).to_have_text("cartpole")
    page.go_back()
    expect(cards[2]).to_be_in_viewport()
    assert page.evaluate("scrollY") == place > 5000

    field(page, "Status").select_option("cancelled")
    expect(page.locator(".card")).to_have_count(1)
    page.reload()
    expect(field(page, "Status")).to_have_value("cancelled")
    field(page, "Policy").select_option("pong")
    sees(page, "No jobs match.")


def test_damaged_records_are_marked_and_spoil_no_list(visit, server, data):
    server.submit(policy="cartpole", seed=99)
    damaged = server.submit(policy="cartpole")
    server.http.post(f"/render-jobs/{damaged}/cancel")
    server.upload("broken", policies.echo())
    for file in (f"jobs/*/*/{damaged}/job.json", "policies/broken/aliases/latest.json"):
        next(data.glob(file)).write_text("{")
    page = visit(server)
    sees(page, "seed 99", "job.json in the store is damaged")
    page.on("dialog", lambda dialog: dialog.accept())
    button(page, "Remove").click()
    wait_for(lambda: not list(data.rglob(damaged)))
    page = visit(server, "policies")
    sees(page, "latest.json in the store is damaged")
    expect(page.get_by_role("heading", name="cartpole")).to_be_visible()
    page.get_by_role("link", name="broken").click()
    expect(page.get_by_role("alert")).to_contain_text("latest.json in the store is damaged")
    expect(page.get_by_role("button", name="Promote")).to_be_visible()


def test_an_upload_is_refused_for_other_spaces_only_if_it_asks(server):
    old = server.upload("spaces", policies.echo())
    refused = server.http.put("/policies/spaces?check_spaces=true", content=policies.echo(5))
    assert refused.status_code == 409
    assert server.http.get("/policies/spaces").json()["version"] == old
    assert server.http.put("/policies/spaces", content=policies.echo(5)).json()["warnings"]
