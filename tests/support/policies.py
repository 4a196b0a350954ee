"""Small policy files written directly in ONNX, whose right answers are easy to work out."""

from pathlib import Path

import numpy as np
import onnx
import onnx.parser
from onnx import numpy_helper

import rollcast
from rollcast import Policy
from rollcast.policy.file import with_manifest
from rollcast.policy.manifest import Manifest

CARTPOLE = Path(rollcast.__file__).parent / "bundled/cartpole.onnx"
PONG = CARTPOLE.with_name("pong.onnx")
CHASE = CARTPOLE.with_name("chase.onnx")
PROVENANCE = {"framework": "test", "algorithm": "test", "source": "none", "source_sha256": ""}


def build(graph, constants=None, **manifest):
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["" : 18]> policy {graph}')
    for name, value in (constants or {}).items():
        model.graph.initializer.append(numpy_helper.from_array(np.asarray(value), name))
    return with_manifest(model, Manifest.model_validate({"provenance": PROVENANCE} | manifest))


def load(data):
    return Policy(data, "the test policy")


def echo(size=4, *, masked=False, **manifest):
    """Its logits are its observation."""
    mask_input = f", bool[n,{size}] action_mask" if masked else ""
    logits = "Where(action_mask, observation, never)" if masked else "Identity(observation)"
    return build(
        f"""(float[n,{size}] observation {mask_input})
            => (int64[n] action, float[n,{size}] logits, float[n] value) {{
            logits = {logits}
            action = ArgMax<axis=1, keepdims=0>(logits)
            value = ReduceSum<keepdims=0>(observation, one)
        }}""",
        {"one": [1], "never": np.float32(-1e8)},
        **{
            "observation_space": {"type": "box", "shape": [size]},
            "action_space": {"type": "discrete", "n": size},
            "choice": {"rule": "softmax"},
            "takes_mask": masked,
        }
        | manifest,
    )


def adder(gain=1.0, memory=1):
    """Recurrent: its action is `gain` times the sum of its observations since the last reset."""
    return build(
        f"""(float[n,1] observation, float[n,{memory}] state)
            => (float[n,1] action, float[n,1] mean, float[n,1] log_std,
                float[n,{memory}] next_state) {{
            next_state = Add(state, observation)
            total = ReduceMean(next_state, one)
            mean = Mul(total, gain)
            action = Identity(mean)
            log_std = Sub(observation, observation)
        }}""",
        {"gain": np.float32(gain), "one": [1]},
        observation_space={"type": "box", "shape": [1]},
        action_space={"type": "box", "shape": [1]},
        choice={"rule": "gaussian"},
        state_size=memory,
    )


def linear(weights, env=None, **manifest):
    """Its logits are its flattened input times `weights`."""
    shape, element = manifest.pop("input", ((len(weights),), "float"))
    return build(
        f"""({element}[n,{",".join(map(str, shape))}] observation)
            => (int64[n] action, float[n,{weights.shape[1]}] logits) {{
            numbers = Cast<to=1>(observation)
            flat = Flatten(numbers)
            logits = MatMul(flat, weights)
            action = ArgMax<axis=1, keepdims=0>(logits)
        }}""",
        {"weights": weights},
        **{
            "observation_space": {"type": "box", "shape": shape},
            "action_space": {"type": "discrete", "n": 2},
            "choice": {"rule": "softmax"},
            "environment": {"id": env},
        }
        | manifest,
    )


def watcher(weights=None, transforms=(), **arguments):
    """Plays Spot. Its second logit is the sum of its preprocessed frame times `weights`."""
    weights = np.ones((90, 120, 3), np.float32) if weights is None else weights
    is_scaled = any(step["step"] == "scale" for step in transforms)
    return linear(
        np.outer(weights, np.float32([0, 1])),
        input=(weights.shape, "float" if is_scaled else "uint8"),
        observation_space={"type": "box", "shape": [90, 120, 3], "dtype": "uint8"},
        pipeline=[{"steps": transforms}],
        environment={"id": "Spot-v0", "arguments": arguments},
    )


def self_sampling():
    """Draws its samples in the graph, as Unity's ML-Agents files do."""
    return build(
        """(float[n,2] observation) => (float[n,2] action, float[n,2] sampled_action) {
            action = Identity(observation)
            noise = RandomNormalLike(observation)
            sampled_action = Add(observation, noise)
        }""",
        observation_space={"type": "box", "shape": [2]},
        action_space={"type": "box", "shape": [2]},
        choice={"rule": "in_graph"},
        default_mode="sample",
    )


def atari(action=None, *, game="Breakout", actions=4, rules=None):
    """Takes screens through the usual pipeline. It always prefers `action`, or else none."""
    usual = {
        "noops": [1, 30],
        "frame_skip": 4,
        "pool": True,
        "fire": True,
        "after_lost_life": "restart",
    }
    steps = [
        {"step": "gray"},
        {"step": "resize", "height": 84, "width": 84},
        {"step": "stack", "frames": 4, "axis": "last"},
    ]
    return build(
        f"""(uint8[n,84,84,4] observation)
            => (int64[n] action, float[n,{actions}] logits, float[n] value) {{
            pixels = Cast<to=1>(observation)
            value = ReduceMean<keepdims=0>(pixels, image_axes)
            zero = Sub(value, value)
            column = Unsqueeze(zero, one)
            logits = Add(column, preference)
            action = ArgMax<axis=1, keepdims=0>(logits)
        }}""",
        {
            "image_axes": [1, 2, 3],
            "one": [1],
            "preference": np.float32(50 * (np.arange(actions) == action)),
        },
        observation_space={"type": "box", "shape": [210, 160, 3], "dtype": "uint8"},
        action_space={"type": "discrete", "n": actions},
        choice={"rule": "softmax"},
        default_mode="sample",
        pipeline=[{"steps": steps}],
        environment={"id": f"{game}NoFrameskip-v4", "atari": usual if rules is None else rules},
    )


def with_environment(data, **recipe):
    manifest = load(data).manifest.model_dump() | {"environment": recipe}
    return with_manifest(onnx.load_from_string(data), Manifest.model_validate(manifest))


def reward_model(size=4):
    """It predicts how many observations it has seen in this episode."""
    return build(
        f"""(float[n,{size}] observation, float[n,1] state)
            => (float[n] action, float[n,1] next_state) {{
            next_state = Add(state, step)
            action = ReduceSum<keepdims=0>(next_state, one)
        }}""",
        {"one": [1], "step": np.float32(1)},
        kind="reward_model",
        observation_space={"type": "box", "shape": [size]},
        action_space={"type": "box", "shape": []},
        choice={"rule": "deterministic"},
        state_size=1,
    )


def flicker(fault=None, gate=None):
    arguments = {"fault": fault, "gate": gate and str(gate)}
    return echo(environment={"id": "Flicker-v0", "arguments": arguments})


def lottery(**arguments):
    return echo(environment={"id": "Lottery-v0", "arguments": arguments})


def slow(side=400, products=8):
    """Acts as `echo` does, after about 20 ms of matrix products a row."""
    chain = "\n".join(f"m{i + 1} = MatMul(m{i}, m0)" for i in range(products))
    return build(
        f"""(float[n,4] observation) => (int64[n] action, float[n,4] logits) {{
            nothing = Sub(observation, observation)
            zero = ReduceSum(nothing, one)
            corner = Unsqueeze(zero, one)
            m0 = Expand(corner, square)
            {chain}
            line = ReduceSum<keepdims=0>(m{products}, one)
            waste = ReduceSum(line, one)
            logits = Add(observation, waste)
            action = ArgMax<axis=1, keepdims=0>(logits)
        }}""",
        {"one": [1], "square": [1, side, side]},
        observation_space={"type": "box", "shape": [4]},
        action_space={"type": "discrete", "n": 4},
        choice={"rule": "softmax"},
    )


def saved(folder, **files):
    for name, data in files.items():
        (folder / f"{name}.onnx").write_bytes(data)
    return [folder / f"{name}.onnx" for name in files]
