import os

import pytest

from rollcast import Policy, RollcastError, make_env
from rollcast.envs.backends import base
from rollcast.envs.factory import EnvFactory
from rollcast.policy.recipe import Recipe
from rollcast.settings import AllowList
from tests.support import policies

OWN = "tests.support.own_environments"


@pytest.mark.parametrize(
    ("retired", "current"),
    [
        ("LunarLander-v2", "LunarLander-v3"),
        ("Pendulum-v0", "Pendulum-v1"),
        ("CartPole-v0", "CartPole-v0"),
        ("Hopper-v2", "Hopper-v4"),
        ("Ant-v3", "Ant-v4"),
        ("InvertedPendulum-v1", "InvertedPendulum-v4"),
        ("Walker2d-v5", "Walker2d-v5"),
        ("CarRacing-v0", "CarRacing-v3"),
    ],
)
def test_a_retired_id_maps_to_its_closest_successor(retired, current):
    assert EnvFactory.resolve(Recipe(id=retired), AllowList()).id == current


@pytest.mark.parametrize(
    ("env", "message"),
    [
        ("CartPol-v1", "no environment 'CartPol-v1'. Did you mean 'CartPole-v1'"),
        ("CartPole-v9", "no environment 'CartPole-v9'"),
        ("not an id!", "no environment"),
        ("Pendulum-v1", r"does not fit the policy: it emits Box\(\[3\]"),
        ("this:Zen-v0", "--allow-module this"),
    ],
)
def test_a_wrong_environment_is_named(env, message):
    with pytest.raises(RollcastError, match=message):
        make_env(Policy.load(policies.CARTPOLE), env=env)


@pytest.mark.parametrize(
    "arguments",
    [{"xml_file": "model"}, {"a": "/etc/passwd"}, {"a": [{"b": "../x"}]}, {"a": "os.path:join"}],
)
def test_a_recipe_cannot_name_files_or_code(arguments):
    with pytest.raises(RollcastError, match=r"--allow-(folder|module)"):
        EnvFactory.resolve(Recipe(id="Hopper-v4", arguments=arguments), AllowList())


def test_the_operator_can_allow_a_folder_and_a_module(tmp_path):
    data = policies.echo(
        environment={"id": f"{OWN}:Flicker-v0", "arguments": {"fault": f"{tmp_path}/x"}}
    )
    env = make_env(policies.load(data), allow_modules=[OWN], allow_folders=[tmp_path])
    assert env.unwrapped.fault == f"{tmp_path}/x"


def test_rendering_mujoco_without_a_display_names_the_package_that_it_lacks(monkeypatch):
    monkeypatch.setattr(os, "environ", {})
    monkeypatch.setattr(base, "_has_software_renderer", lambda: False)
    with pytest.raises(RollcastError, match="libosmesa6"):
        EnvFactory.resolve(Recipe(id="Hopper-v4"), AllowList()).make("rgb_array")
