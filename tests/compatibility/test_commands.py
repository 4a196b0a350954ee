"""The arguments, flags and variables of every command."""

import json
import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import httpx
import onnx
import pytest

from tests.compatibility.released import FORMAT_1, lost, sections
from tests.support import policies
from tests.support.processes import ROLLCAST, free_port, rollcast
from tests.support.videos import decode

COMMANDS, VARIABLES = sections("commands.txt"), sections("variables.txt")
OWN = "tests.support.own_environments"

# Arguments with which a command reads its settings and then fails, before it listens or connects.
# A variable whose flag is given need not be read, so some commands have two ways to fail.
NO_STORE, NO_CERTIFICATE = "--data absent://store", "--tls-cert absent.pem --tls-key absent.pem"
NO_SERVER = ["--url ftp://127.0.0.1", "--tls-ca absent.pem"]
NO_URL = {"ROLLCAST_URL": "ftp://127.0.0.1"}
DOOMED = {
    "export": ["absent.zip -o out.onnx", "absent.zip"],
    "inspect": ["absent.onnx"],
    "render": ["absent.onnx"],
    "evaluate": ["absent.onnx"],
    "replay": ["absent.json"],
    "serve": [NO_STORE, NO_CERTIFICATE],
    "demo": [NO_STORE, NO_CERTIFICATE],
    "worker": [""],
    "push": [f"absent.onnx {each}" for each in NO_SERVER],
    "jobs submit": [f"pole {each}" for each in NO_SERVER],
    "jobs follow": [f"0 {each}" for each in NO_SERVER],
    "jobs list": NO_SERVER,
    "jobs download": [f"0 -o out.mp4 {each}" for each in NO_SERVER],
    "jobs cancel": [f"0 {each}" for each in NO_SERVER],
}


def environment(**settings):
    """This process's, with these as its only ROLLCAST_ variables."""
    others = {name: value for name, value in os.environ.items() if not name.startswith("ROLLCAST_")}
    return others | {f"ROLLCAST_{name.upper()}": str(value) for name, value in settings.items()}


def run_all(runs, folder):
    """`runs` holds command lines with their variables, by any key."""
    done = subprocess.run(
        [sys.executable, "-P", Path(__file__).with_name("many_runs.py")],
        input=json.dumps([(line.split(), variables) for line, variables in runs.values()]),
        capture_output=True,
        text=True,
        cwd=folder,
        env=environment(),
        timeout=300,
    )
    assert done.returncode == 0, done.stderr
    return dict(zip(runs, json.loads(done.stdout), strict=True))


def read_help(text):
    """What it says of each flag, argument and subcommand, as words."""
    usage = text.partition("\n\n")[0].partition("[OPTIONS]")[2].split()
    found = {}
    if "COMMAND" in usage:
        listed = re.findall(r"^  ([a-z][\w-]*)  ", text.partition("\nCommands:")[2], re.M)
        found["commands"], usage = listed, []
    for place, word in enumerate(usage, 1):
        need = "optional" if word.startswith("[") else "required"
        found[f"argument-{place}"] = [need, "many" if "..." in word else "one"]
    found["needs"] = [f"{sum(not word.startswith('[') for word in usage)}-arguments"]
    tables = re.split(r"\n\n\w.*:\n", text, maxsplit=1)[1]
    for term, rest in re.findall(r"^  (-\S+(?: \S+)*)(.*(?:\n {3,}.*)*)", tables, re.M):
        words = term.replace(",", " ").replace(" / ", " ").split()
        flags = [word for word in words if word.startswith("-")]
        facts = ["value" if words != flags else "switch"]
        facts += [flag for flag in flags if not flag.startswith("--")]
        if "|" in words[-1]:
            facts += [f"choice={each}" for each in words[-1].strip("[]{}<>").split("|")]
        if shown := re.search(r"\[(?:[^\[\]]*default: )?\(?([^\[\]();]+)[^\[\]]*\]$", rest):
            facts.append("default=" + re.sub(r"\s|(?<=\d)\.0$", "", shown[1]))
        found |= {flag: facts for flag in flags if flag.startswith("--")}
    return found


@pytest.fixture(scope="module")
def helps(tmp_path_factory):
    runs = {name: (f"{name.removeprefix('rollcast')} --help", {}) for name in COMMANDS}
    return run_all(runs, tmp_path_factory.mktemp("help"))


@pytest.mark.parametrize("command", COMMANDS)
def test_help_has_the_arguments_and_flags(helps, command):
    assert helps[command]["status"] == 0
    now = read_help(helps[command]["printed"])
    for name, *facts in map(str.split, COMMANDS[command]):
        assert name in now
        assert lost(facts, now[name]) == [], name


def refusable(command):
    return [line.split()[0] for line in VARIABLES[command] if line.endswith(" checked")]


@pytest.fixture(scope="module")
def failures(tmp_path_factory):
    runs = {}
    for command, lines in DOOMED.items():
        runs |= {(command, n): (f"{command} {line}", NO_URL) for n, line in enumerate(lines)}
        for name in refusable(command):
            runs[command, name] = (f"{command} {lines[0]}", {name: "nonsense"})
    return run_all(runs, tmp_path_factory.mktemp("doomed"))


@pytest.mark.parametrize("command", VARIABLES)
def test_every_variable_is_looked_up_and_bad_values_are_refused(failures, command):
    plain = [failures[command, n] for n in range(len(DOOMED[command]))]
    assert all(run["status"] for run in plain)
    looked_up = {name for run in plain for name in run["looked_up"]}
    assert lost([line.split()[0] for line in VARIABLES[command]], looked_up) == []
    for name in refusable(command):
        refusal = failures[command, name]["printed"]
        flag = "--" + name.removeprefix("ROLLCAST_").lower().replace("_", "-")
        # Without --until-min-return, its absence is the first complaint about any --until-… flag.
        blamed = "--until-" if flag.startswith("--until-") else flag
        assert refusal != plain[0]["printed"], name
        assert blamed in refusal or name in refusal, refusal


def test_a_server_and_its_clients_take_text_and_lists_from_variables(tmp_path):
    http_port, grpc_port = free_port(), free_port()
    settings = environment(
        data=tmp_path / "the store",
        host="127.0.0.2",
        http_port=http_port,
        grpc_port=grpc_port,
        json=1,
        token="all",
        act_token="act-1 'act 2',act-3",
        render_token="render-1 render-2",
        manage_token="manage-1,manage-2",
        allow_origin="https://one.example https://two.example",
        allow_module=f"json {OWN}",
    )
    (file,) = policies.saved(tmp_path, flicker=policies.flicker())
    url = f"http://127.0.0.2:{http_port}"

    def call(token, *arguments, **more):
        done = rollcast(*arguments, env=environment(url=url, token=token, json=1, **more))
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)

    with subprocess.Popen([*ROLLCAST, "serve"], env=settings, stdout=subprocess.PIPE) as server:
        try:
            addresses = json.loads(server.stdout.readline())
            assert (addresses["http"], addresses["grpc"]) == (url, f"127.0.0.2:{grpc_port}")
            assert call("manage-2", "push", file, name="own")["name"] == "own"
            result = call("render-2", "jobs", "submit", "own", "--no-video", "--follow", seed=4)
            assert [each["seed"] for each in result["episodes"]] == [4]
            assert len(call("all", "jobs", "list")) == 1
            with httpx.Client(base_url=url, trust_env=False) as http:
                for token, status in {"act 2": 200, "act-3": 200, "render-1": 403}.items():
                    headers = {"Authorization": f"Bearer {token}", "Origin": "https://two.example"}
                    body = {"policy": "own", "observation": [0, 0, 0, 0]}
                    response = http.post("/act", json=body, headers=headers)
                    assert response.status_code == status
                    assert response.headers["access-control-allow-origin"] == headers["Origin"]
            assert (tmp_path / "the store/policies/own").is_dir()
        finally:
            server.send_signal(signal.SIGINT)


def test_a_local_job_takes_files_and_lists_from_variables(tmp_path):
    policies.saved(tmp_path, first=policies.echo(), judge=policies.reward_model())
    shutil.copy(tmp_path / "first.onnx", tmp_path / "second.onnx")
    files = {"output": "out.mkv", "poster": "out.png", "trace": "out.json", "csv": "episodes.csv"}
    files |= {"summary_csv": "summary.csv", "reward_model": "judge.onnx"}
    settings = environment(
        **{name: tmp_path / file for name, file in files.items()},
        compare=tmp_path / "second.onnx",
        env="Flicker-v0",
        allow_module=OWN,
        allow_folder=shlex.join([str(tmp_path / "one folder"), str(tmp_path)]),
        overlays="score 'value',reward",
        seed=3,
        max_steps=9,
        json=1,
    )
    done = rollcast("render", tmp_path / "first.onnx", "--max-steps", 2, env=settings)
    assert done.returncode == 0, done.stderr
    played = [
        (each["policy"], each["seed"], each["steps"], each["predicted_return"])
        for each in json.loads(done.stdout)["episodes"]
    ]
    assert played == [("first", 3, 2, 3), ("second", 3, 2, 3)]  # The flag beats its variable.
    assert lost(list(files.values()), [file.name for file in tmp_path.iterdir()]) == []

    flags = ["--allow-module", "json", "--allow-module", OWN, "-o", tmp_path / "again.mkv"]
    flags += ["--overlays", "score", "--overlays", "value,reward"]
    assert rollcast("replay", tmp_path / "out.json", *flags).returncode == 0
    first, again = (decode(tmp_path / name).images[-1] for name in ("out.mkv", "again.mkv"))
    assert first.shape == again.shape


def test_an_export_takes_its_output_environment_and_settings_from_variables(tmp_path):
    model = onnx.load(FORMAT_1 / "sampled.onnx")
    model.ClearField("metadata_props")
    onnx.save(model, tmp_path / "plain.onnx")
    settings = environment(
        output=tmp_path / "out.onnx", env=f"{OWN}:Flicker-v0", set="max_steps=3 value=value", json=1
    )
    done = rollcast("export", tmp_path / "plain.onnx", env=settings)
    assert done.returncode == 0, done.stderr
    manifest = json.loads(done.stdout)
    assert manifest["environment"]["id"].endswith("Flicker-v0")
    assert manifest["provenance"]["overridden"] == {"max_steps": "3", "value": "value"}
    assert (tmp_path / "out.onnx").is_file()


def test_exit_statuses_and_the_debug_variable(tmp_path):
    assert rollcast("inspect", "--no-such-flag").returncode == 2
    for settings, shows_where in (({}, False), ({"debug": 1}, True)):
        done = rollcast("inspect", tmp_path / "absent.onnx", env=environment(**settings))
        assert (done.returncode, "Traceback" in done.stderr) == (1, shows_where)
