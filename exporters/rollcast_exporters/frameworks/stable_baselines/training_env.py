"""The recipe of the environments that a live model trains in."""

from collections.abc import Sequence

from rollcast.policy.recipe import Recipe
from rollcast_exporters.context import ExportContext
from rollcast_exporters.preprocessing.describe import (
    NoRecipeError,
    check_recipe,
    recipe_of,
    without_reward_normalization,
)
from rollcast_exporters.preprocessing.presets import AtariPreset, atari_wrapper
from rollcast_exporters.preprocessing.snapshot import Snapshot

_ATARI_WRAPPERS = [
    f"stable_baselines3.common.atari_wrappers:{name}"
    for name in (
        "StickyActionEnv",
        "NoopResetEnv",
        "MaxAndSkipEnv",
        "EpisodicLifeEnv",
        "FireResetEnv",
        "WarpFrame",
        "ClipRewardEnv",
        "AtariWrapper",
    )
]
_ADVICE = "env (a registered id, with env_kwargs and env_wrappers, or a function that makes one)"


def training_recipe(
    context: ExportContext, snapshots: Sequence[Snapshot]
) -> tuple[Recipe, AtariPreset | None]:
    """The recipe, and the Atari preset that stands for its wrappers.

    One that may make another environment is kept only if the user named the id, and with a note.
    """
    recipe, preset = Recipe(), None
    try:
        if not snapshots:
            raise NoRecipeError("its VecEnv does not show its environments")
        snapshot = without_reward_normalization(context, snapshots[0])
        if preset := _atari_preset(snapshot):
            snapshot = snapshot._replace(wrappers=())
        recipe, problems = recipe_of(context, snapshot)
        if any(_arguments(each) != _arguments(snapshots[0]) for each in snapshots):
            problems.append("its copies differ from each other")
        if problems:
            raise NoRecipeError(", and ".join(problems))
        check_recipe(context, recipe, snapshot)
    except NoRecipeError as error:
        if not context.env:
            context.note(
                f"No recipe rebuilds the training environment: {error}. "
                f"To play the policy, give {_ADVICE}."
            )
            return Recipe(), None
        context.note(
            f"{context.env} may differ from the training environment: {error}. "
            "Give what it lacks in env_kwargs and env_wrappers, or give a function as env."
        )
    return recipe, preset


def _arguments(snapshot: Snapshot) -> list[object]:
    layers = (snapshot.base, *snapshot.wrappers)
    return [snapshot.id, *((each.entry_point, each.arguments) for each in layers)]


def _atari_preset(snapshot: Snapshot) -> AtariPreset | None:
    """The preset, if the wrappers are AtariWrapper, or its parts in its order."""
    classes = [each.entry_point for each in snapshot.wrappers]
    if classes != [each for each in _ATARI_WRAPPERS if each in classes]:
        return None
    layers = {each.name: each for each in snapshot.wrappers}

    def read(wrapper: str, attribute: str, default: float) -> float:
        return layers[wrapper].attribute(attribute) if wrapper in layers else default

    size = int(read("WarpFrame", "width", 0))
    is_atari = snapshot.base.entry_point.startswith("ale_py.")
    if not (is_atari and size and size == read("WarpFrame", "height", 0)):
        return None
    preset = atari_wrapper(
        noop_max=int(read("NoopResetEnv", "noop_max", 0)),
        frame_skip=int(read("MaxAndSkipEnv", "_skip", 1)),
        screen_size=size,
        terminal_on_life_loss="EpisodicLifeEnv" in layers,
        action_repeat_probability=read("StickyActionEnv", "action_repeat_probability", 0),
    )
    fire = "FireResetEnv" in layers or "AtariWrapper" in layers
    return preset._replace(config=preset.config.model_copy(update={"fire": fire}))
