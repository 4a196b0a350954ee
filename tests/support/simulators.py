"""A pytest plugin: a test that fails for lack of an optional simulator is skipped instead.

Many tests learn their environment from a checkpoint, so a mark on each would miss some.
"""

import os
import tomllib
from importlib.util import find_spec
from pathlib import Path
from traceback import format_exception_only
from typing import NamedTuple
from unittest.mock import call, patch

import pytest
from packaging.requirements import Requirement

PROJECT = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]


class Simulator(NamedTuple):
    requirement: str
    errors: tuple[str, ...]


# Those that lack a wheel on some platform, by module, with what Rollcast and Gymnasium then say.
SIMULATORS = {
    "Box2D": Simulator("gymnasium", ('".[box2d]"', "Box2D is not installed")),
    "dm_control": Simulator("dm-control", ('".[dm-control]"',)),
    "stable_retro": Simulator("stable-retro", ('".[retro]"',)),
}


def has_wheel(module, **platform):
    """Whether `make test` installs it here, or on the platform that these markers describe."""
    extras = PROJECT["optional-dependencies"]
    declared = map(Requirement, extras["simulators"] + extras["dev"])
    (found,) = (each for each in declared if each.name == SIMULATORS[module].requirement)
    return found.marker.evaluate(platform)


def skipping_for(missing):
    """Runs a part of a test, and skips it if it fails after it has asked for one of these."""
    # An export goes on without its simulator, so its error need not name the package.
    with patch("rollcast.envs.backends.base.find_spec", wraps=find_spec) as looked_for:
        try:
            return (yield)
        except (Exception, pytest.fail.Exception) as error:
            text = "".join(format_exception_only(error))
            for module in missing:
                signs = (*SIMULATORS[module].errors, f"No module named '{module}'")
                if call(module) in looked_for.mock_calls or any(each in text for each in signs):
                    pytest.skip(f"needs {module}")
            raise


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call():
    # In CI, a missing simulator is a failure on a platform that has its wheel.
    missing = [
        module
        for module in SIMULATORS
        if not find_spec(module) and not (os.environ.get("CI") and has_wheel(module))
    ]
    return (yield from skipping_for(missing)) if missing else (yield)


pytest_runtest_setup = pytest_runtest_call
