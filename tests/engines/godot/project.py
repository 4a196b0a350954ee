"""A Godot project with the add-on and the tests' scripts in it, and running one of them."""

import os
import shutil
import subprocess
from contextlib import contextmanager
from pathlib import Path

from tests.support.needs import require
from tests.support.processes import REPOSITORY

# The editor's import would write this, but takes many seconds.
CLASS_CACHE = """list=[{
"base": &"Node", "class": &"RollcastCrowd", "icon": "", "is_abstract": false, "is_tool": false,
"language": &"GDScript", "path": "res://addons/rollcast/crowd.gd"
}]"""


def make_project(folder):
    """A copy, since Godot writes into the project that it runs."""
    require(shutil.which("godot"), "Godot 4 on PATH, which .ci/install-godot installs")
    project = folder / "godot-project"
    ignore = shutil.ignore_patterns(".godot", "*.uid", "*.py", "__pycache__")
    for source in (REPOSITORY / "clients/godot", Path(__file__).parent):
        shutil.copytree(source, project, ignore=ignore, dirs_exist_ok=True)
    (project / "override.cfg").write_text("[application]\nrun/flush_stdout_on_print=true\n")
    (project / ".godot").mkdir(exist_ok=True)
    (project / ".godot/global_script_class_cache.cfg").write_text(CLASS_CACHE)
    return project


@contextmanager
def godot(project, *arguments):
    """Yield the process. Godot carries on after an error in a script, so its log is checked."""
    homes = {f"XDG_{kind}_HOME": str(project.parent / kind) for kind in ("DATA", "CONFIG", "CACHE")}
    log = project.parent / "godot.log"
    with log.open("w") as errors:
        process = subprocess.Popen(
            ["godot", "--headless", "--path", project, *map(str, arguments)],
            stdout=subprocess.PIPE,
            stderr=errors,
            text=True,
            env=os.environ | homes,
        )
    try:
        yield process
    finally:
        process.kill()
        process.wait()
        print(log.read_text())
    assert "SCRIPT ERROR" not in log.read_text()
