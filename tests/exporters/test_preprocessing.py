"""The engine that infers the recipe and the pipeline, without a network or an export."""

from dataclasses import replace

import numpy as np
import pytest
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize

from rollcast import RollcastError
from rollcast.policy.spaces import Box, Dict
from rollcast.policy.transforms import FrameStack, TimeFeature, Timestep
from rollcast_exporters.checkpoint import Checkpoint
from rollcast_exporters.context import ExportContext
from rollcast_exporters.formats.archive import SizeLimit
from rollcast_exporters.frameworks.stable_baselines.zoo import read_zoo_setup
from rollcast_exporters.preprocessing.infer import infer_preprocessing
from rollcast_exporters.preprocessing.presets import ATARI_PRESETS
from rollcast_exporters.preprocessing.spec import ImageInput, TrainingSetup, VectorInput
from rollcast_exporters.preprocessing.statistics import Normalization, normalizer

PONG = "PongNoFrameskip-v4"


def weights_only(context, shape):
    target = ImageInput(shape[0], "first") if shape[1:] else VectorInput(*shape)
    return TrainingSetup(target, time_evidence="the framework can append it")


def recorded_space(context, shape):
    space = Box.image(*shape) if shape[1:] else Box(shape=shape, low=0, high=1)
    return read_zoo_setup(context, space, used_vec_normalize=False)


def undeclared(context, shape):
    return TrainingSetup()


EVERY_KIND = pytest.mark.parametrize("declare", [weights_only, recorded_space, undeclared])


@pytest.fixture
def infer(tmp_path):
    """Gives the recipe, the steps and the assumptions. A setting that is not used raises."""

    def infer(declare, env, shape=None, **settings):
        checkpoint = Checkpoint(tmp_path / "model", "", "test", None, SizeLimit(1 << 20))
        context = ExportContext(checkpoint, env, settings)
        found = infer_preprocessing(context, declare(context, shape))
        assumed = {each.key: each.value for each in context.provenance("", "").assumed}
        return found.env.recipe, found.pipeline[0].steps, assumed

    return infer


@pytest.mark.parametrize(
    ("declare", "key", "step"),
    [
        (weights_only, "timestep", Timestep()),
        (recorded_space, "time_feature", TimeFeature(horizon=200)),
    ],
)
def test_a_spare_input_is_the_time_as_the_framework_tells_it(infer, declare, key, step):
    assert infer(declare, "Pendulum-v1", (4,))[1:] == ((step,), {key: "true"})
    with pytest.raises(RollcastError, match=r"Pendulum-v1 gives it the shape \[3\]"):
        infer(declare, "Pendulum-v1", (4,), **{key: False})


@EVERY_KIND
@pytest.mark.parametrize(
    ("settings", "step"),
    [
        ({"timestep": True}, Timestep()),
        ({"time_feature": True, "timestep": False}, TimeFeature(horizon=200)),
        ({"time_feature": True, "time_horizon": 50}, TimeFeature(horizon=50)),
    ],
)
def test_either_kind_of_time_can_be_set(infer, declare, settings, step):
    assert infer(declare, "Pendulum-v1", (4,), **settings)[1:] == ((step,), {})


@EVERY_KIND
def test_a_frame_stack_and_its_padding_can_be_set(infer, declare):
    found = infer(declare, "Pendulum-v1", (6,), frame_stack=2, stack_padding="repeat")
    assert found[1:] == ((FrameStack(frames=2, axis="last", padding="repeat"),), {})


@EVERY_KIND
@pytest.mark.parametrize(
    ("settings", "name"),
    [({"atari_wrapper": True}, "baselines"), ({"atari_preset": "tensorpack"}, "tensorpack")],
)
def test_atari_preprocessing_can_be_set_by_either_key(infer, declare, settings, name):
    recipe, steps, _ = infer(declare, PONG, (4, 84, 84), **settings)
    assert (recipe.atari, steps[:2]) == (ATARI_PRESETS[name].config, ATARI_PRESETS[name].steps)


@EVERY_KIND
def test_atari_preprocessing_can_be_turned_off(infer, declare):
    recipe, steps, assumed = infer(declare, PONG, (3, 210, 160), atari_wrapper=False)
    assert (recipe.atari, assumed) == (None, {})
    assert {step.step for step in steps} <= {"transpose"}


@EVERY_KIND
@pytest.mark.parametrize("file", ["moments.npz", "saved.pkl"])
def test_statistics_can_be_given_in_either_format(infer, tmp_path, declare, file):
    env = VecNormalize(make_vec_env("Pendulum-v1"))
    env.obs_rms.mean, env.obs_rms.var = np.arange(3.0), np.full(3, 4.0)
    env.save(tmp_path / "saved.pkl")
    np.savez(tmp_path / "moments.npz", mean=env.obs_rms.mean, var=env.obs_rms.var)
    _, steps, _ = infer(declare, "Pendulum-v1", (3,), statistics=tmp_path / file)
    assert steps == (normalizer(np.arange(3.0), np.full(3, 4.0)),)


def test_saved_statistics_show_a_timestep_inside_a_stack_and_can_be_dropped(infer):
    saved = normalizer(np.zeros(4), np.ones(4))

    def declare(context, shape):
        return replace(weights_only(context, shape), normalization=Normalization(saved, used=True))

    stack = FrameStack(frames=2, axis="last")
    assert infer(declare, "Pendulum-v1", (8,))[1] == (Timestep(), saved, stack)
    assert infer(declare, "CartPole-v1", (4,), normalize=False)[1] == ()


@pytest.mark.parametrize(("shape", "view"), [((2835,), "flat"), ((3, 7, 7), "image")])
def test_a_recorded_space_shows_which_minigrid_view_it_was(infer, shape, view):
    recipe, _, _ = infer(recorded_space, "MiniGrid-Empty-5x5-v0", shape)
    assert [wrapper.view for wrapper in recipe.wrappers] == [view]


def test_a_network_over_frames_gets_the_usual_wrappers_of_stable_retro(infer):
    recipe, steps, _ = infer(weights_only, "Airstriker-Genesis-v0", (4, 84, 84))
    assert (recipe.arguments, recipe.wrappers[0].sticky) == ({"actions": "filtered"}, 0.25)
    assert [step.step for step in steps] == ["gray", "resize", "transpose", "stack"]


def test_an_unknown_wrapper_can_be_left_to_the_game(infer, tmp_path):
    (tmp_path / "config.yml").write_text("env_wrapper: rl_zoo3.wrappers.HistoryWrapper")
    with pytest.raises(RollcastError, match="HistoryWrapper, which is not supported"):
        infer(recorded_space, "CartPole-v1", (4,))
    assert infer(recorded_space, "CartPole-v1", (4,), ignore_unknown_wrappers=True)[1] == ()


@pytest.mark.parametrize("declare", [weights_only, recorded_space])
@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"timestep": True, "time_feature": True}, "not both"),
        ({"time_horizon": 9}, "time_horizon means nothing"),
        ({"stack_padding": "repeat"}, "stack_padding means nothing"),
        ({"atari_wrapper": True}, "atari_wrapper means nothing"),
        ({"frame_stack": 2}, r"gives it the shape \[6\]"),
        ({"normalize": True}, "trained on normalised observations"),
        ({"statistics": "wide.npz"}, r"another agent's: they have shape \[7\]"),
        ({"statistics": "other.npz"}, "neither a saved VecNormalize nor a `mean` and a `var`"),
    ],
)
def test_a_setting_that_cannot_apply_is_refused(
    infer, tmp_path, monkeypatch, declare, settings, message
):
    monkeypatch.chdir(tmp_path)
    np.savez("wide.npz", mean=np.zeros(7), var=np.ones(7))
    np.savez("other.npz", mean=np.zeros(3))
    with pytest.raises(RollcastError, match=message):
        infer(declare, "Pendulum-v1", (3,), **settings)


def test_the_time_is_refused_where_no_input_would_get_it(infer):
    setup = TrainingSetup(Dict(spaces={"speed": Box(shape=(2,))}))
    with pytest.raises(RollcastError, match="needs an input named 'observation'"):
        infer(lambda *_: setup, None, timestep=True)
