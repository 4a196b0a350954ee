"""Records Flax parameters in the layouts of CleanRL's JAX scripts and of PureJaxRL."""

import pickle
import sys
from pathlib import Path

import flax
import jax
import numpy as np
from flax import linen

from tests.trainers.recording import episode, save_case


class Mlp(linen.Module):
    outputs: int

    @linen.compact
    def __call__(self, x):
        for _ in range(2):
            x = linen.relu(linen.Dense(5)(x))
        return linen.Dense(self.outputs)(x)


class ActorCritic(linen.Module):
    """Both networks in one module, so that only their numbers tell the layers apart."""

    @linen.compact
    def __call__(self, x):
        outputs = []
        for width in (2, 1):
            hidden = linen.tanh(linen.Dense(5)(x))
            hidden = linen.tanh(linen.Dense(5)(hidden))
            outputs.append(linen.Dense(width)(hidden))
        self.param("log_std", linen.initializers.zeros, (2,))
        return outputs


def randomized(module, x):
    random = np.random.default_rng(0)
    start = module.init(jax.random.PRNGKey(0), x)
    return jax.tree.map(lambda each: each + random.normal(0, 0.3, each.shape), start)


def record(folder, file, data, **case):
    (folder / "run").mkdir(parents=True)
    (folder / "run" / file).write_bytes(data)
    save_case(folder, framework="flax", observations=episode(4), **case)


if __name__ == "__main__":
    root, x = Path(sys.argv[1]), episode(4)
    params = randomized(Mlp(3), x)
    q_values = Mlp(3).apply(params, x)
    record(
        root / "dqn",
        "dqn_jax.cleanrl_model",
        flax.serialization.to_bytes(params),
        actions=q_values.argmax(1),
        values=q_values.max(1),
        settings={"activation": "relu", "actions": 3},
    )
    params = randomized(Mlp(2), x)
    record(
        root / "ddpg",
        "ddpg_continuous_action_jax.cleanrl_model",
        flax.serialization.to_bytes([params, randomized(Mlp(1), episode(6))]),
        actions=np.tanh(Mlp(2).apply(params, x)),
        settings={"activation": "relu", "squash": "tanh"},
    )
    params = randomized(ActorCritic(), x)
    mean, value = ActorCritic().apply(params, x)
    record(
        root / "actor-critic",
        "params.pkl",
        pickle.dumps(flax.core.freeze(params)),
        actions=mean,
        values=value,
        settings={"activation": "tanh", "squash": "none"},
    )
