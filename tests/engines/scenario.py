"""A game that every client plays, and the check of its actions against agents in process.

A scenario is JSON: its `policies`, the operations at its `start`, and a `cycle` of operations for
each tick, which repeats for ever. An operation is spawn, reset, leave, reward or decide. A client's
driver prints one JSON line a tick, with the `answers` and their `versions`, the `invalid`
decisions, the `lost` and `moved` agents and the `errors` that it has been given since the last, and
how many decisions were `late` so far.
"""

import json
from collections import defaultdict
from math import prod

import numpy as np

from rollcast.policy.spaces import branches
from tests.support import policies

TICKS = 48


def walker():
    """An image and a vector in, and a sampled continuous action out."""
    random = np.random.default_rng(1)
    return policies.build(
        """(uint8[n,4,5,3] image, float[n,2] speed)
            => (float[n,2] action, float[n,2] mean, float[n,2] log_std) {
            pixels = Cast<to=1>(image)
            flat = Flatten(pixels)
            mean = Gemm(flat, weights, speed)
            action = Identity(mean)
            log_std = Sub(speed, speed)
        }""",
        {"weights": np.float32(random.normal(0, 0.01, (60, 2)))},
        observation_space={
            "type": "dict",
            "spaces": {
                "image": {"type": "box", "shape": [4, 5, 3], "dtype": "uint8"},
                "speed": {"type": "box", "shape": [2]},
            },
        },
        pipeline=[{"name": name, "keys": [name]} for name in ("image", "speed")],
        action_space={"type": "box", "shape": [2]},
        choice={"rule": "gaussian"},
    )


def guard():
    """Masked branches, whose logits follow the sum of all that it has seen in this episode."""
    return policies.build(
        """(float[n,7] observation, float[n,7] state, bool[n,7] action_mask)
            => (int64[n,2] action, float[n,7] logits, float[n,7] next_state) {
            next_state = Add(state, observation)
            bounded = Mod<fmod=1>(next_state, three)
            logits = Where(action_mask, bounded, never)
            move, fire = Split<axis=1>(logits, sizes)
            best_move = ArgMax<axis=1>(move)
            best_fire = ArgMax<axis=1>(fire)
            action = Concat<axis=1>(best_move, best_fire)
        }""",
        {"three": np.float32(3), "never": np.float32(-1e8), "sizes": [4, 3]},
        observation_space={"type": "box", "shape": [7]},
        action_space={"type": "multi_discrete", "nvec": [4, 3]},
        choice={"rule": "softmax"},
        takes_mask=True,
        state_size=7,
    )


class Scenario:
    """Agents decide every 1 to 6 ticks. A third of them reset, and a third die and come back."""

    def __init__(self, by_name, agents, *, mode="sample", keep_state=None, nans=False):
        self.policies, self.mode, self._keep_state = by_name, mode, keep_state
        self.start, self.cycle = [], [[] for _ in range(TICKS)]
        self._random = np.random.default_rng(0)
        for name in by_name:
            for index in range(agents):  # The policies share their ids, some of which are large.
                self._add({"policy": name, "id": index * (1 + 2**40 * (index % 2))}, index, nans)

    def _add(self, agent, index, nans):
        random = self._random
        spawn = {"op": "spawn", **agent, "seed": int(random.integers(2**50))}
        self.start.append(spawn)
        event, period = int(random.integers(1, TICKS - 8)), int(random.integers(1, 7))
        back = event + int(random.integers(8))  # Perhaps in the very tick in which it left.
        if index % 3 == 1:
            self.cycle[event].append({"op": "reset", **agent})
        if index % 3 == 2:
            self.cycle[event].append({"op": "leave", **agent})
            self.cycle[back].append(spawn)
        for tick in range(index % period, TICKS, period):
            if not (index % 3 == 2 and event <= tick < back):
                is_nan = nans and index % 10 == 1 and 0 <= tick - event < period  # With its reset.
                self.cycle[tick].append(self._decision(agent, is_nan))

    def _decision(self, agent, is_nan):
        policy, random, observation, mask = self.policies[agent["policy"]], self._random, {}, None
        for name, spec in policy.input_specs(False).items():
            drawn = random.integers(256, size=prod(spec.shape))
            observation[name] = (drawn if spec.dtype == np.uint8 else drawn / 128 - 1).tolist()
        if is_nan:
            observation[name][0] = None
        if policy.manifest.takes_mask:
            sizes = branches(policy.manifest.masked_space)
            mask = [int(flag) for n in sizes for flag in random.permutation(n) != 1]
        return {"op": "decide", **agent, "observation": observation, "mask": mask}

    def save(self, path):
        options = {"mode": self.mode, "keep_state": self._keep_state}
        listed = [{"name": name, **options} for name in self.policies]
        path.write_text(json.dumps({"policies": listed, "start": self.start, "cycle": self.cycle}))
        return path

    def check(self, frames):
        """Give each agent in process the decisions that were answered, and expect the same."""
        assert [frame["tick"] for frame in frames] == list(range(len(frames)))
        assert [error for frame in frames for error in frame["errors"]] == []
        answers = defaultdict(list)
        for frame in frames:
            for *decision, action in frame["answers"]:
                answers[tuple(decision)].append(action)
        assert all(len(actions) == 1 for actions in answers.values())
        invalid = {tuple(each) for frame in frames for each in frame["invalid"]}
        agents = {}
        for tick in range(len(frames)):
            for op in self.start * (tick == 0) + self.cycle[tick % TICKS]:
                key = op["policy"], op["id"]
                if op["op"] == "spawn":
                    options = {"seed": op["seed"], "agent_id": op["id"], "mode": self.mode}
                    agents[key] = self.policies[op["policy"]].agent(**options)
                elif op["op"] == "reset":
                    agents[key].reset()
                elif op["op"] == "decide" and any(None in n for n in op["observation"].values()):
                    invalid.discard((*key, tick))
                elif op["op"] == "decide" and (given := answers.pop((*key, tick), None)):
                    expected = np.ravel(agents[key].act(self._arrays(op), mask=op["mask"]))
                    assert np.allclose(given[0], expected, rtol=0, atol=1e-4), (key, tick)
                    assert len(given[0]) == len(expected)
        assert (dict(answers), invalid) == ({}, set()), "these match no decision"

    def _arrays(self, op):
        specs = self.policies[op["policy"]].input_specs(False)
        return {
            name: np.array(op["observation"][name], spec.dtype).reshape(spec.shape)
            for name, spec in specs.items()
        }
