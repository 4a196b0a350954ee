"""Checkpoints that the old frameworks wrote, against the outputs that they computed."""

import numpy as np
import pytest
from scipy.special import log_softmax

from rollcast import RollcastError, make_env
from rollcast.policy.distributions import MoveAndSpeak, split_branches
from tests.support.exporting import assumed, exported, returns
from tests.support.needs import listed_in

CASES = (listed_in("original/index.json") or {"cases": {"absent": {"checkpoint": ""}}})["cases"]
FILES = [
    (name, key)
    for name, case in CASES.items()
    for key in ("checkpoint", "reward_checkpoint")
    if key in case
]

INPUTS = {"obs", "obs_normalized", "episode_start", "mission", "utterance_history", "tokens"}
RECORDED_GAMES = {"game0_actions", "game1_actions", "greedy_actions"}
# Rollcast scores one frame a call, as the viewer does.
REWARD_OUTPUTS = {"reward", "reward_raw", "reward_one_call"}


def run_in_order(policy, reference):
    """What the graph computes at each step, under the references' names."""
    ids = np.zeros(1, np.uint64)
    state, steps = policy.state_layout.start(ids, None), []
    (first, spec), *texts = policy.input_specs(preprocessed=True).items()
    for step, observation in enumerate(reference["obs"]):
        if "episode_start" in reference:
            state = policy.state_layout.reset(
                state, reference["episode_start"][step, None], ids, None
            )
        inputs = {first: observation[None].astype(spec.dtype)}
        inputs |= {name: reference[name][step, None] for name, _ in texts}
        output = policy.infer(policy.prepare(inputs, mode="greedy", preprocessed=not texts), state)
        state = output.state
        steps.append(output.graph_outputs)
    found = {name: np.concatenate([step[name] for step in steps]) for name in steps[0]}
    found |= {
        "q": found.get("q_values"),
        "state": found.get("next_state"),
        "reward": found["action"],
    }
    if "log_std" in found:
        found["std"] = np.exp(found["log_std"])
    if "logits" in found:
        choice = policy.manifest.choice
        space = choice.heads if isinstance(choice, MoveAndSpeak) else policy.manifest.action_space
        names = ("log_probs", "speak_log_probs", "template_log_probs", "word_log_probs")
        found |= zip(
            names,
            (log_softmax(each, 1) for each in split_branches(found["logits"], space)),
            strict=False,
        )
        found["probs"] = np.exp(found["log_probs"])
    return found


@pytest.mark.parametrize(("name", "key"), FILES)
def test_a_case_matches_its_reference(original_cases, tmp_path, name, key):
    policy = exported(
        original_cases / name / CASES[name][key], tmp_path, settings={"max_steps": 60}
    )
    reference = np.load(original_cases / name / "reference.npz")
    found = run_in_order(policy, reference)
    compared = set(reference) - INPUTS - RECORDED_GAMES - REWARD_OUTPUTS
    for output in compared if key == "checkpoint" else ("reward", "reward_raw"):
        np.testing.assert_allclose(
            found[output], reference[output], rtol=0, atol=1e-4, err_msg=output
        )


def test_the_baselines_breakout_agent_really_plays(original_cases, tmp_path):
    case = original_cases / "baselines-ppo2-cnn-breakout"
    policy = exported(case, tmp_path, env="BreakoutNoFrameskip-v4")
    assert assumed(policy) == {
        "atari_preset": "baselines",
        "divide_twice": "false",
        "stack_padding": "zeros",
    }
    assert returns(policy, range(3)).mean() > 280

    env, recorded, scores = make_env(policy), np.load(case / "reference.npz"), []
    for game, noops in enumerate((27, 11)):
        env.reset(options={"noops": [noops]})
        steps = [env.step(action) for action in recorded[f"game{game}_actions"]]
        assert [index for index, step in enumerate(steps) if step[2]] == [len(steps) - 1]
        scores.append(sum(step[1] for step in steps))
    assert scores == [428, 336]


def test_assumptions_can_be_changed_and_are_recorded(original_cases, tmp_path):
    case = original_cases / "baselines-deepq-dueling"
    settings = {
        "divide_twice": "true",
        "stack_padding": "zeros",
        "atari_preset": "baselines-2017-dqn",
        "env": "none",
    }
    policy = exported(case / "pong_model.pkl", tmp_path, settings=settings)
    assert (policy.manifest.provenance.overridden, assumed(policy)) == (settings, {})
    *frame_steps, stack = policy.manifest.pipeline[0].steps
    assert ([step.step for step in frame_steps], stack.padding) == (
        ["gray", "resize", "crop", "to_bytes"],
        "zeros",
    )
    q_values = run_in_order(policy, np.load(case / "reference.npz"))["q"]
    assert (
        np.ptp(q_values, axis=0).max()
        < np.ptp(np.load(case / "reference.npz")["q"], axis=0).max() / 50
    )


def test_missions_of_any_length_share_a_batch_and_an_unknown_word_is_reported(
    original_cases, tmp_path
):
    policy = exported(
        original_cases / "babyai-attgru/model.pt", tmp_path, env="BabyAI-PickupLoc-v0"
    )
    assert policy.manifest.played.steps > 0
    images = np.load(original_cases / "babyai-attgru/reference.npz")["obs"][:2]
    missions = ["Pick up a ball.", "pick up the red key in front of you"]
    agents = policy.agents(2, outputs=["value"])
    agents.act({"image": images, "mission": missions})
    for image, mission, value in zip(images, missions, agents.outputs["value"], strict=True):
        agent = policy.agent(outputs=["value"])
        agent.act({"image": image, "mission": mission, "direction": 0})
        assert agent.outputs["value"] == pytest.approx(value, abs=1e-6)
    with pytest.raises(RollcastError, match="never learned the word 'banana'"):
        agent.act({"image": image, "mission": "pick up the banana"})


def test_a_socialai_agent_samples_moves_and_words(original_cases, tmp_path):
    policy = exported(original_cases / "socialai-default", tmp_path)
    observations = {
        "image": np.zeros((200, 7, 7, 6), np.uint8),
        "utterance_history": ["Conversation:"] * 200,
    }
    move, template, word = policy.agents(200, seed=0).act(observations).T
    assert set(move[~np.isnan(move)]) == {0, 1, 2, 3, 4}
    assert 0 < np.isnan(word).sum() < 200
    assert (np.isnan(template) == np.isnan(word)).all()


def test_baselines_on_mujoco_without_its_statistics_is_refused(original_cases, tmp_path):
    checkpoint, env = original_cases / "baselines-list-2018-mlp/checkpoints", "Swimmer-v2"
    with pytest.raises(RollcastError, match="statistics were not saved"):
        exported(checkpoint, tmp_path, env=env)
    np.savez(tmp_path / "rms.npz", mean=np.zeros(8), var=np.ones(8))
    policy = exported(
        checkpoint, tmp_path, env=env, settings={"statistics": tmp_path / "rms.npz", "max_steps": 9}
    )
    assert policy.manifest.provenance.overridden["statistics"] == "rms.npz"
