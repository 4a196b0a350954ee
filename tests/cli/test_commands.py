import json
import re
import sys

import pytest
from stable_baselines3 import PPO

from rollcast.cli.main import COMMANDS
from tests.support import policies
from tests.support.processes import rollcast
from tests.support.videos import decode

CARTPOLE = policies.CARTPOLE


@pytest.fixture(scope="module")
def checkpoint(tmp_path_factory):
    path = tmp_path_factory.mktemp("an agent, trained") / "ppo-LunarLander-v2.zip"
    PPO("MlpPolicy", "LunarLander-v3", seed=0).save(path)
    return path


def assert_fails_cleanly(done, complaint, folder):
    assert done.returncode != 0
    assert complaint in done.stderr
    assert (done.stdout, len(done.stderr.splitlines())) == ("", 1)
    assert not list(folder.iterdir())


def test_export_says_what_it_assumed_and_inspect_shows_the_manifest(cli, checkpoint, tmp_path):
    done = rollcast("export", checkpoint, "-o", tmp_path / "é.onnx")
    assert (done.returncode, done.stderr) == (0, "")
    assert "LunarLander-v2 is retired; LunarLander-v3" in done.stdout
    assert cli("inspect", tmp_path / "é.onnx").stdout == done.stdout
    manifest = cli.json("inspect", tmp_path / "é.onnx")
    assert (manifest["format_version"], manifest["checked"]["sequence"]) == (2, "played")


def test_render_needs_no_server_and_settings_are_variables_too(cli, tmp_path):
    variables = {"ROLLCAST_MAX_STEPS": "9", "ROLLCAST_SEED": "1"}
    result = cli.json("render", CARTPOLE, "-o", "a.MP4", "--seed", 4, **variables)
    assert [(episode["seed"], episode["steps"]) for episode in result["episodes"]] == [(4, 9)]
    assert decode(result["videos"][0]["url"]).frames == 10
    assert [file.name for file in tmp_path.iterdir()] == ["a.MP4"]


def test_a_search_leaves_a_trace_that_replays_without_the_policy(cli):
    search = ["random", "--env", "CartPole-v1", "--until-min-return", 40, "--trace", "t.json"]
    found = cli.json("render", *search, "-o", "a.mkv")
    again = cli.json("replay", "t.json", "-o", "b.gif", "--scale", 2)
    assert again["episodes"] == found["episodes"][-1:]
    refused = cli("replay", "t.json", "-o", "c.gif", "--overlays", "predicted_reward")
    assert (refused.returncode, refused.stderr.split()[1]) == (1, "--overlays:")
    assert decode("b.gif").images[0].shape == (800, 1200, 3)


def test_a_replay_that_diverges_says_where_and_fails(cli, tmp_path):
    (policy,) = policies.saved(tmp_path, unseeded=policies.flicker("unseeded"))
    own = ["--allow-module", "tests.support.own_environments"]
    cli.json("evaluate", policy, "--trace", "trace.json", *own)
    done = cli("replay", "trace.json", "-o", "a.mp4", *own)
    assert done.returncode == 1
    assert "diverged from the recording by step 4 of seed 0" in done.stderr
    assert decode("a.mp4").frames == 11


def test_evaluate_ranks_policies_and_writes_tables(cli, tmp_path):
    tables = ["--csv", "episodes.csv", "--summary-csv", "summary.csv"]
    done = cli("evaluate", "random", "--episodes=5", CARTPOLE, *tables)
    *table, verdict = done.stdout.splitlines()
    assert [line.split()[0] for line in table] == ["policy", "cartpole", "random"]
    assert verdict.startswith("cartpole is better than random: it leads by ")
    assert [len((tmp_path / name).read_text().splitlines()) for name in tables[1::2]] == [11, 3]


def test_one_policys_episodes_are_listed_up_to_a_limit(cli):
    done = cli("evaluate", CARTPOLE, "--episodes", 22, "--max-steps", 3, "--keep", "best")
    *episodes, more, heading, summary, kept = done.stdout.splitlines()
    assert (len(episodes), episodes[0].split(",")[0]) == (20, "seed 0: return 3 in 3 steps")
    assert more.startswith("... and 2 more")
    assert [heading.split()[0], summary.split()[:2]] == ["policy", ["cartpole", "3"]]
    assert kept == "Kept seed 0, with a return of 3"


@pytest.mark.parametrize("command", [*COMMANDS, "jobs submit"])
def test_help_has_an_example_and_imports_nothing_heavy(command):
    python = [sys.executable, "-X", "importtime", "-m", "rollcast"]
    done = rollcast(*command.split(), "--help", command=python)
    assert "Example: rollcast" in done.stdout
    assert not re.search(r"\| +(numpy|grpc|onnx|fastapi|torch)$", done.stderr, re.MULTILINE)


@pytest.mark.parametrize(
    ("damage", "complaint"),
    [
        (lambda data: data[: len(data) // 2], "truncated or damaged zip archive"),
        (lambda data: b"Dear diary,", "Supported: babyai, baselines, brax, cleanrl"),
        (lambda data: b"version https://git-lfs.github.com/spec/v1", "git lfs pull"),
    ],
)
def test_a_bad_checkpoint_gets_one_line_and_no_file(cli, checkpoint, tmp_path, damage, complaint):
    bad = checkpoint.with_name("bad.zip")
    bad.write_bytes(damage(checkpoint.read_bytes()))
    assert_fails_cleanly(cli("export", bad, "-o", "out.onnx"), complaint, tmp_path)


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        (["inspect", "missing.onnx"], "missing.onnx does not exist"),
        (["inspect", __file__], "not an ONNX file"),
        (["render", CARTPOLE, "-o", "v.mp4", "--env", "Nowhere-v0"], "no environment 'Nowhere-v0'"),
        (["render", CARTPOLE, "-o", "v.mp4", "--env", "Pendulum-v1"], "does not fit the policy"),
        (["render", CARTPOLE, "-o", "v.mp4", "--episodes", "0"], "--episodes: Input should be"),
        (["render", CARTPOLE, "-o", "v.avi"], "suffix"),
        (["render", CARTPOLE], "--output"),
        (["render", CARTPOLE, "-o", "v.mp4", "--overlays", "scor"], "Did you mean 'score'?"),
        (["render", CARTPOLE, "-o", "v.mp4", "--scale", "9"], "--max-video-side"),
        (["replay", __file__, "-o", "v.mp4"], "is not a trace"),
        (["rendr"], "Did you mean 'render'?"),
        (["render", CARTPOLE, "--sede", "1"], "--seed"),
        (["inspect", CARTPOLE.with_stem("cartpol")], "Did you mean 'cartpole.onnx'?"),
        (["render", CARTPOLE, "-o", "v.mp4", "--compare", CARTPOLE], "cartpole is given twice"),
        (["render", CARTPOLE, "-o", "v.mp4", "--overlays", "predicted_reward"], "--overlays: "),
        (["evaluate", CARTPOLE, "--set", "mode"], "--set takes KEY=VALUE"),
        (["jobs"], "Missing command"),
        (["worker"], "--redis-url"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_mistake_gets_one_line_and_no_file(cli, tmp_path, arguments, complaint):
    assert_fails_cleanly(cli(*arguments), complaint, tmp_path)


def test_serving_beyond_loopback_without_a_token_is_refused(tmp_path):
    assert_fails_cleanly(rollcast("serve", "--host", "0.0.0.0", cwd=tmp_path), "--token", tmp_path)


def test_without_torch_export_names_the_extra(checkpoint, tmp_path):
    code = "import sys; sys.modules['torch'] = None; from rollcast.cli.main import main; main()"
    done = rollcast(
        "export", checkpoint, "-o", tmp_path / "x", command=[sys.executable, "-c", code]
    )
    assert_fails_cleanly(done, 'pip install ".[export]"', tmp_path)


@pytest.mark.parametrize(("least", "status"), [(500, 0), (501, 3)])
def test_a_failed_gate_exits_with_3_after_the_result_and_its_files(cli, tmp_path, least, status):
    done = cli("evaluate", CARTPOLE, "--gate-min-mean", least, "--csv", "a.csv", "--json")
    assert (done.returncode, json.loads(done.stdout)["gate"]["passed"]) == (status, not status)
    assert (tmp_path / "a.csv").is_file()


@pytest.mark.parametrize("values", [["5,20"], ["5", "20"], ["[5, 20]"], ["5, 20,"]])
def test_a_sweep_and_arguments_are_typed_as_flags(cli, values):
    flags = [word for each in values for word in ("--sweep-values", each)]
    random = ["evaluate", "random", "--env", "Pendulum-v1", "--max-steps", 9]
    swept = cli.json(*random, "--sweep-field", "env_kwargs.g", *flags)["sweep"]
    assert [each["value"] for each in swept] == [5, 20]
    assert swept[1]["mean"] == cli.json(*random, "--env-kwargs", "g=20")["summary"]["mean"]
    assert swept[0]["mean"] != swept[1]["mean"]


def test_a_name_before_a_path_groups_runs_unless_it_is_part_of_the_path(cli, tmp_path):
    (tmp_path / "lr=1").mkdir()
    for name in ("a.onnx", "b.onnx", "lr=1/c.onnx"):
        (tmp_path / name).write_bytes(CARTPOLE.read_bytes())
    result = cli.json("evaluate", "ppo=a.onnx", "ppo=b.onnx", "lr=1/c.onnx", "--max-steps", 2)
    assert [(each["name"], each["runs"]) for each in result["groups"]] == [
        ("ppo", ["ppo/a", "ppo/b"])
    ]
    assert result["episodes"][-1]["policy"] == "c"


def test_evaluates_help_leads_with_episodes_and_ends_with_limits(cli):
    headings = re.findall(r"^(\w[\w ]*):$", cli("evaluate", "--help").stdout, re.MULTILINE)
    assert headings[-5:] == ["Episodes", "Data files", "Checkpoints", "Allow list", "Limits"]
