"""Records models that Keras 2 or Keras 3 saved, in each of its containers."""

import os
import sys
from pathlib import Path

import numpy as np

from tests.trainers.recording import episode, save_case

os.environ["KERAS_BACKEND"] = "torch"  # Keras 2 has only TensorFlow.

import keras
from keras import layers

IS_VERSION_3 = keras.__version__.startswith("3")


def q_network():
    return keras.Sequential(
        [
            keras.Input((4,)),
            layers.Dense(5, activation="relu"),
            layers.Dense(5, activation="relu"),
            layers.Dense(3),
        ]
    )


def actor_critic():
    """A shared body, as a nested model."""
    body = keras.Sequential(
        [
            layers.Dense(5, use_bias=False),
            layers.BatchNormalization(),
            layers.LeakyReLU(0.1),
            layers.Dropout(0.5),
        ]
    )
    x = keras.Input((4,))
    features = body(x)
    return keras.Model(x, [layers.Dense(1)(features), layers.Dense(3, "softmax")(features)])


def normalised_actor():
    """A DDPG actor, whose last operation is no layer."""
    normalization = layers.Normalization()
    normalization.adapt(episode(3) * [1, 2, 3] + 1)
    x = keras.Input((3,))
    features = layers.LayerNormalization()(layers.Dense(5, "elu")(normalization(x)))
    return keras.Model(x, 2.0 * layers.Dense(2, "tanh")(layers.PReLU()(features)))


def windows():
    """A window of observations, through convolutions and both recurrent layers."""
    x = keras.Input((12,))
    image = layers.Reshape((2, 3, 2))(layers.Rescaling(0.5, 0.1)(x))
    image = layers.Conv2D(2, 2, strides=(1, 2), padding="same", activation="swish")(image)
    image = layers.MaxPooling2D(2, 1, "same")(layers.Permute((2, 1, 3))(image))
    window = layers.LSTM(2, return_sequences=True)(layers.Reshape((3, 4))(x))
    features = layers.Concatenate()([layers.Flatten()(image), layers.GRU(2)(window)])
    return keras.Model(x, layers.Dense(2, "tanh")(features))


def record(folder, file, build, settings=None):
    keras.utils.set_random_seed(0)
    model, random = build(), np.random.default_rng(1)
    for variable in model.weights:
        if "variance" in variable.name:
            variable.assign(random.uniform(0.5, 2, variable.shape).astype(np.float32))
        elif "count" not in variable.name:
            scale = 0.2 if variable.name.rpartition("/")[2].startswith(("bias", "beta")) else 0.7
            variable.assign(random.normal(0, scale, variable.shape).astype(np.float32))
    for layer in model.layers:
        if isinstance(layer, layers.Normalization):
            layer.finalize_state()
    (folder / "run").mkdir(parents=True)
    (model.save_weights if "weights" in file else model.save)(str(folder / "run" / file))
    (folder / "run/saved_model.pb").unlink(missing_ok=True)  # Large, and not read.

    observations = episode(*model.input_shape[1:])
    actions, values = model.predict(observations, verbose=0), None
    if build is q_network:
        actions, values = actions.argmax(1), actions.max(1)
    elif build is actor_critic:
        actions, values = actions[1].argmax(1), actions[0]
    assert len(np.unique(actions)) > 1, "One action everywhere would hide a fault."
    save_case(
        folder,
        framework="keras" if "." in file else "generic",
        observations=observations,
        actions=actions,
        values=values,
        settings=settings,
    )


def record_tensorflow_1(folder, settings):
    """A DQN's whole session: its target network and its optimiser are saved too."""
    from tensorflow.compat import v1 as tf

    with tf.Graph().as_default(), tf.Session() as session:
        tf.set_random_seed(0)
        x, options = tf.placeholder("float32", (None, 4)), {"bias_initializer": "random_normal"}
        for scope in ("target_net", "eval_net"):
            with tf.variable_scope(scope):
                q_values = tf.layers.dense(tf.layers.dense(x, 5, "relu", **options), 3, **options)
        tf.train.AdamOptimizer().minimize(tf.reduce_sum(q_values))
        session.run(tf.global_variables_initializer())
        (folder / "run").mkdir(parents=True)
        saver = tf.train.Saver(save_relative_paths=True)
        saver.save(session, str(folder / "run/model.ckpt"), 100, write_meta_graph=False)
        found = session.run(q_values, {x: episode(4)})
    save_case(
        folder,
        framework="generic",
        observations=episode(4),
        actions=found.argmax(1),
        values=found.max(1),
        settings=settings,
    )


if __name__ == "__main__":
    root = Path(sys.argv[1])
    # Between them, the two versions save each model in both containers.
    first, second = ("model.keras", "model.h5")[:: 1 if IS_VERSION_3 else -1]
    record(root / "actor-critic", first, actor_critic)
    record(root / "normalised-actor", first, normalised_actor)
    record(root / "windows", second, windows)
    weights = "model.weights.h5" if IS_VERSION_3 else "weights.h5"
    settings = {"activation": "relu", "actions": 3}
    record(root / "weights", weights, q_network, settings)
    if not IS_VERSION_3:
        record(root / "tensorflow-weights", "weights", q_network, settings)
        record(root / "saved-model", "", q_network, settings)
        record_tensorflow_1(root / "tensorflow-1", settings)
