"""The script on docs/godot.md, which is the example project's."""

import json

from tests.engines.godot.project import godot, make_project
from tests.support import policies
from tests.support.processes import REPOSITORY, Server


def test_the_pages_character_moves_to_its_target(tmp_path):
    project = make_project(tmp_path)
    script = project / "example/chaser.gd"
    assert f"```gdscript\n{script.read_text()}```" in (REPOSITORY / "docs/godot.md").read_text()
    with Server.acting(tmp_path / "data", policies.CHASE) as server:
        script.write_text(script.read_text().replace("ws://127.0.0.1:8000", server.ws))
        with godot(project, "--script", "watch_example.gd") as process:
            (pixels,) = (json.loads(line) for line in process.stdout if line.startswith("{"))
    assert pixels["start"] > 400
    assert pixels["end"] < 15
