"""Records the parameters of Brax's PPO and SAC, as `brax.io.model.save_params` saves them."""

import sys
from pathlib import Path

import jax
import numpy as np
from brax.io import model
from brax.training.acme import running_statistics
from brax.training.agents.ppo import networks as ppo
from brax.training.agents.sac import networks as sac

from tests.trainers.recording import episode, save_case

SHARED = {"action_size": 2, "preprocess_observations_fn": running_statistics.normalize}
SIZES = {"policy_hidden_layer_sizes": (5, 5), "value_hidden_layer_sizes": (6,)}


def record(folder, agent, networks, observations, settings=None):
    random, key = np.random.default_rng(0), jax.random.PRNGKey(0)
    blank = running_statistics.init_state(jax.tree.map(lambda x: x[0], observations))
    statistics = running_statistics.update(blank, jax.tree.map(lambda x: x * 2 + 1, observations))
    parts = [networks.policy_network, *([networks.value_network] if agent is ppo else [])]
    weights = jax.tree.map(
        lambda x: x + random.normal(0, 0.3, x.shape), [part.init(key) for part in parts]
    )
    (folder / "run").mkdir(parents=True)
    model.save_params(str(folder / "run" / "params"), (statistics, *weights))

    policy = agent.make_inference_fn(networks)((statistics, *weights), deterministic=True)
    has_keys, values = isinstance(observations, dict), None
    if agent is ppo and not has_keys:
        values = networks.value_network.apply(statistics, weights[1], observations)
    save_case(
        folder,
        framework="brax",
        observations=observations["state"] if has_keys else observations,
        actions=policy(observations, key)[0],
        values=values,
        settings=settings,
    )


if __name__ == "__main__":
    root = Path(sys.argv[1])
    record(root / "ppo", ppo, ppo.make_ppo_networks(4, **SHARED, **SIZES), episode(4))
    networks = ppo.make_ppo_networks(
        {"state": (4,), "privileged_state": (7,)},
        **SHARED,
        **SIZES,
        value_obs_key="privileged_state",
        distribution_type="normal",
    )
    record(
        root / "ppo-normal", ppo, networks, {"state": episode(4), "privileged_state": episode(7)}
    )
    networks = sac.make_sac_networks(
        4, **SHARED, hidden_layer_sizes=(5, 5), policy_network_layer_norm=True
    )
    record(root / "sac", sac, networks, episode(4), {"activation": "relu"})
