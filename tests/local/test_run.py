"""Evaluating, rendering and replaying in this process."""

import shutil
from pathlib import Path

import pytest
from PIL import Image

from rollcast import RollcastError
from rollcast.local.options import Callbacks
from rollcast.local.run import evaluate, render, replay
from tests.support import policies
from tests.support.policies import CARTPOLE, PONG
from tests.support.videos import decode


@pytest.fixture(autouse=True)
def _in_tmp_path(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)


def files_here():
    return sorted(file.name for file in Path().iterdir())


def test_the_bundled_cartpole_policy_balances_the_pole():
    assert evaluate([CARTPOLE], episodes=20).summary.min == 500


def test_the_bundled_pong_policy_is_small_and_wins():
    assert PONG.stat().st_size < 1_000_000
    assert evaluate([PONG], episodes=2).summary.min >= 10


def test_evaluate_ranks_writes_its_tables_and_reports_progress_without_printing(capsys):
    progress = []
    callbacks = Callbacks(on_progress=progress.append)
    tables = {"csv": "episodes.csv", "summary_csv": "summary.csv", "trace": "trace.json"}
    result = evaluate(["random", CARTPOLE], episodes=3, callbacks=callbacks, **tables)
    assert [each.policy for each in result.ranking] == ["cartpole", "random"]
    assert files_here() == sorted(tables.values())
    assert progress[-1].of_episodes == 6
    assert capsys.readouterr() == ("", "")


def test_a_file_named_random_replaces_the_built_in_policy():
    shutil.copy(CARTPOLE, "random")
    assert evaluate(["random"]).summary.mean == 500


def test_the_learning_curve_is_in_the_order_of_training_and_stays_out_of_the_json(tmp_path):
    (run := tmp_path / "run").mkdir()
    policies.saved(run, step_90=CARTPOLE.read_bytes(), step_100=CARTPOLE.read_bytes())
    # Its stem is also a policy's, so that every name grows by its folder.
    (reward_model,) = policies.saved(tmp_path, step_90=policies.reward_model())
    result = evaluate([run], reward_model=reward_model, plot="curve.png")
    assert [(point.step, point.score) for point in result.curves["run"]] == [(90, 500), (100, 500)]
    assert [each.policy for each in result.episodes] == ["run/step_90", "run/step_100"]
    assert Image.open("curve.png").format == "PNG"
    assert "curves" not in result.to_dict()


def test_several_videos_and_their_posters_are_named_by_seed():
    options = {"seed": 4, "episodes": 2, "max_steps": 3, "video": {"per_episode": True}}
    result = render(CARTPOLE, "a.gif", poster="a.png", **options)
    written = [(video.url, video.poster) for video in result.videos]
    assert written == [("a-4.gif", "a-4.png"), ("a-5.gif", "a-5.png")]
    assert files_here() == ["a-4.gif", "a-4.png", "a-5.gif", "a-5.png"]
    assert decode("a-4.gif").codec == "gif"


def test_without_an_output_the_frames_only_go_to_the_callback():
    shapes = []
    callbacks = Callbacks(on_frame=lambda frame, seconds: shapes.append(frame.shape))
    assert render(CARTPOLE, max_steps=3, callbacks=callbacks).videos == []
    assert shapes == [(400, 600, 3)] * 4
    assert files_here() == []


def test_replay_shows_the_chosen_seeds_and_policies():
    result = evaluate([CARTPOLE, "random"], episodes=3, max_steps=4, trace="trace.json")
    again = replay("trace.json", "a.mkv", seeds=[2], policies=["random"])
    assert again.episodes == result.episodes[-1:]
    assert decode("a.mkv").frames == 5
    with pytest.raises(RollcastError, match=r"no episode of cartpole on seed 3\. .* 0 to 2"):
        replay("trace.json", "b.mkv", seeds=[3])


def test_replay_asks_for_a_choice_among_too_many_policies(tmp_path):
    copies = policies.saved(tmp_path, **dict.fromkeys("abcde", CARTPOLE.read_bytes()))
    evaluate(copies, max_steps=1, trace="trace.json")
    with pytest.raises(RollcastError, match="at most 4 policies"):
        replay("trace.json", "a.mp4")


@pytest.mark.parametrize(
    ("function", "options", "message"),
    [
        (render, {"output": "a.avi"}, r"Use \.mp4, \.webm"),
        (render, {"output": "a.mp4", "video": {"format": "gif"}}, r"Use \.gif\."),
        (render, {"output": "a.mp4", "poster": "a.jpg"}, "writes a PNG"),
        (render, {"output": "a.mp4", "csv": "."}, "it is a folder"),
        (render, {"output": "a.mp4", "video": {"scale": 0}}, "^scale: Input should be"),
        (evaluate, {"episods": 2}, "^episods: there is no such field"),
        (evaluate, {"plot": "a.jpg"}, r"writes \.png, \.svg or \.pdf"),
        (evaluate, {"settings": {"env.g": 20}}, "--set env.g .* use --env-kwargs"),
        (evaluate, {"video": {}}, "makes no video"),
        (evaluate, {"env": lambda: None, "workers": 2}, "only in this process"),
        (evaluate, {"compare": CARTPOLE}, "cartpole is given twice"),
        (evaluate, {"compare": "random", "limits": {"max_policies": 1}}, "--max-policies"),
    ],
)
def test_a_mistake_is_refused_before_any_episode(function, options, message):
    progress = []
    policy = [CARTPOLE] if function is evaluate else CARTPOLE
    with pytest.raises(RollcastError, match=message):
        function(policy, callbacks=Callbacks(on_progress=progress.append), **options)
    assert (progress, files_here()) == ([], [])


@pytest.mark.parametrize(
    "run",
    [
        lambda: evaluate(["pole.onnx"], csv="./pole.onnx"),
        lambda: evaluate(["pole.onnx"], csv="a.csv", summary_csv="a.csv"),
        lambda: render("pole.onnx", "a.mp4", trace="a.mp4"),
    ],
    ids=["an input", "two tables", "a video and a trace"],
)
def test_an_output_never_replaces_an_input_or_another_output(run):
    shutil.copy(CARTPOLE, "pole.onnx")
    with pytest.raises(RollcastError, match="already an input or another output"):
        run()
    assert (files_here(), Path("pole.onnx").read_bytes()) == (["pole.onnx"], CARTPOLE.read_bytes())
