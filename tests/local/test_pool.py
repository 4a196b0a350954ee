"""Evaluations that other processes on this machine share."""

import multiprocessing
import os
import signal
from pathlib import Path

import pytest

from rollcast import RollcastError
from rollcast.local.options import Callbacks
from rollcast.local.run import evaluate, render
from tests.support import policies
from tests.support.jobs import OWN

pytestmark = pytest.mark.usefixtures("always_split")


@pytest.fixture(autouse=True)
def _in_tmp_path(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)


def test_several_processes_give_the_result_the_trace_and_the_video_of_one():
    children, runs = set(), []
    callbacks = Callbacks(on_progress=lambda _: children.update(multiprocessing.active_children()))
    for workers in (1, 2):
        result = render(
            policies.CARTPOLE,
            "best.mp4",
            compare=["random"],
            episodes=150,
            keep="best",
            max_steps=20,
            mode="sample",
            trace="trace.json",
            workers=workers,
            callbacks=callbacks,
        )
        runs.append((result, Path("trace.json").read_bytes(), Path("best.mp4").read_bytes()))
    assert runs[0] == runs[1]
    assert (len(children), multiprocessing.active_children()) == (2, [])


def test_a_search_keeps_the_lowest_seed_and_ignores_an_error_past_it(tmp_path):
    files = policies.saved(tmp_path, lottery=policies.lottery(breaks_on=200))
    result = evaluate(files, until={"min_return": 140}, workers=3, allow_modules=OWN.allow_module)
    assert (result.kept, result.summary.episodes) == (140, 141)


def test_an_error_in_another_process_is_raised_here(tmp_path):
    files = policies.saved(tmp_path, lottery=policies.lottery(breaks_on=200))
    with pytest.raises(RollcastError, match="seed 200 is unlucky"):
        evaluate(files, episodes=300, workers=2, allow_modules=OWN.allow_module)
    assert multiprocessing.active_children() == []


def test_a_killed_process_is_an_error_and_never_a_shorter_result():
    def kill(_):
        for child in multiprocessing.active_children():
            os.kill(child.pid, signal.SIGKILL)

    with pytest.raises(RollcastError, match="crashed or was killed"):
        evaluate(
            [policies.CARTPOLE], episodes=300, workers=2, callbacks=Callbacks(on_progress=kill)
        )
