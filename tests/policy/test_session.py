import os

import numpy as np
import onnxruntime
import pytest

from rollcast import Policy, RollcastError
from rollcast.policy.session import SessionConfig, choose_device, open_session, run_with_io_binding
from rollcast.server.inference import inference_threads
from rollcast.settings import ServerSettings
from rollcast.utils.system import usable_cpus
from tests.support import policies
from tests.support.processes import rollcast

HAS_GPU = choose_device("auto") == "cuda"
OBSERVATIONS = np.random.default_rng(0).normal(size=(1000, 4)).astype(np.float32)


@pytest.mark.skipif(not HAS_GPU, reason="needs a GPU")
@pytest.mark.parametrize("count", [1, 9, 1000])
def test_a_gpu_gives_the_cpus_answers(count):
    vectors = [
        Policy.load(policies.CARTPOLE, device=device).agents(count, outputs=["probabilities"])
        for device in ("cpu", "cuda")
    ]
    for npcs in vectors:
        npcs.act(OBSERVATIONS[:count])
    np.testing.assert_allclose(*(npcs.outputs["probabilities"] for npcs in vectors), atol=1e-4)


def test_cuda_is_used_or_refused_but_never_replaced(tmp_path):
    if HAS_GPU:
        assert Policy.load(policies.CARTPOLE, device="cuda").session.device == "cuda"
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


@pytest.mark.parametrize("count", [1, 8, 9, 1000])
def test_binding_and_padding_change_no_row(count):
    session = open_session(policies.CARTPOLE.read_bytes(), SessionConfig())
    inputs = {"observation": OBSERVATIONS[:count]}
    np.testing.assert_equal(run_with_io_binding(session, inputs, "cpu"), session.run(None, inputs))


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
