"""One scenario for all four clients, each in its real runtime, against a real server."""

import json
import signal
import threading
from contextlib import ExitStack, contextmanager
from importlib import import_module

import pytest

from rollcast import Policy
from tests.engines.scenario import TICKS, Scenario, guard, walker
from tests.support import policies
from tests.support.exporting import exported
from tests.support.processes import Server, free_port, wait_for
from tests.support.services import certificate

TOKEN = "a-token-for-the-game"
ENGINES = ["godot", "csharp", "js", "python"]
FILES = {
    "csharp": ["unity/3dball/3DBall", "unity/hallway/Hallway", "unity/walljump/SmallWallJump"],
    "godot": ["godot/ballchase/BallChase", "godot/crosstheroad/model"],
}


class Game:
    """The frames that a driver has printed so far."""

    def __init__(self, lines, scenario):
        self.frames, self._scenario = [], scenario
        threading.Thread(target=self._read, args=[lines], daemon=True).start()

    def _read(self, lines):
        for line in lines:
            if line.startswith("{") and line.rstrip().endswith("}"):  # A kill may cut the last.
                self.frames.append(json.loads(line))

    def all(self, key):
        return [each for frame in self.frames[:] for each in frame[key]]

    def run_for(self, ticks):
        end = len(self.frames) + ticks
        wait_for(lambda: len(self.frames) >= end, 60)

    def serve_everyone(self):
        """Wait until every agent has an answer to a decision from now on."""
        now, waiting = len(self.frames), {(op["policy"], op["id"]) for op in self._scenario.start}

        def is_done():
            assert self.all("errors") == []
            answers = (each for frame in self.frames[now:] for each in frame["answers"])
            return not waiting - {(name, agent) for name, agent, tick, _ in answers if tick >= now}

        wait_for(is_done, 60)


@contextmanager
def playing(engine, address, scenario, folder, token=TOKEN, **options):
    file = scenario.save(folder / "scenario.json")
    driver = import_module(f"tests.engines.{engine}.driver")
    with driver.run(address, token, file, folder, **options) as lines:
        yield Game(lines, scenario)


def start_server(folder, *flags):
    return Server.acting(folder / "data", *flags, "--token", TOKEN, "--allow-origin", "*")


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("policies")
    return policies.saved(folder, walker=walker(), guard=guard(), echo=policies.echo())


def loaded(files):
    return {file.stem: Policy.load(file) for file in files}


@pytest.fixture(scope="module")
def secure(files, tmp_path_factory):
    """A server with TLS, which hands each stream over within half a second."""
    cert, key = certificate(folder := tmp_path_factory.mktemp("secure"))
    flags = ["--tls-cert", cert, "--tls-key", key, "--max-connection-seconds", 0.5]
    with start_server(folder, *files, *flags) as server:
        yield server.ws, cert


@pytest.mark.parametrize("engine", ENGINES)
def test_agents_act_as_in_process_through_every_fault(engine, files, tmp_path):
    scenario = Scenario(loaded(files[:2]), 100, nans=True)
    flags = [*files[:2], "--http-port", free_port(), "--max-connection-seconds", 1]
    with ExitStack() as stack:
        server = stack.enter_context(start_server(tmp_path, *flags))
        game = stack.enter_context(playing(engine, server.ws, scenario, tmp_path))
        game.serve_everyone()
        game.run_for(2 * TICKS)  # At 60 Hz, longer than a stream may last.

        late = game.frames[-1]["late"]
        server.process.send_signal(signal.SIGSTOP)
        try:
            game.run_for(TICKS)  # So no call waits for the server.
        finally:
            server.process.send_signal(signal.SIGCONT)
        game.serve_everyone()
        assert game.frames[-1]["late"] > late

        for how in (signal.SIGTERM, signal.SIGKILL):
            server.stop(how)
            game.run_for(10)
            server = stack.enter_context(start_server(tmp_path, *flags))
            game.serve_everyone()
        wait_for(lambda: game.all("invalid"), 60)
        frames = game.frames[:]
    assert [agent for frame in frames for agent in frame["lost"]] == []
    scenario.check(frames)


@pytest.mark.parametrize("engine", ENGINES)
def test_over_tls_a_hand_over_alone_keeps_the_memory(engine, files, secure, tmp_path):
    (address, cert), scenario = secure, Scenario(loaded(files[1:]), 12, keep_state=False)
    with playing(engine, address, scenario, tmp_path, ca=cert) as game:
        game.serve_everyone()
        game.run_for(2 * TICKS)
        game.serve_everyone()
        frames = game.frames[:]
    assert [agent for frame in frames for agent in frame["lost"]] == []
    scenario.check(frames)


@pytest.mark.parametrize("engine", ENGINES)
def test_memory_that_a_killed_server_took_is_reported_and_the_game_goes_on(engine, files, tmp_path):
    scenario = Scenario(loaded(files[1:2]), 2, keep_state=False)
    flags = [files[1], "--http-port", free_port()]
    with (
        start_server(tmp_path, *flags) as server,
        playing(engine, server.ws, scenario, tmp_path) as game,
    ):
        game.serve_everyone()
        server.stop(signal.SIGKILL)
        with start_server(tmp_path, *flags):
            game.serve_everyone()
            assert sorted(game.all("lost")) == [["guard", op["id"]] for op in scenario.start]


@pytest.mark.parametrize("engine", ENGINES)
def test_a_wrong_token_is_named(engine, files, secure, tmp_path):
    (address, cert), scenario = secure, Scenario(loaded(files[2:]), 1)
    with playing(engine, address, scenario, tmp_path, "another-token", ca=cert) as game:
        assert "token" in wait_for(lambda: game.all("errors"), 60)[0]
        assert game.all("answers") == []


@pytest.mark.parametrize("engine", FILES)
def test_an_engines_published_files_act_rightly_through_its_client(engine, checkpoints, tmp_path):
    """tests/exporters compares these exports with the original files."""
    by_name = {}
    for path in FILES[engine]:
        (folder := tmp_path / path).mkdir(parents=True)
        by_name[folder.parent.name] = exported(checkpoints / f"published/{path}.onnx", folder)
    named = policies.saved(tmp_path, **{name: p.path.read_bytes() for name, p in by_name.items()})
    scenario = Scenario(by_name, 6, mode="greedy")
    with (
        start_server(tmp_path, *named) as server,
        playing(engine, server.ws, scenario, tmp_path) as game,
    ):
        game.serve_everyone()
        game.run_for(TICKS)
        frames = game.frames[:]
    scenario.check(frames)
