"""Plays a conformance scenario in headless Godot."""

from contextlib import contextmanager

from tests.engines.godot.project import godot, make_project


@contextmanager
def run(address, token, scenario, folder, ca=None):
    arguments = ["--script", "driver.gd", "--", address, token, scenario, *([ca] if ca else [])]
    with godot(make_project(folder), *arguments) as process:
        yield process.stdout
