"""Finding a checkpoint in a run's folder, and importers from other packages."""

import json

import numpy as np
import pytest
from torch import nn

from rollcast import RollcastError
from rollcast.policy.recipe import Recipe
from rollcast_exporters import checkpoints_in
from rollcast_exporters.importer import Importer, build_policy
from rollcast_exporters.locate import locate
from rollcast_exporters.nn.layers import read_linear
from rollcast_exporters.nn.networks import ActorCritic
from rollcast_exporters.preprocessing.infer import infer_preprocessing
from rollcast_exporters.preprocessing.spec import TrainingSetup, VectorInput
from tests.support.bundles import save_bundle
from tests.support.exporting import assumed, exported

WEIGHTS = {"scope/w:0": np.ones((3, 2), np.float32)}


def claim_toy_run(folder, checkpoints):
    run = folder / "toy.json"
    return folder / json.loads(run.read_text())["best"] if run.is_file() else None


def read_toy(context):
    run = json.loads(context.read(context.checkpoint.path.with_name("toy.json")).read_text())
    head = read_linear(context.weights, "toy")
    setup = TrainingSetup(VectorInput(head.in_features), recipe=Recipe(id=run["env"]))
    network = ActorCritic(nn.Identity(), head)
    return build_policy("toy", network, infer_preprocessing(context, setup), mode="greedy")


TOY = Importer(
    "toy",
    lambda checkpoint: "toy.weight" in checkpoint.tensors,
    read_toy,
    claim_toy_run,
    checkpoint_files=(r".*\.toy",),
    side_files=(r"optimizer\.npz",),
)


@pytest.fixture
def install(tmp_path_factory, monkeypatch):
    def install(entry_point):
        metadata = tmp_path_factory.mktemp("site") / "toy-1.dist-info"
        metadata.mkdir()
        (metadata / "METADATA").write_text("Name: toy\nVersion: 1\n")
        (metadata / "entry_points.txt").write_text(f"[rollcast.importers]\ntoy = {entry_point}\n")
        monkeypatch.syspath_prepend(metadata.parent)

    return install


def create(folder, names):
    for name in names.split():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).touch()


def test_an_installed_importer_claims_its_folder_and_reads_it(tmp_path, install):
    run = tmp_path / "run"
    create(run, "last.toy optimizer.npz")
    (run / "toy.json").write_text(json.dumps({"best": "best.toy", "env": "CartPole-v1"}))
    weight = np.zeros((2, 8))
    weight[1, 6:] = 1  # Push towards where the pole leans in the newer of two frames.
    with (run / "best.toy").open("wb") as file:
        np.savez(file, **{"toy.weight": weight, "toy.bias": np.zeros(2)})
    assert locate(run).name == "optimizer.npz"

    install(f"{__name__}:TOY")
    assert checkpoints_in(run) == [run / "best.toy", run / "last.toy"]
    policy = exported(run, tmp_path)
    provenance = policy.manifest.provenance
    assert (provenance.framework, provenance.source) == ("toy", "best.toy")
    assert provenance.read == ("toy.json",)
    assert assumed(policy) == {"frame_stack": "2", "stack_padding": "zeros"}
    assert policy.manifest.played.score > 100


def test_an_importer_that_does_not_load_is_named(tmp_path, install):
    install("toy_without_a_module:TOY")
    with pytest.raises(RollcastError, match="Cannot load the importer toy_without_a_module:TOY"):
        locate(tmp_path)


@pytest.mark.parametrize(
    ("files", "final"),
    [
        ("Pong.zip best_model.zip evaluations.npz Pong/vecnormalize.pkl", "Pong.zip"),
        ("ppo.zip vec_normalize.pkl train_eval_metrics.zip README.md", "ppo.zip"),
        ("final.zip checkpoints/model_100_steps.zip", "final.zip"),
        ("make_model.pkl checkpoints/00090 checkpoints/100", "checkpoints/100"),
        (
            "make.pkl policy_checkpoints/p-9.index policy_checkpoints/p-10.index",
            "policy_checkpoints/p-10.index",
        ),
        ("model.pt status.pt vocab.json", "model.pt"),
        ("a.model a.stats events", "a.model"),
        ("a.cleanrl_model events", "a.cleanrl_model"),
        ("weights .hidden log.txt", "weights"),
        ("config.yml ../run.zip", "../run.zip"),
    ],
)
def test_a_run_folder_means_its_final_checkpoint(tmp_path, files, final):
    create(tmp_path / "run", files)
    assert locate(tmp_path / "run") == (tmp_path / "run" / final).resolve()


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ("a.zip b.zip checkpoints/c.zip", "holds 2 checkpoints. Name one: a.zip, b.zip"),
        ("log.txt", "holds no checkpoint"),
    ],
)
def test_a_folder_without_one_final_checkpoint_is_refused(tmp_path, files, message):
    create(tmp_path, files)
    with pytest.raises(RollcastError, match=message):
        locate(tmp_path)


def test_every_checkpoint_of_a_run_is_listed_without_its_side_files(tmp_path):
    create(tmp_path, "a.zip a_vecnormalize.pkl notes checkpoints/00010 policy_checkpoints/p.index")
    assert [file.name for file in checkpoints_in(tmp_path)] == ["a.zip", "00010", "p.index"]


def test_a_bundle_is_found_by_its_prefix_any_of_its_files_or_its_folder(tmp_path):
    for step in (9, 10):
        save_bundle(tmp_path / f"model.ckpt-{step}", WEIGHTS)
    for suffix in ("", ".index", ".meta", ".data-00000-of-00001"):
        assert locate(tmp_path / f"model.ckpt-9{suffix}").name == "model.ckpt-9.index"
    assert locate(tmp_path).name == "model.ckpt-10.index"
    (tmp_path / "checkpoint").write_bytes(
        b'model_checkpoint_path: "C:\\\\runs\\\\model.ckpt-9"\r\n'
    )
    assert locate(tmp_path).name == locate(tmp_path / "checkpoint").name == "model.ckpt-9.index"
