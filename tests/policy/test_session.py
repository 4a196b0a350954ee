import os

import numpy as np
import onnxruntime
import pytest

from rollcast import Policy, RollcastError
from rollcast.errors import UnavailableError
from rollcast.policy.cuda import CudaRunner
from rollcast.policy.runtime import choose_device, open_on_cpu
from rollcast.policy.session import SessionConfig, break_even
from rollcast.server.inference import inference_threads
from rollcast.settings import ServerSettings
from rollcast.utils.system import usable_cpus
from tests.support import policies
from tests.support.processes import rollcast

HAS_GPU = choose_device("auto") != "cpu"
OBSERVATIONS = np.random.default_rng(0).normal(size=(1000, 4)).astype(np.float32)


@pytest.mark.skipif(not HAS_GPU, reason="needs a GPU")
@pytest.mark.parametrize("count", [1, 9, 1000])
def test_a_gpu_gives_the_cpus_answers(count):
    vectors = [
        Policy.load(policies.CARTPOLE, device=device).agents(count, outputs=["probabilities"])
        for device in ("cpu", "cuda", "auto")
    ]
    for sign in (1, -1, 2):  # The first run of a size captures its graph, and the others replay it.
        for npcs in vectors:
            npcs.act(sign * OBSERVATIONS[:count])
            expected = vectors[0].outputs["probabilities"]
            np.testing.assert_allclose(npcs.outputs["probabilities"], expected, atol=1e-4)


def test_cuda_is_used_or_refused_but_never_replaced(tmp_path):
    if HAS_GPU:
        assert Policy.load(policies.CARTPOLE, device="cuda").devices == "cuda"
    else:
        done = rollcast("serve", "--device", "cuda", "--data", tmp_path)
        assert (done.returncode, "--device cuda" in done.stderr) == (1, True)


def test_a_gpu_build_that_falls_back_quietly_is_caught(monkeypatch):
    real = onnxruntime.InferenceSession
    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: ["CUDAExecutionProvider"])
    monkeypatch.setattr(onnxruntime, "InferenceSession", lambda data, *_, **__: real(data))
    with pytest.raises(RollcastError, match="found no GPU"):
        choose_device("cuda")
    assert choose_device("auto") == "cpu"


def test_both_builds_at_once_are_refused_with_the_fix(tmp_path, monkeypatch):
    for name in ("onnxruntime", "onnxruntime_gpu"):
        (tmp_path / f"{name}-1.0.dist-info").mkdir()
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(RollcastError, match="pip uninstall onnxruntime"):
        choose_device("cpu")


def on_cpu(with_graphs):
    return open_on_cpu(policies.CARTPOLE.read_bytes(), 1)


def refuses_graphs(with_graphs):
    if with_graphs:
        raise UnavailableError("Some nodes are on the CPU.")
    return on_cpu(with_graphs)


def replays_nothing(with_graphs):
    session = on_cpu(with_graphs)
    session.run_with_iobinding = lambda *_: None
    return session


@pytest.mark.parametrize("open_session", [on_cpu, refuses_graphs, replays_nothing])
def test_padding_and_fixed_buffers_change_no_row_and_a_bad_replay_is_given_up(open_session):
    runner, plain = CudaRunner(open_session, "cpu", with_graphs=True), on_cpu(False)
    for start, count in enumerate([2, 8, 9, 900, 9, 3, 900]):
        inputs = {"observation": OBSERVATIONS[start : start + count]}
        np.testing.assert_equal(list(runner.run(inputs).values()), plain.run(None, inputs))
    assert runner.uses_graphs == (open_session is on_cpu)


@pytest.mark.parametrize(("gpu_seconds", "rows"), [(0.5, 1), (100, 128), (10**6, None)])
def test_the_gpu_takes_the_batches_on_which_it_is_faster(gpu_seconds, rows):
    assert break_even(lambda rows: rows, lambda rows: gpu_seconds, 1000) == rows


def test_auto_times_both_devices_and_answers_on_either(monkeypatch):
    runner = CudaRunner(on_cpu, "cpu", with_graphs=True)
    monkeypatch.setattr(CudaRunner, "load", lambda *_: runner)
    monkeypatch.setattr("rollcast.policy.session.break_even", lambda cpu, gpu, _: cpu(2) and 64)
    policy = Policy(policies.CARTPOLE.read_bytes(), "it", SessionConfig("auto"))
    assert policy.devices == "cpu, and cuda from 64 rows"
    for count, sizes in ((63, []), (65, [128])):
        expected = Policy.load(policies.CARTPOLE).agents(count).act(OBSERVATIONS[:count])
        np.testing.assert_equal(policy.agents(count).act(OBSERVATIONS[:count]), expected)
        assert list(runner._replays) == sizes


@pytest.mark.parametrize("data", [policies.CARTPOLE, policies.PONG, policies.echo(masked=True)])
def test_the_critic_runs_only_when_asked_for_and_as_in_the_whole_graph(data):
    data = data if isinstance(data, bytes) else data.read_bytes()
    policy, whole = policies.load(data), open_on_cpu(data, 1)
    inputs = policy.infer(*policy.example(3)).graph_inputs
    inputs["observation"] += np.random.default_rng(0).integers(9, size=1, dtype=np.uint8)
    expected = dict(zip(policy.session.output_names, whole.run(None, inputs), strict=True))
    np.testing.assert_equal(policy.session.run(inputs), expected)
    if data != policies.PONG.read_bytes():  # Its critic is one small layer on the actor's body.
        del expected["value"]
    np.testing.assert_equal(policy.session.run(inputs, with_value=False), expected)


@pytest.mark.parametrize(
    ("files", "cpus"),
    [
        ({"cpu.max": "100000 100000\n"}, 1),
        ({"cpu.max": "250000 100000\n"}, 3),
        ({"cpu.max": "max 100000\n"}, 96),
        ({"cpu/cpu.cfs_quota_us": "50000\n", "cpu/cpu.cfs_period_us": "100000\n"}, 1),
        ({"cpu/cpu.cfs_quota_us": "-1\n", "cpu/cpu.cfs_period_us": "100000\n"}, 96),
        ({}, 96),
    ],
)
def test_a_container_on_a_large_node_counts_its_quota(tmp_path, monkeypatch, files, cpus):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(96))
    (tmp_path / "cpu").mkdir()
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    assert usable_cpus(tmp_path) == cpus
    assert inference_threads(ServerSettings(), cpus) == {1: 1, 3: 2, 96: 4}[cpus]
