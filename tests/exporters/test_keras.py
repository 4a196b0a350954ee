"""Keras files that today's Keras cannot write, Lambda layers, and refusals.

tests/trainers has the files that Keras itself wrote.
"""

import base64
import json

import h5py
import numpy as np
import pytest
import torch
from torch.nn import functional

from rollcast import RollcastError
from rollcast_exporters.checkpoint import open_checkpoint
from rollcast_exporters.context import ExportContext
from rollcast_exporters.frameworks import detect

X = np.random.default_rng(0).normal(size=(5, 4)).astype(np.float32)


def random(*shape):
    return np.random.default_rng(shape).normal(size=shape).astype(np.float32)


def layer(kind, name, *arrays, after=(), **config):
    nodes = [[[each, 0, 0] for each in after]] if after else []
    saved = {"class_name": kind, "name": name, "config": {"name": name, **config}}
    return saved | {"inbound_nodes": nodes}, arrays


def dense(name, inputs, outputs, activation="linear", **config):
    arrays = random(inputs, outputs), random(outputs)
    return layer("Dense", name, *arrays, activation=activation, **config)


def affine(x, outputs):
    return x @ random(x.shape[1], outputs) + random(outputs)


def code(name, names, **config):
    function = [base64.encodebytes(b"\xe3" + names).decode(), None, None]
    return layer("Lambda", name, function=function, **config)


def first(outputs, activation="linear"):
    return dense("first", 4, outputs, activation, batch_input_shape=[None, 4])


INPUT = layer("InputLayer", "x", batch_input_shape=[None, 4])


@pytest.fixture
def read(tmp_path):
    """Saves layers as Keras 1 did, and imports them. With `outputs`, the model is functional."""

    def read(layers, outputs=(), env=None, weights_only=False, **settings):
        configs = [config for config, _ in layers]
        model = {"class_name": "Sequential", "config": configs}
        if outputs:
            ends = {"input_layers": [["x", 0, 0]], "output_layers": [[o, 0, 0] for o in outputs]}
            model = {"class_name": "Model", "config": {"layers": configs, **ends}}
        with h5py.File(tmp_path / "model.h5", "w") as file:
            if not weights_only:
                file.attrs.update(model_config=np.bytes_(json.dumps(model)), keras_version=b"1.2.2")
            weights = file if weights_only else file.create_group("model_weights")
            weights.attrs["layer_names"] = np.array([each["name"] for each in configs], "S")
            for config, arrays in layers:
                group = weights.create_group(config["name"])
                names = [f"{config['name']}_{end}:0" for end in "Wbxy"[: len(arrays)]]
                group.attrs["weight_names"] = np.array(names, "S")
                group.update(zip(names, arrays, strict=True))
        checkpoint = open_checkpoint(tmp_path / "model.h5", 1 << 24)
        context = ExportContext(checkpoint, env, settings)
        policy = detect(checkpoint).read(context)
        context.check_all_read()
        assumed = {each.key: each.value for each in context.provenance("", "").assumed}
        return lambda x=X: policy.network({"observation": torch.from_numpy(x)}, None), assumed

    return read


def assert_close(found, expected):
    np.testing.assert_allclose(found, expected, rtol=1e-4, atol=1e-4)


def test_a_sequential_model_of_keras_1(read):
    run, assumed = read([first(6, "relu"), dense("out", 6, 2)], env="CartPole-v1")
    assert_close(run()["q_values"], affine(affine(X, 6).clip(0), 2))
    assert assumed == {"output": "q_values"}


@pytest.mark.parametrize("backend", ["theano", "tensorflow"])
@pytest.mark.parametrize("has_lambda", [False, True])
def test_convolutions_over_atari_frames(read, backend, has_lambda):
    kernel, bias = random(2, 4, 8, 8), random(2)
    options = {"subsample": [38, 38], "border_mode": "valid", "dim_ordering": "th"}
    layers = [
        layer("InputLayer", "x", batch_input_shape=[None, 4, 84, 84]),
        *[code("scale", b"")] * has_lambda,
        layer("Convolution2D", "conv", kernel, bias, activation="relu", **options),
        layer("Flatten", "flat"),
        dense("out", 18, 4),
    ]
    run, assumed = read(layers, env="BreakoutNoFrameskip-v4", backend=backend)
    frames = np.random.default_rng(0).integers(256, size=(2, 4, 84, 84), dtype=np.uint8)
    used = torch.tensor(kernel).flip(2, 3) if backend == "theano" else torch.tensor(kernel)
    features = functional.conv2d(torch.tensor(frames) / 255, used, torch.tensor(bias), 38)
    assert_close(run(frames)["q_values"], affine(features.relu().flatten(1).numpy(), 4))
    assert assumed["pixel_scale"] == "255"


@pytest.mark.parametrize("baseline", ["mean", "max"])
@pytest.mark.parametrize("style", ["one lambda", "split", "add", "subtract"])
def test_a_dueling_lambda_is_replaced_and_reported(read, style, baseline):
    names, value, advantages = baseline.encode(), affine(X, 1), affine(X, 2)
    layers = [INPUT, dense("v", 4, 1, after="x"), dense("a", 4, 2, after="x")]
    if style == "one lambda":
        layers += [code("q", names, after="va")]
    elif style == "split":
        layers = [INPUT, dense("b", 4, 3, after="x"), code("q", names, after="b", output_shape=[2])]
        value, advantages = np.split(affine(X, 3), [1], 1)
    elif style == "add":
        layers += [code("w", b"", after="v"), code("c", names, after="a")]
        layers += [layer("Add", "q", after="wc")]
    else:
        layers += [code("m", names, after="a"), layer("Subtract", "c", after="am")]
        layers += [layer("Add", "q", after="vc")]
    run, assumed = read(layers, "q", env="CartPole-v1")
    expected = value + advantages - getattr(advantages, baseline)(1, keepdims=True)
    assert_close(run()["q_values"], expected)
    assert any(key.startswith("lambda.") for key in assumed)


def test_a_lambda_that_scales_actions_needs_their_scale(read):
    layers = [first(1, "tanh"), code("scale", b"")]
    with pytest.raises(RollcastError, match="action_scale"):
        read(layers)
    run, _ = read(layers, action_scale=2)
    assert_close(run()["action"], 2 * np.tanh(affine(X, 1)))


def test_any_other_lambda_is_refused_until_the_user_names_it(read):
    layers = [first(6), code("odd", b"square"), dense("out", 6, 2)]
    with pytest.raises(RollcastError, match=r"'odd' \(Lambda\) is code.*--set lambda.odd="):
        read(layers, actions=2)
    run, _ = read(layers, actions=2, **{"lambda.odd": "identity"})
    assert_close(run()["q_values"], affine(affine(X, 6), 2))


def test_a_lambda_that_samples_is_no_dueling_head(read):
    layers = [INPUT, dense("m", 4, 2, after="x"), dense("s", 4, 1, after="x")]
    with pytest.raises(RollcastError, match=r"'a' \(Lambda\) is code"):
        read([*layers, code("a", b"random_normal", after="ms")], "a", actions="continuous")


def test_the_mean_is_told_from_the_deviation_and_the_value(read):
    heads = [("s", "softplus"), ("v", "linear"), ("m", "tanh")]
    layers = [INPUT, *(dense(name, 4, 1, activation, after="x") for name, activation in heads)]
    run, assumed = read(layers, "svm")
    assert_close(run()["action"], np.tanh(affine(X, 1)))
    assert assumed == {"action_output": "m", "value_output": "v"}


def test_one_sigmoid_is_the_probability_of_the_second_action(read):
    run, _ = read([first(1, "sigmoid")], env="CartPole-v1")
    assert_close(run()["logits"].softmax(1)[:, 1:], 1 / (1 + np.exp(-affine(X, 1))))


@pytest.mark.parametrize(
    ("last", "message"),
    [
        (layer("NoisyDense", "own"), r"'own' \(NoisyDense\) is of a kind"),
        (dense("out", 2, 2, "my_swish"), "the activation my_swish"),
        (layer("Dense", "out", activation="linear"), "lacks some of its variables"),
        (dense("out", 2, 2, bias=False), "has more variables"),
        (dense("out", 7, 2), "does not fit its inputs"),
        (layer("LSTM", "memory", stateful=True), "the option stateful"),
        (dense("out", 2, 3), "has 3 discrete actions"),
    ],
)
def test_what_cannot_be_rebuilt_is_refused_by_name(read, last, message):
    with pytest.raises(RollcastError, match=message):
        read([first(2), last], env="CartPole-v1")


def test_a_model_of_two_inputs_is_refused(read):
    action = layer("InputLayer", "u", batch_input_shape=[None, 1])
    layers = [INPUT, action, layer("Concatenate", "c", after="xu", axis=-1)]
    with pytest.raises(RollcastError, match=r"takes 2 inputs \(x, u\)"):
        read([*layers, dense("q", 5, 1, after="c")], "q")


def test_convolutions_give_the_same_with_and_without_their_config(read):
    options = {"padding": "valid", "activation": "relu"}
    layers = [
        layer("InputLayer", "x", batch_input_shape=[None, 84, 84, 4]),
        layer("Conv2D", "conv2d_1", random(8, 8, 4, 2), random(2), strides=[4, 4], **options),
        layer("Conv2D", "conv2d_2", random(4, 4, 2, 3), random(3), strides=[2, 2], **options),
        layer("Flatten", "flatten"),
        dense("dense_1", 243, 4),
    ]
    frames = np.random.default_rng(0).integers(256, size=(2, 84, 84, 4), dtype=np.uint8)
    whole, _ = read(layers, env="BreakoutNoFrameskip-v4")
    bare, _ = read(layers, env="BreakoutNoFrameskip-v4", weights_only=True)
    assert_close(bare(frames.transpose(0, 3, 1, 2))["q_values"], whole(frames)["q_values"])


def test_weights_alone_keep_their_normalisers_epsilon(read):
    moments = random(6), random(6), random(6), np.full(6, 1e-3, np.float32)
    norm = layer("BatchNormalization", "batch_normalization_1", *moments, axis=-1, epsilon=1e-3)
    layers = [first(6, "relu"), norm, dense("out", 6, 2)]
    whole, _ = read(layers, actions=2)
    bare, _ = read(layers, actions=2, weights_only=True, norm_order="after_activation")
    assert_close(bare()["q_values"], whole()["q_values"])


def test_weights_of_an_unknown_layer_are_refused_by_name(read):
    memory = layer("LSTM", "lstm", random(6, 8), random(2, 8), random(8))
    with pytest.raises(RollcastError, match=r"cannot place.*lstm\.lstm_W"):
        read([first(6), memory, dense("out", 2, 2)], actions=2, weights_only=True)
