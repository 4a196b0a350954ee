"""What the trainers' importers assume, ask for and refuse, on edited copies of recorded runs."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
import yaml

from rollcast.errors import InvalidInputError
from rollcast_exporters import export_checkpoint
from rollcast_exporters.checkpoint import open_checkpoint
from rollcast_exporters.context import ExportContext
from rollcast_exporters.frameworks import detect
from rollcast_exporters.importer import dry_run
from rollcast_exporters.locate import locate


@pytest.fixture
def copy_of(tmp_path):
    recorded = Path(__file__).with_name("recorded")
    return lambda case: shutil.copytree(recorded / case / "run", tmp_path / "run")


def read(run, env=None, **settings):
    """The imported policy and its provenance, without the conversion to ONNX."""
    context = ExportContext(open_checkpoint(locate(run), 1 << 24), env, settings)
    importer = detect(context.checkpoint)
    policy = importer.read(context)
    context.check_all_read()
    return policy, context.provenance(importer.name, policy.algorithm)


def outputs(policy):
    return dry_run(policy.network, policy.observations)


def assumed(provenance):
    return {each.key: each.value for each in provenance.assumed}


def edit_checkpoint(run, change):
    path = locate(run)
    content = torch.load(path, weights_only=False)
    change(content)
    torch.save(content, path)


def edit_config(run, change):
    path = run / "params/agent.yaml"
    config = yaml.full_load(path.read_text())
    change(config)
    path.write_text(yaml.dump(config))


@pytest.mark.parametrize(
    ("case", "within", "name"),
    [
        ("rsl_rl-2.3/no-config", "model_state_dict", "estimator.0.weight"),
        ("rsl_rl-6.1/beta", "actor_state_dict", "encoder.weight"),
        ("rl_games-1.6/isaac-lab", "model", "a2c_network.encoder.weight"),
        ("skrl-2.1/shared", "policy", "gain"),
        ("tianshou-2.1/rainbow", None, "policy.model.embed_model.net.0.weight"),
    ],
)
def test_a_part_that_a_fork_added_is_refused_by_name(copy_of, case, within, name):
    run = copy_of(case)
    edit_checkpoint(run, lambda saved: saved.get(within, saved).update({name: torch.ones(2, 2)}))
    with pytest.raises(InvalidInputError, match=name):
        read(run)


def test_rsl_rl_without_a_config_assumes_elu_and_leaves_out_a_privileged_critic(copy_of):
    policy, provenance = read(copy_of("rsl_rl-2.3/no-config"))
    assert assumed(provenance) == {"activation": "elu"}
    assert "value" not in outputs(policy)
    assert any("critic" in note for note in provenance.notes)


def test_a_recorded_activation_is_no_assumption(copy_of):
    _, provenance = read(copy_of("rsl_rl-6.1/lstm-normalized"))
    assert (assumed(provenance), provenance.read) == ({}, ("agent.yaml",))


def test_a_critic_on_other_groups_of_the_same_size_is_left_out(copy_of):
    run = copy_of("rsl_rl-6.1/beta")
    edit_config(run, lambda config: config["obs_groups"].update(critic=["privileged"]))
    assert "value" not in outputs(read(run)[0])


def test_a_student_acts_and_its_teacher_is_ignored(copy_of):
    run = copy_of("rsl_rl-2.3/no-config")
    expected = outputs(read(run)[0])["mean"]

    def distil(saved):
        saved["model_state_dict"] = {
            name.replace("actor", "student").replace("critic", "teacher"): tensor
            for name, tensor in saved["model_state_dict"].items()
        }

    edit_checkpoint(run, distil)
    policy, _ = read(run)
    assert policy.algorithm == "distillation"
    assert torch.equal(outputs(policy)["mean"], expected)


def test_outputs_that_only_the_lost_config_explains_are_asked_about(copy_of):
    run = copy_of("rsl_rl-6.1/beta")
    (run / "params/agent.yaml").unlink()
    with pytest.raises(InvalidInputError, match="--set distribution"):
        read(run)
    assert read(run, distribution="beta")[0].action_space.shape == (2,)


def test_a_damaged_config_is_refused(copy_of):
    run = copy_of("rl_games-1.6/isaac-lab")
    (run / "params/agent.yaml").write_text("params: [")
    with pytest.raises(InvalidInputError, match=r"agent\.yaml"):
        read(run)


def test_another_networks_config_is_not_used(copy_of):
    run = copy_of("rsl_rl-4.0/privileged")
    edit_config(run, lambda config: config["actor"].update(hidden_dims=[64, 64]))
    _, provenance = read(run)
    assert assumed(provenance) == {"activation": "elu"}
    assert "agent.yaml describes another network, so it was not used." in provenance.notes
    with pytest.raises(InvalidInputError, match="is not the config of"):
        read(run, config=run / "params/agent.yaml")


def test_of_two_configs_that_fit_the_user_names_one(copy_of):
    run = copy_of("rl_games-1.6/d2rl-pendulum")
    shutil.copy(run / "ppo.yaml", run / "other.yaml")
    with pytest.raises(InvalidInputError, match="--set config=FILE"):
        read(run)
    assert read(run, config=run / "other.yaml")[1].read == ("other.yaml",)


def test_rl_games_without_a_config_or_an_environment_asks_for_the_activation(copy_of, tmp_path):
    with pytest.raises(InvalidInputError, match="--set activation"):
        export_checkpoint(copy_of("rl_games-1.6/no-config"), tmp_path / "policy.onnx")


def test_rl_games_statistics_outside_the_model_are_the_same_policy(copy_of):
    run = copy_of("rl_games-1.6/isaac-lab")
    before, _ = read(run)

    def as_in_old_versions(saved):
        for old, new in [("running_mean_std",) * 2, ("value_mean_std", "reward_mean_std")]:
            names = [name for name in saved["model"] if name.startswith(old)]
            saved[new] = {name.partition(".")[2]: saved["model"].pop(name) for name in names}

    edit_checkpoint(run, as_in_old_versions)
    after, _ = read(run)
    assert after.observations.pipeline == before.observations.pipeline
    assert torch.equal(outputs(after)["value"], outputs(before)["value"])


def test_rl_games_stretches_the_spread_with_the_mean_unless_clipping_is_off(copy_of):
    run = copy_of("rl_games-1.6/isaac-lab")
    stretched = outputs(read(run)[0])
    edit_config(run, lambda config: config["params"]["config"].update(clip_actions=False))
    plain = outputs(read(run)[0])
    torch.testing.assert_close(stretched["mean"], 3 * plain["mean"])
    torch.testing.assert_close(stretched["log_std"], plain["log_std"] + np.log(3))


def test_a_skrl_policy_without_its_preprocessors_file_is_refused(copy_of):
    run = copy_of("skrl-1.4/per-model")
    (run / "checkpoints/state_preprocessor_100.pt").unlink()
    with pytest.raises(InvalidInputError, match="trained on normalised observations"):
        read(run)


@pytest.mark.parametrize(
    ("change", "named"),
    [
        (lambda model: model.update(output="ACTIONS + 1"), "output"),
        (lambda model: model["network"][0].update(input="OBSERVATIONS.flip(1)"), "input"),
    ],
)
def test_a_skrl_expression_that_is_not_understood_is_refused(copy_of, change, named):
    run = copy_of("skrl-2.1/shared")
    edit_config(run, lambda config: change(config["models"]["policy"]))
    with pytest.raises(InvalidInputError, match=f"with the {named}"):
        read(run)


@pytest.mark.parametrize("case", ["rsl_rl-2.3/no-config", "tianshou-2.1/sac"])
def test_an_environment_with_other_sizes_is_refused(copy_of, case):
    with pytest.raises(InvalidInputError, match="Check --env"):
        read(copy_of(case), "CartPole-v1")
