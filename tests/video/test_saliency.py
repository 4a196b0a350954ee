import numpy as np
import pytest

from rollcast import make_env
from rollcast.errors import InvalidInputError
from rollcast.local.run import replay
from rollcast.policy.saliency import Occlusion
from rollcast.settings import Limits
from rollcast.video.canvas import THEMES
from rollcast.video.layout import Size, choose_layout
from rollcast.video.options import VideoSpec
from rollcast.video.overlays.saliency import heat_map
from tests.support import policies
from tests.support.jobs import OWN, RANDOM_POLE, evaluate, render, run
from tests.support.videos import decode

SALIENCY = {"format": "mkv", "overlays": ["saliency"], "scale": 1}
FRAME = Size(120, 90)
CROP = {"step": "crop", "top": 20, "bottom": 80, "left": 30}
GRAY = {"step": "gray"}
HALVE = {"step": "resize", "height": 30, "width": 45}


def panels(video, data, frame=FRAME, options=SALIENCY):
    layout = choose_layout(VideoSpec(**options), frame, [policies.load(data).manifest], Limits())
    return [layout.panels["saliency"].crop(image) for image in video.images]


def scores(data, observation, mask=None):
    policy = policies.load(data)
    named = observation if isinstance(observation, dict) else {"observation": observation}
    batch = policy.prepare({key: np.array([each]) for key, each in named.items()}, mask=mask)
    occlusion = Occlusion(policy)
    return occlusion, occlusion(policy.infer(batch, policy.example(1)[1]).graph_inputs)


@pytest.mark.parametrize(
    ("steps", "shape", "patch"),
    [
        ([], (90, 120, 3), np.s_[60:70, 90:100]),
        ([CROP, GRAY, HALVE], (30, 45, 1), np.s_[20:25, 30:35]),
        (
            [
                CROP,
                HALVE,
                {"step": "transpose", "axes": [2, 1, 0]},
                {"step": "scale", "divisor": 255},
            ],
            (3, 45, 30),
            np.s_[:, 30:35, 20:25],
        ),
        (
            [
                CROP,
                GRAY,
                HALVE,
                {"step": "stack", "frames": 3, "axis": "last", "padding": "repeat"},
            ],
            (30, 45, 3),
            np.s_[20:25, 30:35, 0],
        ),
    ],
)
@pytest.mark.parametrize("pattern", ["noise", "plain"])
def test_the_peak_is_on_the_patch_that_decides_in_the_frames_own_coordinates(
    tmp_path, steps, shape, patch, pattern
):
    """Each patch is rows 60 to 70 and columns 90 to 100 of the frame."""
    weights = np.zeros(shape, np.float32)
    weights[patch] = 1
    data = policies.watcher(weights, steps, pattern=pattern)
    result, video = render(tmp_path, data, video=SALIENCY)
    for panel in panels(video, data)[:-1]:
        heat = panel[..., :2].sum(-1).astype(int) - 2 * panel[..., 2].astype(int)
        y, x = np.unravel_index(heat.argmax(), heat.shape)
        assert (60 <= y < 70, 90 <= x < 100) == (True, True)
        assert not heat[:45].any()
        assert not heat[:, :75].any()
    assert result.episodes == evaluate(tmp_path, data).episodes


def test_a_coarse_pixel_of_the_network_heats_all_that_it_covers():
    weights = np.zeros((6, 8, 1), np.float32)
    weights[2, 5] = 1
    frame = np.zeros((90, 120, 3), np.uint8)
    frame[30:45, 75:90] = 255
    coarse = policies.watcher(weights, [GRAY, {"step": "resize", "height": 6, "width": 8}])
    np.testing.assert_array_equal(scores(coarse, frame)[1].image > 0, frame[..., 0] > 0)


def test_what_moves_is_salient_and_a_wall_is_not():
    frames = np.zeros((9, 90, 120, 3), np.uint8)
    frames[:, 78:] = 255
    for step, frame in enumerate(frames):
        frame[12:18, 6 * step : 6 * step + 6] = 255
    stack = {"step": "stack", "frames": 2, "axis": "last"}
    policy = policies.load(policies.watcher(np.ones((90, 120, 6), np.float32), [stack]))
    after_reset = np.concatenate([0 * frames[3:4], frames[3:4]], -1)
    found = Occlusion(policy, {"observation": frames})({"observation": after_reset}, steps=0)
    np.testing.assert_array_equal(np.argwhere(found.image)[[0, -1]], [[12, 18], [17, 23]])


def test_an_image_that_matters_far_less_than_a_feature_stays_cold():
    picture, faint = np.zeros((20, 20, 3), np.uint8), np.eye(20) * 0.001
    assert heat_map(picture, faint).max() <= 1
    assert heat_map(picture, faint * 1000).max() > 200


def test_in_minigrid_the_heat_lies_on_the_agents_own_view(tmp_path):
    pytest.importorskip("minigrid")
    weights = np.zeros((7, 7, 3), np.float32)
    weights[5, 6] = 1  # Two tiles to the agent's right.
    data = policies.linear(
        np.outer(weights, np.float32(np.arange(7) == 2)),
        input=((7, 7, 3), "uint8"),
        observation_space={"type": "box", "shape": [7, 7, 3], "dtype": "uint8"},
        action_space={"type": "discrete", "n": 7},
        environment={
            "id": "MiniGrid-Empty-5x5-v0",
            "wrappers": [{"wrapper": "grid_view", "view": "image"}],
        },
    )
    _, video = render(tmp_path, data, max_steps=1, video=SALIENCY)
    panel = panels(video, data, Size(160, 160))[0].astype(int)
    y, x = np.unravel_index((panel[..., 0] - panel[..., 2]).argmax(), (160, 160))
    assert (x * 7 // 160, y * 7 // 160) == (5, 6)


def test_the_heat_map_is_a_copy_and_the_game_stays_as_it_was(tmp_path):
    data = policies.watcher()
    _, bare = render(tmp_path, data, video={"format": "mkv"})
    _, video = render(tmp_path, data, video=SALIENCY)
    np.testing.assert_array_equal(np.array(video.images)[:, :, : FRAME.width], bare.images)


def test_the_longest_bar_is_the_feature_that_decides(tmp_path, written):
    data = policies.linear(np.float32([[0, 0], [0, 0], [-9, 9], [0, 0]]), "CartPole-v1")
    result, video = render(tmp_path, data, max_steps=5, video=SALIENCY)
    for panel in panels(video, data, Size(600, 400)):
        rows = np.flatnonzero((panel == THEMES["dark"]["amber_bar"]).all(-1).any(1))
        assert rows.min() > 26 + 2 * 28 - 1
        assert rows.max() < 26 + 3 * 28
    names = ["cart position", "cart velocity", "pole angle", "pole angular velocity"]
    assert written[2:10:2] == names
    assert result.episodes == evaluate(tmp_path, data, max_steps=5).episodes


def test_it_uses_the_agents_own_memory_and_frame_stack_also_in_a_clip(tmp_path, monkeypatch):
    seen, score = [], Occlusion.__call__
    monkeypatch.setattr(
        Occlusion, "__call__", lambda self, inputs, n: seen.append(inputs) or score(self, inputs, n)
    )
    stacked = policies.atari()
    recurrent = policies.with_environment(policies.adder(), id="Summing-v0")
    for data, steps in ((stacked, (28, 33)), (recurrent, (5, 8))):
        policy = policies.load(data)
        env = make_env(policy, allow_modules=OWN.allow_module)
        (observation, _), expected = env.reset(seed=0), []
        state = policy.state_layout.start(*np.zeros((2, 1), np.uint64))
        for _ in range(steps[1] + 1):
            output = policy.infer(policy.prepare({"observation": observation[None]}), state)
            expected.append(output.graph_inputs)
            observation, *_, info = env.step(output.actions[0])
            state = output.state
            if info.get("reset_agent"):
                state = policy.state_layout.reset(state, np.array([True]), np.zeros(1, "u8"), None)
        seen.clear()
        clip = {"start_step": steps[0], "end_step": steps[1], "capture": "step"}
        run(tmp_path, data, max_steps=40, video=SALIENCY | clip)
        np.testing.assert_equal(seen, expected[steps[0] :])


def test_a_change_to_every_logit_or_to_a_masked_one_counts_for_nothing():
    _, shifted = scores(policies.linear(np.float32([[1, 1], [1, -1]])), [5.0, 1.0])
    assert shifted.features.tolist() == pytest.approx([0, 2**0.5])
    _, masked = scores(policies.echo(3, masked=True), [1.0, 2.0, 9.0], np.array([[1, 1, 0]]))
    assert (masked.features > 0).tolist() == [True, True, False]


def test_a_dict_has_a_heat_map_and_a_feature_for_every_other_input():
    box = {"type": "box", "shape": [2]}
    spaces = {
        "view": {"type": "box", "shape": [3, 8, 8]},
        "goal": box,
        "room": {"type": "discrete", "n": 3},
    }
    data = policies.build(
        """(float[n,3,8,8] view, float[n,3] goal, float[n,3] room) => (float[n,1] action) {
            seen = Mul(view, patch)
            flat = Flatten(seen)
            all = Concat<axis=1>(flat, goal, room)
            action = ReduceSum(all, one)
        }""",
        {"one": [1], "patch": np.float32(np.arange(64).reshape(8, 8) == 13)},
        observation_space={"type": "dict", "spaces": spaces},
        action_space={"type": "box", "shape": [1]},
        choice={"rule": "deterministic"},
        pipeline=[
            {"name": "view", "keys": ["view"]},
            {"name": "goal", "keys": ["goal"], "steps": [{"step": "time_feature", "horizon": 9}]},
            {"name": "room", "keys": ["room"], "steps": [{"step": "one_hot", "classes": 3}]},
        ],
    )
    view = np.zeros((3, 8, 8), np.float32)
    view[:, 1, 5] = view[:, 6, 6] = 2
    occlusion, found = scores(data, {"view": view, "goal": [3.0, -4.0], "room": 2})
    assert [feature.key for feature in occlusion.features] == ["goal", "goal", "room", "time"]
    assert found.features.tolist() == [3, 4, 1, 1]
    assert (np.argwhere(found.image).tolist(), found.image.max()) == ([[1, 5]], 6)


def test_a_long_vector_is_hidden_in_groups():
    weights = np.zeros((2000, 2), np.float32)
    weights[1001, 0] = 1
    occlusion, found = scores(policies.linear(weights), np.ones(2000))
    assert len(occlusion.features) == 500
    assert [occlusion.features[i].elements for i in np.flatnonzero(found.features)] == [
        range(1000, 1004)
    ]


def test_a_sampled_recurrent_episode_keeps_its_hash_when_it_is_the_best_of_several(tmp_path):
    data = policies.with_environment(policies.adder(), id="Summing-v0")
    spec = {"episodes": 3, "keep": "best", "mode": "sample"}
    result = run(tmp_path, data, video=SALIENCY, **spec)
    assert (result.episodes, result.diverged) == (evaluate(tmp_path, data, **spec).episodes, [])


def test_a_replay_needs_the_policys_file_and_then_draws_the_same(tmp_path):
    data = policies.watcher()
    own, other = policies.saved(tmp_path, own=data, other=policies.echo())
    _, live = render(tmp_path, data, video=SALIENCY)
    arguments = {"output": tmp_path / "again.mkv", "video": SALIENCY, "allow_list": OWN}
    with pytest.raises(InvalidInputError, match=r"saliency needs the policy.*--policy-file"):
        replay(tmp_path / "trace.json", **arguments)
    with pytest.raises(InvalidInputError, match=r"other\.onnx is version \w+, which did not play"):
        replay(tmp_path / "trace.json", policy_files=[other], **arguments)
    replay(tmp_path / "trace.json", policy_files=[own], **arguments)
    np.testing.assert_array_equal(decode(tmp_path / "again.mkv").images, live.images)


def test_the_random_policy_has_no_saliency(tmp_path, written):
    with pytest.raises(InvalidInputError, match="saliency needs the policy's network"):
        run(tmp_path, **RANDOM_POLE, video=SALIENCY)
    run(tmp_path, policies.watcher(), compare=["random"], video=SALIENCY)
    assert "There is no network." in written
