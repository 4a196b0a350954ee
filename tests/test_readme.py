"""The README's examples, run in order. Installing is `test_packaging`'s part."""

import os
import re
import subprocess
import sys
from pathlib import Path

from stable_baselines3 import PPO

from tests.support import policies
from tests.support.processes import REPOSITORY, free_port, wait_for
from tests.support.services import Service, accepts
from tests.support.videos import decode, shows_motion

DOCS = REPOSITORY / "docs"
PAGES = [REPOSITORY / "README.md", *DOCS.glob("*.md")]


def test_the_examples_go_from_a_checkpoint_to_an_action_and_videos(tmp_path):
    PPO("MlpPolicy", "CartPole-v1", seed=0).save(tmp_path / "ppo-CartPole-v1.zip")
    grpc, http = free_port(), free_port()
    variables = os.environ | {
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        "ROLLCAST_GRPC_PORT": str(grpc),
        "ROLLCAST_HTTP_PORT": str(http),
        "ROLLCAST_URL": f"127.0.0.1:{http}",
    }
    here = {"cwd": tmp_path, "env": variables}
    text = PAGES[0].read_text().replace(":50051", f":{grpc}").replace(":8000", f":{http}")
    _make, local, serve, python, remote = re.findall(r"```\w+\n(.*?)```", text, re.DOTALL)

    def shell(script):
        return subprocess.check_output(["sh", "-ec", re.sub(".*pip install.*", "", script)], **here)

    shell(local)
    with Service("sh", "-c", f"exec {serve}", **here):
        wait_for(lambda: accepts(http))
        assert int(subprocess.check_output([sys.executable, "-c", python])) in (0, 1)
        assert b'"actions":[' in shell(remote)
    videos = re.findall(r"-o (\S+\.mp4)", local + remote)
    assert [shows_motion(decode(tmp_path / name).images) for name in videos] == [True, True]


def test_the_overlay_in_the_contributors_guide_draws_its_count(tmp_path):
    (code,) = re.findall(r"```python\n(.*?)```", (DOCS / "contributing.md").read_text(), re.DOTALL)
    script = f"""
from rollcast.video.overlays import OVERLAYS
OVERLAYS["hits"] = "__main__:HitsOverlay"
{code}
from rollcast.cli.main import main
main()"""
    flags = ["-o", video := tmp_path / "hits.mkv", "--max-steps=2", "--overlays=hits", "--scale=1"]
    subprocess.run([sys.executable, "-c", script, "render", policies.CARTPOLE, *flags], check=True)
    assert len({image[:, 600:].tobytes() for image in decode(video).images}) == 3


def anchor_of(heading):
    """As GitHub makes it, without punctuation."""
    return re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-")


def test_every_link_leads_somewhere_and_every_page_is_listed():
    for page in PAGES:
        for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / path if path else page
            assert target.exists(), (page.name, path)
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE) if anchor else [""]
            assert anchor in map(anchor_of, headings), (page.name, anchor)
    assert all(f"docs/{page.name}" in PAGES[0].read_text() for page in PAGES[1:])
