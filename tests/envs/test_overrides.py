"""A caller's own arguments, wrappers and function, over a policy's recipe."""

import subprocess
import sys
from functools import partial

import gymnasium as gym
import pytest

from rollcast import Policy, RollcastError, make_env
from rollcast.envs.capture import FrameCapture
from rollcast.envs.factory import EnvFactory
from rollcast.policy.recipe import CustomWrapper, Recipe, ScaleReward
from rollcast.settings import AllowList
from tests.support import policies
from tests.support.own_environments import Bonus, Flicker

OWN = "tests.support.own_environments"
ALLOWED = AllowList(allow_module=(OWN, "gymnasium.wrappers"))
POLE = Recipe(id="CartPole-v1")
TIMES_TEN = ScaleReward(factor=10)


def bonus(amount):
    return CustomWrapper.parse(f"{OWN}:Bonus(amount={amount})")


def first_reward(env):
    env.reset(seed=0)
    return env.step(0)[1]


def refusal(message, recipe=POLE, allow_list=ALLOWED, **options):
    """The field of the error, which must match `message`."""
    with pytest.raises(RollcastError, match=message) as error:
        EnvFactory.resolve(recipe, allow_list, **options).make()
    assert len(str(error.value)) < 300
    return error.value.field


def test_arguments_go_over_the_recipes():
    recipe = Recipe(id="Lottery-v0", arguments={"period": 3, "breaks_on": 9})
    factory = EnvFactory.resolve(recipe, ALLOWED, kwargs={"period": 5})
    assert factory.recipe.arguments == {"period": 5, "breaks_on": 9}
    assert factory.make().unwrapped.period == 5


def test_max_episode_steps_is_the_step_limit():
    env = EnvFactory.resolve(POLE, ALLOWED, kwargs={"max_episode_steps": 2}).make()
    env.reset(seed=0)
    assert [env.step(0)[3] for _ in range(2)] == [False, True]
    assert refusal("positive integer", kwargs={"max_episode_steps": 0}) == "env_kwargs"


@pytest.mark.parametrize(
    "env_id",
    [
        "Pendulum-v1",
        "Hopper-v4",
        "ALE/Pong-v5",
        "MiniGrid-Empty-5x5-v0",
        "BabyAI-GoToRedBall-v0",
        "dm.cartpole.balance",
        "Airstriker-Genesis",
    ],
)
def test_no_backend_ignores_an_argument(env_id):
    recipe = Recipe(id=env_id)
    assert refusal("nonsense", recipe, kwargs={"nonsense": 1}) == "env_kwargs"
    assert refusal("nonsense", Recipe(id=env_id, arguments={"nonsense": 1})) != "env_kwargs"
    assert refusal("render_mode", recipe, kwargs={"render_mode": "human"}) == "env_kwargs"


def test_an_unknown_argument_gets_a_short_hint():
    refusal(
        r"^Pendulum-v1 has no argument 'G'\. It has g\.$", override="Pendulum-v1", kwargs={"G": 1}
    )
    refusal(r"'perod'\. Did you mean 'period'\?$", override="Lottery-v0", kwargs={"perod": 1})


def test_dm_control_refuses_a_generator_that_the_seed_would_replace():
    assert refusal("ignored", override="dm.cartpole.balance", kwargs={"random": 1}) == "env_kwargs"


def test_a_stored_render_mode_is_dropped_with_a_warning(caplog):
    recipe = Recipe(id="CartPole-v1", arguments={"render_mode": "human"})
    assert EnvFactory.resolve(recipe, ALLOWED).make().render_mode is None
    assert "render_mode 'human' is not used" in caplog.text


@pytest.mark.parametrize(
    ("stored", "added", "reward"),
    [
        ([TIMES_TEN], [bonus(2)], 12),
        ([bonus(1), TIMES_TEN], [bonus(2)], 30),
        ([bonus(1), TIMES_TEN], [bonus(2), bonus(4)], 34),
    ],
)
def test_a_wrapper_goes_outside_unless_it_replaces_the_recipes(stored, added, reward):
    recipe = Recipe(id="CartPole-v1", wrappers=stored)
    assert first_reward(EnvFactory.resolve(recipe, ALLOWED, wrappers=added).make()) == reward


def test_a_class_replaces_its_entry_under_another_name():
    stored = Recipe(
        id="CartPole-v1", wrappers=[CustomWrapper.parse("gymnasium.wrappers:TimeAwareObservation")]
    )
    policy = policies.load(policies.echo(5, format_version=2, environment=stored.model_dump()))
    with pytest.raises(RollcastError, match=r"it takes Discrete\(2\)"):  # It emits 5, and not 6.
        make_env(
            policy,
            env_wrappers=[gym.wrappers.TimeAwareObservation],
            allow_modules=["gymnasium.wrappers"],
        )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("this:Zen", "The wrapper this:Zen names code .* --allow-module this"),
        (f"{OWN}:Bonis", "no wrapper 'Bonis' in .* Did you mean 'Bonus'"),
        ("gymnasium.wrappers:FrameStack", "no wrapper 'FrameStack'"),
        (f"{OWN}:Path", "not a subclass of gymnasium.Wrapper"),
        (f"{OWN}:Bonus(note='a/b.txt')", "argument 'note' names the file .* --allow-folder"),
        (f"{OWN}:Bonus(note='this:s')", "--allow-module this"),
        (f"{OWN}:Bonus(amont=1)", "unexpected keyword argument 'amont'"),
    ],
)
def test_a_wrong_wrapper_is_named_in_a_job_and_in_a_recipe(text, message):
    wrappers = [CustomWrapper.parse(text)]
    assert refusal(message, wrappers=wrappers) == "env_wrappers"
    assert refusal(message, Recipe(id="CartPole-v1", wrappers=wrappers)) == "env_wrappers"
    assert "this" not in sys.modules


def test_more_wrappers_than_a_trace_can_hold_are_refused():
    assert refusal("17 wrappers", wrappers=[TIMES_TEN] * 17) == "env_wrappers"


def test_what_the_user_gives_is_allowed_and_nothing_else():
    kwargs, text = {"fault": "a/b.txt"}, f"{OWN}:Bonus(note='c/d.txt')"
    assert refusal("--allow-folder", override="Flicker-v0", kwargs=kwargs) == "env_kwargs"
    own = AllowList().with_own_env(None, [text], kwargs).with_own_env("Flicker-v0")
    recipe, wrappers = Recipe(id="Flicker-v0"), [CustomWrapper.parse(text)]
    env = EnvFactory.resolve(recipe, own, kwargs=kwargs, wrappers=wrappers).make()
    assert (env.note, env.unwrapped.fault) == ("c/d.txt", "a/b.txt")
    assert (
        refusal("--allow-folder", Recipe(id="Flicker-v0", arguments={"gate": "a/e"}), own) == "env"
    )


def test_make_env_takes_arguments_and_wrappers():
    env = make_env(
        Policy.load(policies.CARTPOLE),
        env_kwargs={"sutton_barto_reward": True},
        env_wrappers=[Bonus, "gymnasium.wrappers:ClipReward(max_reward=0.25)"],
    )
    assert first_reward(env) == 0.25


def test_a_function_makes_the_whole_environment():
    def cart(amount):
        return Bonus(gym.make("CartPole-v1"), amount)

    recipe = Recipe(id="Gone-v0", arguments={"a": 1}, max_steps=1, wrappers=[bonus(100)])
    options = {"override": cart, "kwargs": {"amount": 2}, "wrappers": [TIMES_TEN]}
    factory = EnvFactory.resolve(recipe, AllowList().with_own_env(cart), **options)
    assert (factory.id, first_reward(factory.make())) == ("cart()", 30)
    assert factory.recipe == Recipe(arguments={"amount": 2}, wrappers=[TIMES_TEN])
    assert refusal("no argument 'g'", override=cart, kwargs={"g": 1}) == "env_kwargs"


@pytest.mark.parametrize(
    ("function", "shape"),
    [
        (lambda: gym.make("CartPole-v1"), (400, 600, 3)),
        (lambda render_mode=None: gym.make("CartPole-v1", render_mode=render_mode), (400, 600, 3)),
        (partial(gym.make, "CartPole-v1"), (400, 600, 3)),
        (lambda: gym.make("CartPole-v1", render_mode="rgb_array_list"), (400, 600, 3)),
        (Flicker, (33, 51, 3)),
    ],
)
def test_a_functions_environment_can_be_recorded(function, shape):
    with EnvFactory.resolve(Recipe(), AllowList(), override=function).make("rgb_array") as env:
        capture = FrameCapture(env, "frame")
        first_reward(env)
        frames = capture.drain()
    assert [(frame.image.shape, frame.image.any()) for frame in frames] == [(shape, True)] * 2


@pytest.mark.parametrize(
    ("env", "message"),
    [
        (Flicker(), "env is an instance of Flicker"),
        (3, "must be an id, or a function"),
        (lambda: gym.make_vec("CartPole-v1", 2), "not the vector environment CartPoleVectorEnv"),
        (lambda: None, "must return a single Gymnasium environment, not NoneType"),
    ],
)
def test_what_makes_no_environment_is_refused(env, message):
    with pytest.raises(RollcastError, match=message) as error:
        make_env(Policy.load(policies.CARTPOLE), env=env)
    assert error.value.field == "env"


def test_a_function_must_not_share_one_environment():
    shared = Flicker()
    EnvFactory.resolve(Recipe(), AllowList(), override=lambda: shared).make()
    assert refusal("same environment twice", override=lambda: Bonus(shared)) == "env"


@pytest.mark.parametrize("env_id", ["HalfCheetah-v4", "dm.cheetah.run"])
def test_a_mujoco_warning_is_given_once(tmp_path, env_id):
    EnvFactory.resolve(Recipe(id=env_id), AllowList())  # Skips without the simulator.
    script = f"""
from rollcast.envs.factory import AllowList, EnvFactory, Recipe
for _ in range(3):
    EnvFactory.resolve(Recipe(id={env_id!r}), AllowList()).make()
    import mujoco
    model = mujoco.MjModel.from_xml_string(
        '<mujoco><worldbody><body><joint/><geom size="1"/></body></worldbody></mujoco>'
    )
    data = mujoco.MjData(model)
    data.qpos[0] = float("nan")
    mujoco.mj_step(model, data)
"""
    done = subprocess.run(
        [sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True, check=True
    )
    output = done.stdout + done.stderr
    assert output.count("simulation is unstable") == 1
    assert output.count("settotalmass") <= 1  # Only some versions of MuJoCo give this one.
    assert list(tmp_path.iterdir()) == []
