import json
import subprocess
import sys
from typing import get_args

import numpy as np
import pytest

from rollcast import make_env
from rollcast.rollout.trace import read_trace
from rollcast.settings import Limits
from rollcast.video.canvas import THEMES
from rollcast.video.layout import Size, choose_layout
from rollcast.video.options import OverlayName, VideoSpec
from rollcast.video.overlays import OVERLAYS, overlay_class
from rollcast.video.overlays.base import Overlay
from tests.support import policies
from tests.support.jobs import RANDOM_POLE, render, run
from tests.support.processes import REPOSITORY
from tests.support.videos import decode

EVERY = get_args(OverlayName)
LOSSLESS = {"format": "mkv", "scale": 1}
ATARI, POLE = Size(160, 210), Size(600, 400)

NEW_OVERLAY = """
import numpy as np
from rollcast.video.overlays import OVERLAYS

OVERLAYS["shade"] = "__main__:ShadeOverlay"

from rollcast.video.overlays.base import Overlay


class ShadeOverlay(Overlay):
    needs = ("reward_model",)

    def draw(self, canvas, history):
        canvas.image(np.uint8([[[self.step.number, len(history["predicted_rewards"]), 0]]]))


from rollcast.cli.main import main

main()
"""


def panels(video, options, frame, name):
    rect = choose_layout(VideoSpec(**options), frame, [None], Limits()).panels[name]
    return [rect.crop(each) for each in video.images]


def where(frame, colour):
    return np.argwhere((frame == colour).all(-1))


def test_every_overlay_has_a_class():
    assert tuple(OVERLAYS) == EVERY
    assert all(issubclass(overlay_class(name), Overlay) for name in EVERY)


def test_the_options_load_without_the_overlays_libraries():
    program = "import sys, rollcast.rendering.spec; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert not {"numpy", "cv2", "av"} & set(loaded)


def test_a_new_overlay_takes_one_class_and_one_line(tmp_path):
    (tmp_path / "shade.py").write_text(NEW_OVERLAY)
    (tmp_path / "test.onnx").write_bytes(policies.flicker())
    (tmp_path / "reward.onnx").write_bytes(policies.reward_model())

    def command(*flags):
        flags += ("--allow-module", "tests.support.own_environments", "--overlays", "shade")
        flags += ("--scale", "1")
        arguments = ["render", tmp_path / "test.onnx", "-o", tmp_path / "a.mkv", *flags]
        program = [sys.executable, tmp_path / "shade.py", *arguments]
        return subprocess.run(program, capture_output=True, text=True, cwd=REPOSITORY)

    assert "shade needs a job with a reward model" in command().stderr
    command("--reward-model", tmp_path / "reward.onnx").check_returncode()
    centres = [frame[40, 51 + 120] for frame in decode(tmp_path / "a.mkv").images]
    assert np.array_equal(centres, [[step, min(step + 1, 10), 0] for step in range(11)])


def test_overlays_lie_beside_the_game_and_never_over_it(tmp_path):
    files = {"test": policies.CARTPOLE.read_bytes(), "reward": policies.reward_model()}
    spec, options = {"max_steps": 20, "reward_model": "reward"}, LOSSLESS | {"overlays": EVERY}
    _, bare = render(tmp_path, files, **spec, video=LOSSLESS)
    _, full = render(tmp_path, files, **spec, video=options)
    np.testing.assert_array_equal(np.array(full.images)[:, :400, :600], bare.images)
    for name in set(EVERY) - {"mission"}:
        first, *_, last = panels(full, options, POLE, name)
        assert (first != last).any(), name


def test_the_score_panel_counts_the_raw_score_the_steps_and_the_lives(tmp_path, written):
    result = run(tmp_path, policies.atari(), seed=1, video={"overlays": ["score"]})
    (episode,) = result.episodes
    assert episode.episode_return > 0
    assert written[:5] == ["Score", "0", "seed 1", "step 0", "lives 5"]
    assert written[-4:] == [
        f"{episode.episode_return:g}",
        "seed 1",
        f"step {episode.steps}",
        "lives 0",
    ]


def test_the_timeline_says_when_the_video_reaches_each_step(tmp_path):
    options = LOSSLESS | {"overlays": ["score"], "hold": 0.1}
    _, video = render(tmp_path, policies.atari(), episodes=2, max_steps=40, video=options)
    drawn = panels(video, options, ATARI, "score")
    changes = [
        time
        for time, a, b in zip(video.times[1:], drawn, drawn[1:], strict=False)
        if (a != b).any()
    ]
    episodes = json.loads((tmp_path / "video-0.json").read_text())["episodes"]
    assert [t for each in episodes for t in each["seconds"]] == pytest.approx(
        [0, *changes], abs=0.002
    )


def test_the_actions_panel_names_the_actions_and_marks_the_chosen_one(tmp_path, written):
    options = LOSSLESS | {"overlays": ["actions"], "capture": "step"}
    _, video = render(tmp_path, policies.atari(), max_steps=30, video=options)
    actions = read_trace(tmp_path / "trace.json").episodes[0]["test"].actions
    drawn = panels(video, options, ATARI, "actions")[:-1]
    heights = [np.median(where(panel, THEMES["dark"]["blue_bar"])[:, 0]) // 1 for panel in drawn]
    rows = np.round((np.array(heights) - min(heights)) / np.ptp(heights) * 3)
    assert rows.tolist() == actions.tolist()
    assert {"NOOP", "FIRE", "RIGHT", "LEFT", "0.25", "probability"} <= set(written)


def test_a_graph_follows_its_series(tmp_path, written):
    files = {"test": policies.flicker(), "reward": policies.reward_model()}
    options = LOSSLESS | {"overlays": ["predicted_reward"]}
    _, video = render(tmp_path, files, reward_model="reward", video=options)
    last = panels(video, options, Size(51, 33), "predicted_reward")[-1].astype(int)
    curve = np.argwhere(np.abs(last - THEMES["dark"]["amber"]).max(-1)[:, :150] < 60)
    assert np.corrcoef(curve.T)[0, 1] < -0.9  # It rises to the right.
    assert written[-4:-2] == ["Predicted reward", "10.00"]


def test_the_observation_panel_shows_what_the_network_sees(tmp_path):
    options = LOSSLESS | {"overlays": ["observation"], "scale": 2}
    _, video = render(tmp_path, policies.atari(rules={}), max_steps=1, video=options)
    panel = panels(video, options, ATARI, "observation")[0]
    policy = policies.load(policies.atari(rules={}))
    screen, _ = make_env(policy).reset(seed=0)
    result = policy.infer(policy.prepare({"observation": screen[None]}), policy.example(1)[1])
    seen = result.graph_inputs["observation"][0, :, :, -1]
    assert set(np.unique(seen)) <= set(np.unique(panel[np.ptp(panel, axis=-1) == 0]))


def test_the_mission_panel_shows_the_mission(tmp_path, written):
    spec = {"policy": "random", "env": "MiniGrid-Empty-5x5-v0", "max_steps": 1}
    run(tmp_path, **spec, video={"overlays": ["mission"]})
    assert "get to the green goal square" in " ".join(written)


def test_policies_play_side_by_side_on_one_seed_under_their_names(tmp_path, written):
    files, spec = {"test": policies.CARTPOLE.read_bytes()}, {"seed": 1, "max_steps": 40}
    _, both = render(tmp_path, files, compare=["random"], **spec, video=LOSSLESS)
    assert written == ["test", "random"]
    _, left = render(tmp_path, files, **spec, video=LOSSLESS)
    _, right = render(tmp_path, **RANDOM_POLE, **spec, video=LOSSLESS)
    layout = choose_layout(VideoSpec(), POLE, [None] * 2, Limits())
    games = [[layout.game.crop(tile.crop(each)) for each in both.images] for tile in layout.tiles]
    assert right.frames < left.frames
    waiting = [right.images[-1]] * (left.frames - right.frames)
    np.testing.assert_array_equal(games, [left.images, right.images + waiting])


@pytest.mark.parametrize("policy_count", [1, 2, 3, 4])
@pytest.mark.parametrize("frame", [Size(1, 1), ATARI, POLE, Size(640, 641)])
def test_no_two_parts_of_a_layout_overlap(frame, policy_count):
    manifests = [policies.load(policies.atari()).manifest] * policy_count
    spec = VideoSpec(overlays=EVERY, title="A title")
    layout = choose_layout(spec, frame, manifests, Limits(max_video_side=9000))
    covered = np.zeros(layout.size[::-1], int)
    parts = [layout.game, layout.label, *layout.panels.values()]
    for tile in layout.tiles:
        for rect in parts:
            rect.crop(tile.crop(covered))[...] += 1
    assert covered.max() == 1
    assert not layout.title.crop(covered).any()
    assert covered.sum() == policy_count * sum(rect.width * rect.height for rect in parts)
