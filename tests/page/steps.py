"""What a user does on the page, and what several tests look for."""

from playwright.sync_api import expect

from tests.support.chromium import save_screenshot
from tests.support.processes import wait_for

PHONE = {"width": 390, "height": 740}
HOSTILE = "<img src=x onerror=alert(1)>"
LARGE_SEED = 2**62 + 1
BACKGROUNDS = {"light": "rgb(246, 247, 249)", "dark": "rgb(16, 19, 24)"}


def button(scope, name):
    return scope.get_by_role("button", name=name, exact=True)


def field(scope, label):
    """A select's label also holds the text of its options, which its role's name does not."""
    roles = ("textbox", "spinbutton", "combobox", "checkbox")
    first, *others = (scope.get_by_role(role, name=label, exact=True) for role in roles)
    for other in others:
        first = first.or_(other)
    return first


def sees(scope, *texts):
    for text in texts:
        expect(scope.get_by_text(text).first).to_be_visible()


def drop(page, *paths):
    """Drag real files and folders onto the page."""
    zone = page.locator(".drop")
    zone.scroll_into_view_if_needed()
    box, session = zone.bounding_box(), page.context.new_cdp_session(page)
    data = {"items": [], "files": list(map(str, paths)), "dragOperationsMask": 1}
    for kind in ("dragEnter", "dragOver", "drop"):
        place = {"x": box["x"] + 5, "y": box["y"] + 5}
        session.send("Input.dispatchDragEvent", {"type": kind, "data": data} | place)


def tab_to(page, text):
    for _ in range(60):
        page.keyboard.press("Tab")
        if page.evaluate("document.activeElement.textContent") == text:
            return page.keyboard.press("Enter")
    raise AssertionError(f"Tab never reaches {text}")


def playable(page):
    video = page.locator("video")
    wait_for(lambda: video.evaluate("video => video.readyState") >= 2)
    return video


def job_started_by(server, page, press):
    """Call `press`, and return the job that the page then shows, once it has ended."""
    before = page.url
    press()
    page.wait_for_url(lambda url: url != before and "#/jobs/" in url)
    job = server.ended(page.url.partition("?")[0].rpartition("/")[2])
    expect(page.locator(".heading .badge")).to_have_text(job["status"])
    return job


def check_layout(page, name):
    """The screen fits a desktop and a phone, in light and in dark."""
    original = page.viewport_size
    for size in ({"width": 1280, "height": 800}, PHONE):
        page.set_viewport_size(size)
        assert page.evaluate("document.documentElement.scrollWidth") == size["width"]
        for scheme, background in BACKGROUNDS.items():
            page.emulate_media(color_scheme=scheme)
            expect(page.locator("body")).to_have_css("background-color", background)
            save_screenshot(page, f"{name}-{size['width']}-{scheme}")
    page.set_viewport_size(PHONE | {"width": 360})
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    page.set_viewport_size(original)
