"""Putting a saved model and its run together as a `Source`."""

from rollcast.policy.spaces import Box
from rollcast_exporters.context import Context
from rollcast_exporters.frameworks.sb3.networks import network_for
from rollcast_exporters.frameworks.sb3.normalization import find_statistics
from rollcast_exporters.frameworks.sb3.observations import build_pipeline, infer_wrappers
from rollcast_exporters.frameworks.sb3.rebuild import rebuild_policy
from rollcast_exporters.frameworks.sb3.run import Run
from rollcast_exporters.frameworks.sb3.saved import SavedModel
from rollcast_exporters.frameworks.sb3.wrappers import Wrapping
from rollcast_exporters.scene import guess_env_id, is_atari, set_scene
from rollcast_exporters.source import Source


def read(context: Context) -> Source:
    saved = SavedModel(context.checkpoint)
    network = network_for(rebuild_policy(saved, context), saved)
    run = Run.beside_checkpoint(context)
    statistics = find_statistics(saved, run, context)
    wrapping = _wrapping(saved, run, context)
    scene = set_scene(context, wrapping.recipe)
    if run.config is None:
        infer_wrappers(wrapping, scene, saved.observation_space, context)
    space, pipeline = build_pipeline(saved.observation_space, wrapping, scene, statistics, context)
    return Source(
        algorithm=network.algorithm,
        network=network,
        observation_space=space,
        action_space=saved.action_space,
        action_names=scene.action_names,
        recipe=scene.recipe,
        pipeline=pipeline,
        choice=network.choice,
        # As the zoo plays: a greedy Atari agent can loop for ever.
        default_mode="sample" if wrapping.atari else "greedy",
        state_size=network.state_size,
        takes_mask=network.takes_mask,
        predict=network.predict,
    )


def _wrapping(saved: SavedModel, run: Run, context: Context) -> Wrapping:
    env_id = run.arguments.get("env") or guess_env_id(context)
    wrapping = Wrapping(env_id, run.env_arguments)
    if run.config is not None:
        wrapping.frame_stack = int(run.config.get("frame_stack") or 1)
        for name, arguments in run.wrappers("env_wrapper") + run.wrappers("vec_env_wrapper"):
            wrapping.add(name, arguments, context)
    match saved.observation_space:
        case Box(shape=(_, height, width)) if height == width and not wrapping.steps:
            reason = "the network takes square frames of an Atari game"
            if is_atari(context, env_id) and context.assume("atari_wrapper", True, reason):
                wrapping.add_atari(screen_size=height)
    return wrapping
