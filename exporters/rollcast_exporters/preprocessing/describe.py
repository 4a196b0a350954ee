"""Finding the recipe of an environment that exists already, and checking that it rebuilds it."""

import pickle
import random
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from copy import deepcopy
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from gymnasium.utils.env_checker import data_equivalence

from rollcast.envs.backends.base import Env
from rollcast.envs.factory import EnvFactory
from rollcast.errors import format_error
from rollcast.policy.recipe import CustomWrapper, Recipe
from rollcast.rollout.sources import ActiveEnvs, RandomSource
from rollcast_exporters.context import ExportContext, FunctionEnv
from rollcast_exporters.preprocessing.snapshot import Layer, Snapshot, layers_of, take_snapshot

_STEPS = 200
_TIME_LIMIT = "gymnasium.wrappers:TimeLimit"
_NORMALIZE_REWARD = "gymnasium.wrappers:NormalizeReward"


class NoRecipeError(Exception):
    """No recipe is known to rebuild an environment. The message is a clause that says why."""


def describe_function(context: ExportContext, factory: EnvFactory) -> FunctionEnv:
    """Find the recipe of a function's environment, by playing the same actions in both."""
    # Neither is touched until there are two: the function may return one that is in use.
    first, second = factory.make(), factory.make()
    with first, second:
        snapshot = take_snapshot(first)
        names = tuple(layer.name for layer in snapshot.wrappers)
        try:
            with _as_no_recipe():
                recipe, problems = recipe_of(context, snapshot)
                if problems:
                    raise NoRecipeError(problems[0])
                with _rebuild(context, recipe, snapshot) as rebuilt:
                    _compare_play(context, first, second, rebuilt, "it plays differently")
        except NoRecipeError as error:
            recipe = Recipe()
            context.note(
                f"The policy names no environment, because no recipe rebuilds that of "
                f"{factory.id}: {error}. To play it, give the function as env again. To record "
                "one, export with a registered id as env, and with env_kwargs and env_wrappers."
            )
    return FunctionEnv(recipe, names, context.take_notes())


def recipe_of(context: ExportContext, snapshot: Snapshot) -> tuple[Recipe, list[str]]:
    """The nearest recipe, and what it leaves out. The user's id and wrappers fill its gaps."""
    base = snapshot.base
    recipe = Recipe(id=snapshot.id, arguments=base.arguments)
    problems = [base.problem] if base.problem else []
    if snapshot.id is None:
        if not context.env:
            return recipe, problems
        with _as_no_recipe():
            named = Recipe(id=context.env)
            factory = EnvFactory.resolve(named, context.allow_list, kwargs=context.env_kwargs)
        recipe, problems = factory.recipe, []
    own, usual_limit = _outer_layers(context, recipe, snapshot)
    limit, own = _split_limit(own)
    if usual_limit and not limit:
        problems.append(f"it lacks the step limit of {recipe.id}")
    wrappers = []
    for layer in own:
        given = context.own_wrapper(layer.name, layer.arguments)
        if layer.problem and not given:
            problems.append(layer.problem)
        elif given and layer.problem:
            wrappers.append(given)
        else:
            wrappers.append(CustomWrapper(entry_point=layer.entry_point, arguments=layer.arguments))
    changes = {"max_steps": None if limit == usual_limit else limit, "wrappers": tuple(wrappers)}
    context.allow_list = context.allow_list.with_own_env(None, wrappers, recipe.arguments)
    return recipe.model_copy(update=changes), problems


def check_recipe(context: ExportContext, recipe: Recipe, snapshot: Snapshot) -> None:
    """Raise `NoRecipeError` unless a recipe rebuilds an environment that must not be stepped.

    A new environment is given the attributes in which the snapshot differs from it. That must not
    change how it plays.
    """
    with _as_no_recipe(), ExitStack() as stack:
        first, second, changed = (
            stack.enter_context(_rebuild(context, recipe, snapshot)) for _ in range(3)
        )
        for env in (first, second, changed):
            _seed_globals()
            env.reset(seed=0)
        names = _copy_attributes(snapshot, take_snapshot(first), changed)
        reason = f"it plays differently from a new one (these differ: {', '.join(names[:8])})"
        _compare_play(context, first, second, changed, reason)


def without_reward_normalization(context: ExportContext, snapshot: Snapshot) -> Snapshot:
    """The snapshot without NormalizeReward, which only training needs."""
    kept = tuple(each for each in snapshot.wrappers if each.entry_point != _NORMALIZE_REWARD)
    if kept != snapshot.wrappers:
        context.note("NormalizeReward only shaped training, so it is left out. Returns are raw.")
    return snapshot._replace(wrappers=kept)


@contextmanager
def preserved_generators() -> Iterator[None]:
    """Leave the global random generators as they were, so that a training run is not changed."""
    python, numpy = random.getstate(), np.random.get_state()  # noqa: NPY002
    gpus = range(torch.cuda.device_count()) if torch.cuda.is_initialized() else ()
    try:
        with torch.random.fork_rng(list(gpus)):
            yield
    finally:
        random.setstate(python)
        np.random.set_state(numpy)  # noqa: NPY002


def _outer_layers(
    context: ExportContext, recipe: Recipe, snapshot: Snapshot
) -> tuple[Sequence[Layer], int | None]:
    """The wrappers that the id's entry point does not add itself, and the id's own step limit."""
    allow_list = context.allow_list.with_own_env(None, (), recipe.arguments)
    with _as_no_recipe(), EnvFactory.resolve(recipe, allow_list).make() as env:
        built_in = list(take_snapshot(env).wrappers)
    limit = None
    while built_in and built_in[-1].entry_point == _TIME_LIMIT:
        limit = _split_limit([built_in.pop()])[0]
    if _classes(snapshot.wrappers[: len(built_in)]) != _classes(built_in):
        return snapshot.wrappers, limit
    return snapshot.wrappers[len(built_in) :], limit


def _split_limit(layers: Sequence[Layer]) -> tuple[int | None, Sequence[Layer]]:
    """The step limit that the innermost layers set, and the layers outside those."""
    if not layers or layers[0].entry_point != _TIME_LIMIT:
        return None, layers
    own = int(layers[0].attribute("_max_episode_steps"))
    limit, rest = _split_limit(layers[1:])
    return min(own, limit or own), rest


def _classes(layers: Sequence[Layer]) -> list[str]:
    return [each.entry_point for each in layers if each.entry_point != _TIME_LIMIT]


def _rebuild(context: ExportContext, recipe: Recipe, snapshot: Snapshot) -> Env:
    factory = EnvFactory.resolve(recipe, context.allow_list)
    if snapshot.id and factory.id != snapshot.id:
        raise NoRecipeError(f"Rollcast plays {factory.id} for {snapshot.id}")
    _seed_globals()
    env = factory.make()
    if _classes(take_snapshot(env).wrappers) != _classes(snapshot.wrappers):
        env.close()
        raise NoRecipeError(f"{factory.id} comes out with other wrappers")
    for layer in snapshot.wrappers:
        if layer.is_inferred and layer.arguments:
            context.note(f"The arguments of {layer.name} were read from its attributes.")
    return env


def _copy_attributes(snapshot: Snapshot, fresh: Snapshot, env: Env) -> list[str]:
    """Give `env` the snapshot's attributes where they differ from a new one's, and name them."""

    def layers(of: Snapshot) -> list[Layer]:
        return [each for each in (of.base, *of.wrappers) if each.entry_point != _TIME_LIMIT]

    targets = [each for each in layers_of(env) if type(each) is not gym.wrappers.TimeLimit]
    rows = zip(layers(snapshot), layers(fresh), layers(take_snapshot(env)), targets, strict=True)
    names = []
    for wanted, usual, own, target in rows:
        for name, value in (
            wanted.attributes.items() if own.entry_point == wanted.entry_point else ()
        ):
            # What differs between two new ones may be a handle to the original's simulator.
            is_changed = value != own.attributes.get(name) == usual.attributes.get(name)
            if is_changed and hasattr(target, name):
                vars(target)[name] = pickle.loads(value)
                names.append(name)
    return names


def _compare_play(context: ExportContext, first: Env, second: Env, other: Env, reason: str) -> None:
    """Raise `NoRecipeError` if `other` plays unlike `first`, and `second` plays like it."""
    if first.observation_space != other.observation_space:
        raise NoRecipeError("it comes out with another observation space")
    if first.action_space != other.action_space:
        raise NoRecipeError("it comes out with another action space")
    played = _play(first)
    if data_equivalence(played, _play(other), exact=True):
        return
    if data_equivalence(played, _play(second), exact=True):
        raise NoRecipeError(reason)
    context.note("The environment does not repeat on a seed, so its recipe could not be checked.")


def _play(env: Env) -> list[Any]:
    """The observations, rewards and endings that seeded random actions give."""
    _seed_globals()
    source, is_over = RandomSource([env], [0], 1), True
    seen: list[Any] = []
    for step in range(_STEPS):
        if is_over:
            observation, info = env.reset(seed=step)
            seen.append(deepcopy(observation))
        columns: dict[str, Any] = {}
        source.act(ActiveEnvs([env], [observation], [info]), columns)
        action = columns["actions"][0]
        observation, reward, terminated, truncated, info = env.step(
            action if action.ndim else action.item()
        )
        is_over = bool(terminated or truncated)
        seen.append((deepcopy(observation), float(reward), is_over))
    return seen


def _seed_globals() -> None:
    """Seed the global generators, which some environments use. The export restores them."""
    random.seed(0)
    np.random.seed(0)  # noqa: NPY002


@contextmanager
def _as_no_recipe() -> Iterator[None]:
    """Turn any failure of the user's environment into `NoRecipeError`, so the export goes on."""
    try:
        yield
    except NoRecipeError:
        raise
    except Exception as error:
        raise NoRecipeError(f"rebuilding it fails ({format_error(error).strip('.')})") from error
