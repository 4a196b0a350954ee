"""The entry point for inferring preprocessing, and the inference of the recipe."""

from dataclasses import replace

from rollcast.envs.backends.atari import AtariBackend, id_settings
from rollcast.envs.backends.base import EnvBackend
from rollcast.envs.backends.retro import RetroBackend
from rollcast.policy.recipe import Recipe
from rollcast.policy.spaces import leaves
from rollcast.policy.transforms import Transform
from rollcast_exporters.context import FRAMEWORK_DEFAULT, ExportContext
from rollcast_exporters.preprocessing import presets
from rollcast_exporters.preprocessing.env import (
    backend_of,
    changes_observations,
    guess_atari_id,
    guess_env_id,
    resolve_env,
)
from rollcast_exporters.preprocessing.pipeline import infer_pipeline
from rollcast_exporters.preprocessing.spec import (
    ImageInput,
    ObservationSetup,
    TrainingSetup,
    VectorInput,
)
from rollcast_exporters.preprocessing.statistics import load_statistics
from rollcast_exporters.preprocessing.user_pipeline import user_steps, with_user_steps


def infer_preprocessing(context: ExportContext, setup: TrainingSetup) -> ObservationSetup:
    """Complete what an importer knows with the environment's sizes and the user's settings."""
    statistics = load_statistics(context, setup.normalization)
    given = user_steps(context)
    recipe, frame_steps = _infer_recipe(context, setup)
    env = resolve_env(context, recipe)
    if given is None:
        env = replace(env, steps=env.steps + frame_steps)
    else:
        setup = with_user_steps(context, setup, env, given)
    return infer_pipeline(context, setup, env, statistics)


def _infer_recipe(
    context: ExportContext, setup: TrainingSetup
) -> tuple[Recipe, tuple[Transform, ...]]:
    """The recipe, and the steps that turn its environment's screen into a frame."""
    target, env_id = setup.network_input, setup.recipe.id
    if context.function:
        return setup.recipe, ()
    if setup.guess_env:
        env_id = env_id or guess_env_id(context)
    if isinstance(target, ImageInput) and not env_id:
        env_id = guess_atari_id(context, presets.ATARI_PRESETS[target.atari_preset].id_suffix)
    recipe, backend = setup.recipe.model_copy(update={"id": env_id}), backend_of(context, env_id)
    is_asked = setup.atari_wrapper or context.overrides.keys() & {"atari_wrapper", "atari_preset"}
    if not is_asked and changes_observations(context, recipe):
        return recipe, ()  # The user's wrappers take the place of the usual ones.
    if isinstance(target, ImageInput) and isinstance(backend, RetroBackend):
        return presets.retro_recipe(env_id, target.actions), presets.GRAY_FRAME
    if preset := _atari_preset(context, setup, backend):
        if preset.keeps_env_skip:
            recipe = _with_env_skip(context, setup, recipe, preset.config.frame_skip)
        return recipe.model_copy(update={"atari": preset.config}), preset.steps
    shape = _unexplained_shape(setup)
    if shape is not None and (context.env or env_id or "").startswith(("MiniGrid-", "BabyAI-")):
        wrappers = (*recipe.wrappers, presets.grid_view(shape))
        recipe = recipe.model_copy(update={"wrappers": wrappers})
    return recipe, ()


def _with_env_skip(
    context: ExportContext, setup: TrainingSetup, recipe: Recipe, wrapper_skip: int
) -> Recipe:
    """The recipe with the id's own frame skip, which applies under the wrapper's skip."""
    # An id in the file's name is only a guess, so --env comes before it.
    trained_on = setup.recipe.id or context.env or recipe.id or ""
    skip = id_settings(trained_on).get("frameskip", 1)
    if skip == 1 or "frameskip" in recipe.arguments | context.env_kwargs:
        return recipe
    skip = skip if isinstance(skip, int) else list(skip)
    if not (setup.recipe.id and setup.atari_wrapper):
        frames = skip * wrapper_skip if isinstance(skip, int) else "several times as many"
        reason = (
            f"{trained_on} skips frames itself, so make_atari_env trains at {frames} frames per "
            f"decision; for {wrapper_skip}, as under AtariPreprocessing, set it to 1"
        )
        context.assume("env.frameskip", str(skip), reason)
    return recipe.model_copy(update={"arguments": recipe.arguments | {"frameskip": skip}})


def _atari_preset(
    context: ExportContext, setup: TrainingSetup, backend: EnvBackend | None
) -> presets.AtariPreset | None:
    target, is_atari = setup.network_input, isinstance(backend, AtariBackend)
    # A network over frames is taken to play Atari, unless something shows another game.
    may_be_atari = is_atari or not (backend or "pipeline" in context.overrides)
    default = target.atari_preset if isinstance(target, ImageInput) and may_be_atari else ""
    if not (is_atari or default or setup.atari_wrapper):
        return None
    shape, size = _unexplained_shape(setup) or (), presets.FRAME_SIZE
    is_named = "atari_preset" in context.overrides
    if len(shape) == 3 and shape[1] in (shape[0], shape[2]) and not is_named:
        reason, size = "the network takes square frames of an Atari game", shape[1]
        is_wrapped = context.assume("atari_wrapper", True, reason)
    else:
        is_wrapped = context.setting(
            "atari_wrapper", bool(default or setup.atari_wrapper or is_named)
        )
    if not is_wrapped:
        return None
    names = list(presets.ATARI_PRESETS)
    if default:
        context.assume("atari_preset", default, FRAMEWORK_DEFAULT, choices=names)
    if name := context.setting("atari_preset", default, choices=names):
        return presets.ATARI_PRESETS[name]
    return setup.atari_wrapper or presets.atari_wrapper(screen_size=size)


def _unexplained_shape(setup: TrainingSetup) -> tuple[int, ...] | None:
    """The shape of the network's only input, if it is recorded and no wrapper accounts for it."""
    target = setup.network_input
    if isinstance(target, VectorInput | ImageInput | None):
        return None
    first, *others = leaves(target).values()
    is_explained = setup.steps or setup.atari_wrapper or setup.observation_space
    return None if others or is_explained else first.spec.shape
