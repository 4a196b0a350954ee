"""What a researcher asks of `rollcast.evaluate`: info, sweeps, groups, curves and notebooks."""

import csv
import json
import re
import zipfile
from base64 import b64decode
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest

import rollcast
from rollcast.local.inputs import Inputs
from rollcast.local.run import replay
from tests.support import goal, policies
from tests.support.policies import CARTPOLE
from tests.support.videos import decode

GOAL = {"env": "Goal-v0", "episodes": 30}
DELAYS = {"field": "action_delay", "values": [0, 8]}


@pytest.fixture(autouse=True)
def _in_tmp_path(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)


def rows_of(file):
    return list(csv.DictReader(Path(file).read_text().splitlines()))


def saved_run(folder, **periods):
    """Checkpoints whose return on each seed is the seed modulo their period."""
    Path(folder).mkdir(parents=True)
    policies.saved(
        Path(folder), **{name: policies.lottery(period=n) for name, n in periods.items()}
    )


def evaluate_runs(*given, **options):
    with pytest.warns(UserWarning, match="the argument period"):
        return rollcast.evaluate(*given, allow_modules="tests.support.own_environments", **options)


def test_success_and_info_reach_the_table_the_csv_and_the_trace():
    files = {"csv": "e.csv", "summary_csv": "s.csv", "trace": "t.json"}
    result = rollcast.evaluate("random", info_keys=["distance", "at.x", "steps"], **GOAL, **files)
    traced = json.loads(Path("t.json").read_text())["episodes"]
    distances = [-each["rewards"][-1] for each in traced]
    rate = np.mean([each.ended_by == "terminated" for each in result.episodes])
    assert 0 < rate == result.summary.success_rate < 1
    assert f"{rate:.1%}" in str(result)
    assert result.summary.info["distance"] == pytest.approx(np.mean(distances))
    assert [abs(each["info"]["at.x"]) for each in traced] == distances
    assert [float(row["distance"]) for row in rows_of("e.csv")] == pytest.approx(distances)
    assert (rows_of("e.csv")[0]["info.steps"], float(rows_of("s.csv")[0]["success_rate"])) == (
        "7.0",
        rate,
    )
    assert replay("t.json", "a.mkv").summary == result.summary


def test_an_episode_without_is_success_counts_as_a_failure_with_a_warning():
    with pytest.warns(UserWarning, match="count as failures"):
        result = rollcast.evaluate("random", env_kwargs={"tells_failure": False}, **GOAL)
    assert result.summary == rollcast.evaluate("random", **GOAL).summary


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"info_keys": ["distanse"]}, "no 'distanse'. Did you mean 'distance'"),
        ({"info_keys": ["mood"]}, "'mood' in the last info of seed .* is not a number"),
        ({"env_kwargs": {"wnid": 1}}, "wnid"),
        ({"env_kwargs": "wind=0.1,goal=1"}, "has several arguments"),
        ({"overlays": ["score"]}, "no such field. Did you mean 'video.overlays'"),
        ({"gate": {"min_maen": 1}}, "no such field. Did you mean 'gate.min_mean'"),
        ({"sweep": {"field": "env_kwargs.wnid", "values": [1]}}, "wnid"),
        ({"env_wrappers": ["tests.support.goal:WithCube"]}, "WithCube"),
    ],
)
def test_an_unknown_key_argument_or_wrapper_is_named(options, message):
    with pytest.raises(rollcast.RollcastError, match=message):
        rollcast.evaluate("random", **GOAL, **options)


@pytest.mark.parametrize(
    ("field", "values", "alone"),
    [
        ("action_delay", [0, 8], {"action_delay": 8}),
        ("observation_noise", [0, 1.5], {"observation_noise": 1.5}),
        ("env_kwargs.max_episode_steps", [500, 9], {"env_kwargs": {"max_episode_steps": 9}}),
    ],
)
def test_each_value_of_a_sweep_is_the_evaluation_with_that_value(field, values, alone):
    sweep = {"field": field, "values": values}
    result = rollcast.evaluate([CARTPOLE, "random"], episodes=4, sweep=sweep, summary_csv="s.csv")
    expected = rollcast.evaluate([CARTPOLE, "random"], episodes=4, **alone)
    base, changed, *_ = result.sweep
    assert (base.mean, changed.value, changed.mean) == (500, values[1], expected.summary.mean)
    assert changed.change == changed.mean - 500 < 0
    assert result.comparisons[1].mean_difference == expected.comparisons[0].mean_difference
    assert [(row["policy"], float(row["value"])) for row in rows_of("s.csv")] == [
        (name, value) for name in ("cartpole", "random") for value in values
    ]
    axes = result.plot().axes[0]
    assert (axes.get_xlabel(), sorted(axes.lines[0].get_ydata())) == (field, [changed.mean, 500])


def test_a_gate_holds_at_every_value_of_a_sweep():
    with pytest.warns(UserWarning, match="^The gate rests on one episode"):
        (reason,) = rollcast.evaluate(CARTPOLE, sweep=DELAYS, gate={"min_mean": 499}).gate.reasons
    assert "cartpole (action_delay=8)" in reason


@pytest.mark.parametrize(
    "options", [{"action_delay": 3}, {"observation_noise": 0.5}, {"sweep": DELAYS}]
)
def test_a_trace_with_delay_or_noise_replays_exactly(options):
    shared = {"episodes": 2, "max_steps": 40, "video": {"width": 60, "overlays": ["observation"]}}
    played = rollcast.render(CARTPOLE, "played.mkv", trace="t.json", **shared, **options)
    again = replay("t.json", "again.mkv", video=shared["video"])
    assert (again.episodes, again.diverged) == (played.episodes, [])
    np.testing.assert_array_equal(decode("again.mkv").images, decode("played.mkv").images)
    plain = rollcast.evaluate(CARTPOLE, episodes=2, max_steps=40)
    assert played.episodes[-1].trajectory_sha256 != plain.episodes[-1].trajectory_sha256


def test_a_function_makes_the_environment_and_takes_the_arguments():
    def make(wind):
        return goal.WithSquare(gym.make("Goal-v0", wind=wind))

    options = {"episodes": 3, "env_kwargs": {"wind": 0.3}}
    by_name = rollcast.evaluate("random", env="Goal-v0", env_wrappers=[goal.WithSquare], **options)
    filmed = rollcast.render("random", "a.mkv", env=make, **options)
    assert filmed.episodes == by_name.episodes
    assert decode("a.mkv").frames == sum(each.steps + 1 for each in by_name.episodes)


def test_a_trace_of_a_functions_environment_says_that_it_cannot_be_replayed():
    with pytest.warns(UserWarning, match="t.json cannot be replayed"):
        rollcast.evaluate("random", env=lambda: gym.make("Goal-v0"), trace="t.json")
    with pytest.raises(rollcast.RollcastError, match="a function made its environment"):
        replay("t.json", "a.mp4")


def test_policies_may_be_objects_and_may_be_named():
    policy = rollcast.Policy.load(CARTPOLE)
    result = rollcast.evaluate([policy, policy, {"chance": "random"}], max_steps=3)
    assert [each.policy for each in result.episodes] == ["cartpole", "cartpole-2", "chance"]


@pytest.mark.parametrize("given", [["a", "b"], ["a/*", "b/*"]], ids=["folders", "their files"])
def test_two_runs_have_a_labelled_line_and_an_interval_each(given):
    saved_run("a", step_10=2, step_200=9)
    saved_run("b", step_10=3, step_200=2)
    result = evaluate_runs(given, episodes=18)
    axes = result.plot().axes[0]
    assert [text.get_text() for text in axes.get_legend().get_texts()] == ["a", "b"]
    assert [line.get_xydata().tolist() for line in axes.lines] == [
        [[10, 0.5], [200, 4]],
        [[10, 1], [200, 0.5]],
    ]
    assert len(axes.collections) == 2
    assert "a/step_200 is better than b/step_200" in str(result)


def test_groups_of_runs_are_judged_by_their_last_checkpoints_and_have_a_curve_each():
    for seed, period in enumerate([11, 12, 15]):
        saved_run(f"good_{seed}", **{"step_10": 2, f"step_{20 + seed}": period})
        saved_run(f"poor_{seed}", step_10=1, step_20=2)
    result = evaluate_runs({"good": "good_*", "poor": "poor_*"}, episodes=60)
    good = result.groups[0]
    assert good.runs == [f"good/good_{seed}/step_{20 + seed}" for seed in range(3)]
    assert good.iqm == pytest.approx(np.mean([np.arange(60) % n for n in (11, 12, 15)]))
    assert result.group_comparisons[0].verdict.startswith("good is better than poor")
    at_20 = np.mean([np.arange(60) % n for n in (11, 2, 2)])
    assert [point[:2] for point in result.curves["good"]] == [(10, 0.5), (20, pytest.approx(at_20))]
    legend = result.plot().axes[0].get_legend()
    assert [text.get_text() for text in legend.get_texts()] == [
        "good (IQM of 3 runs)",
        "poor (IQM of 3 runs)",
    ]


@pytest.mark.parametrize(
    ("files", "runs"),
    [
        ("x/best x/model_1 x/model_2", [3]),
        ("x/ppo_1 x/ppo_2 x/sac_1 x/sac_2", [2, 2]),
    ],
)
def test_a_folder_is_one_run_unless_it_holds_several_series(files, runs):
    Path("x").mkdir()
    for name in files.split():
        Path(f"{name}.onnx").touch()
    assert [len(run) for (run,) in Inputs.of("x").runs.values()] == runs


@pytest.mark.parametrize(
    ("files", "runs"),
    [
        ("a/model_100 a/model_200 b/model_100 b/model_200", [2, 2]),
        ("a/epoch_1 a/epoch_2 a/epoch_3", [3]),
        ("a/ppo_1 a/ppo_2 a/ppo_42", [1, 1, 1]),
        ("a/seed_123 a/seed_456", [1, 1]),
    ],
)
def test_in_a_group_checkpoints_are_one_run_and_seeds_are_several(files, runs):
    inputs = Inputs.of({"ppo": [f"{name}.onnx" for name in files.split()]})
    assert [len(run) for run in inputs.runs["ppo"]] == runs


def test_files_whose_steps_do_not_follow_their_numbers_are_not_one_run():
    for number, steps in enumerate([512, 256, 768]):
        with zipfile.ZipFile(f"ppo_{number}.zip", "w") as archive:
            archive.writestr("data", json.dumps({"num_timesteps": steps}))
    assert Inputs.of("ppo_*.zip").judged == ["ppo_0", "ppo_1", "ppo_2"]


def test_a_gate_judges_the_last_checkpoint_of_a_run():
    saved_run("collapsed", step_1=9, step_2=9, step_3=1)
    saved_run("learned", step_1=1, step_2=1, step_3=9)
    gate = {"min_mean": 3, "max_regression": 0}
    assert evaluate_runs(["learned", "collapsed"], episodes=18, gate=gate).gate.passed
    for given in ("collapsed", "collapsed/*"):
        (reason,) = evaluate_runs(given, episodes=18, gate={"min_mean": 3}).gate.reasons
        assert "step_3 is 0," in reason
    with pytest.raises(rollcast.RollcastError, match="checkpoints of one run"):
        rollcast.evaluate("learned", gate=gate)


def test_two_checkpoints_of_one_run_are_compared_as_given():
    saved_run("a", step_1=1, step_2=9)
    given, gate = ["a/step_1.onnx", "a/step_2.onnx"], {"max_regression": 0}
    result = evaluate_runs(given, episodes=18, gate=gate)
    assert ("step_2 is better than step_1" in str(result), result.gate.passed) == (True, False)


def test_300_files_name_the_limit_and_work_once_it_is_raised():
    files = policies.saved(Path(), **{f"p{n}": policies.echo() for n in range(300)})
    options = {"env": "Flicker-v0", "allow_modules": ["tests.support.own_environments"]}
    with pytest.raises(rollcast.RollcastError, match=r"Policies: 300 .*--max-policies"):
        rollcast.evaluate(files, **options)
    assert len(rollcast.evaluate(files, limits={"max_policies": 300}, **options).ranking) == 300


def test_a_notebook_gets_the_table_the_plot_and_the_video_and_names_stay_text():
    result = rollcast.render({"<b>$x^$": CARTPOLE, "_r": "random"}, episodes=2, max_steps=5)
    page = result._repr_html_()
    assert "<td>&lt;b&gt;$x^$</td>" in page
    assert "<b>" not in page
    assert 'src="data:image/png;base64,' in page
    Path("shown.mp4").write_bytes(b64decode(re.search(r'video/mp4;base64,([^"]+)', page)[1]))
    assert decode("shown.mp4").frames == 12
    temporary = Path(result.videos[0].url)
    del result
    assert not temporary.exists()
