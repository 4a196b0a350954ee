"""A model's run, put together as its surroundings."""

from rollcast.policy.recipe import GridView
from rollcast.policy.spaces import Space, leaves
from rollcast_exporters.context import Context
from rollcast_exporters.scene import guess_env_id, is_atari, set_scene
from rollcast_exporters.surroundings import Surroundings
from rollcast_exporters.zoo.normalization import find_statistics
from rollcast_exporters.zoo.observations import build_pipeline, infer_wrappers
from rollcast_exporters.zoo.run import Run
from rollcast_exporters.zoo.wrappers import Wrapping

_FLAT_GRID_VIEWS: dict[tuple[int, ...], GridView] = {
    (2739,): GridView(view="flat_27"),
    (2835,): GridView(view="flat"),
}


def zoo_surroundings(
    context: Context, trained: Space, *, shows_normalizing: bool | None
) -> Surroundings:
    run = Run.beside_checkpoint(context)
    statistics = find_statistics(run, shows_normalizing, context)
    wrapping = _wrapping(trained, run, context)
    scene = set_scene(context, wrapping.recipe)
    if wrapping.frame_stack == 1 and wrapping.time_feature is None:
        infer_wrappers(wrapping, scene, trained, context)
    return Surroundings(scene, *build_pipeline(trained, wrapping, scene, statistics, context))


def _wrapping(trained: Space, run: Run, context: Context) -> Wrapping:
    env_id = run.arguments.get("env") or guess_env_id(context)
    wrapping = Wrapping(env_id, run.env_arguments)
    wrapping.frame_stack = int((run.config or {}).get("frame_stack") or 1)
    for name, arguments in run.wrappers("env_wrapper") + run.wrappers("vec_env_wrapper"):
        wrapping.add(name, arguments, context)
    shape, *others = (leaf.spec.shape for leaf in leaves(trained).values())
    if others or wrapping.steps:
        return wrapping
    if (context.env or env_id or "").startswith(("MiniGrid-", "BabyAI-")):
        wrapping.simulator.append(_FLAT_GRID_VIEWS.get(shape, GridView(view="image")))
    elif len(shape) == 3 and shape[1] in (shape[0], shape[2]) and is_atari(context, env_id):
        reason = "the network takes square frames of an Atari game"
        if context.assume("atari_wrapper", True, reason):
            wrapping.add_atari(screen_size=shape[1])
    return wrapping
