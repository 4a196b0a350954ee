"""What a job's episodes show: comparisons, groups, the sweep, the gate and warnings."""

from collections.abc import Iterator, Mapping, Sequence
from math import floor, log10

import numpy as np
from pydantic import JsonValue

from rollcast.policy.recipe import CustomWrapper, Recipe
from rollcast.rendering.result import (
    Comparison,
    EpisodeResult,
    GateResult,
    Group,
    GroupComparison,
    Result,
    SweepPoint,
)
from rollcast.rendering.spec import Gate, JobSpec, Sweep, value_text
from rollcast.rollout.episode import SUCCESS
from rollcast.rollout.statistics import Interval, iqm_across_runs, mean_interval
from rollcast_client.types import Array

Episodes = Sequence[EpisodeResult]

# Chance makes fewer wins in a row more than 5% of the time, and equal ones leave no interval.
_MIN_EQUAL_WINS = 6
_MAX_LISTED = 4
_ONE_EPISODE = "The gate rests on one episode. Play more with --episodes."


def analyse(spec: JobSpec, played: Mapping[str, Episodes], recipes: Mapping[str, Recipe]) -> Result:
    """Make a job's result from each variant's episodes, and the recipe that it played."""
    names, stride = list(played), spec.variant_count // len(spec.policies)
    at_each_value = [names[start::stride] for start in range(stride)]
    comparisons = [
        _compare(played[first], played[name]) for first, *others in at_each_value for name in others
    ]
    runs = {
        name: np.array([returns_of(played[run]) for run in group])
        for name, group in spec.groups.items()
    }
    result = Result.of(
        played.values(),
        comparisons=comparisons,
        groups=[_group(name, spec.groups[name], returns) for name, returns in runs.items()],
        group_comparisons=list(_compare_groups(runs)),
        warnings=[
            *_different_environments({name: recipes[name] for name in at_each_value[0]}),
            *_missing_successes(played),
            *([_ONE_EPISODE] if spec.gate and len(spec.seeds) == 1 else []),
        ],
    )
    sweep = list(_sweep_points(spec, spec.sweep, result, played)) if spec.sweep else []
    gate = _check_gate(spec.gate, result, names[:stride]) if spec.gate else None
    return result.model_copy(update={"sweep": sweep, "gate": gate})


def returns_of(episodes: Episodes) -> Array:
    return np.array([episode.episode_return for episode in episodes])


def _compare(ours: Episodes, theirs: Episodes) -> Comparison:
    policy, against = ours[0].policy, theirs[0].policy
    leads = returns_of(ours) - returns_of(theirs)
    wins, losses, count = int((leads > 0).sum()), int((leads < 0).sum()), len(leads)
    lead, (low, high) = float(leads.mean()), (interval := mean_interval(leads))
    if count > 1 and not leads.any():
        verdict = f"{policy} and {against} had equal returns in all {count} episodes."
    elif not leads.any():
        verdict = f"{policy} and {against} had equal returns in their one episode."
    elif np.allclose(leads, lead) and count < _MIN_EQUAL_WINS:
        verdict = _verdict(policy, against, lead, (None, None), "episodes")
    else:
        record = f", and wins {wins if lead >= 0 else losses} of {count} episodes"
        verdict = _verdict(policy, against, lead, interval, "episodes", record)
    return Comparison(
        policy=policy,
        against=against,
        mean_difference=lead,
        low=low,
        high=high,
        wins=wins,
        ties=count - wins - losses,
        losses=losses,
        verdict=verdict,
    )


def _verdict(
    first: str, second: str, lead: float, interval: Interval, units: str, record: str = ""
) -> str:
    """One sentence, which speaks of whichever is ahead."""
    ahead, behind, sign = (first, second, 1) if lead >= 0 else (second, first, -1)
    unsure = f"There are not enough {units} to tell whether {first} or {second} is better"
    if interval[0] is None:
        return f"{unsure}: {ahead} leads by {abs(lead):.4g}."
    low, high = sorted(sign * end for end in interval)
    amount, start, end = _rounded((abs(lead), low, high), high - low)
    evidence = f"leads by {amount} (95% interval {start} to {end}){record}"
    return (
        f"{ahead} is better than {behind}: it {evidence}."
        if low > 0
        else f"{unsure}: {ahead} {evidence}."
    )


def _rounded(numbers: Sequence[float], width: float) -> list[str]:
    """With the decimals that give an interval's width 3 digits."""
    decimals = min(max(2 - floor(log10(width)), 0), 6) if width else None
    return [f"{each:.5g}" if decimals is None else f"{each:.{decimals}f}" for each in numbers]


def _group(name: str, runs: Sequence[str], returns: Array) -> Group:
    iqm, (low, high) = iqm_across_runs(returns)
    return Group(
        name=name, runs=list(runs), mean=returns.mean(), iqm=iqm, iqm_low=low, iqm_high=high
    )


def _compare_groups(runs: Mapping[str, Array]) -> Iterator[GroupComparison]:
    names = list(runs)
    for first, other in ((names[0], name) for name in names[1:]):
        lead, interval = iqm_across_runs(runs[first], minus=runs[other])
        low, high = interval
        if low == high and not lead and low is not None:
            verdict = f"{first} and {other} had equal returns."
        else:
            verdict = _verdict(
                first, other, lead, interval, "runs or episodes", " in interquartile mean"
            )
        yield GroupComparison(
            group=first, against=other, iqm_difference=lead, low=low, high=high, verdict=verdict
        )


def _sweep_points(
    spec: JobSpec, sweep: Sweep, result: Result, played: Mapping[str, Episodes]
) -> Iterator[SweepPoint]:
    summaries, bases = {each.policy: each for each in result.ranking}, dict[str, Array]()
    for name, policy, value in spec.variants:
        returns = returns_of(played[name])
        changes = returns - bases.setdefault(policy, returns)
        low, high = mean_interval(changes)
        yield SweepPoint(
            **dict(summaries[name]) | {"policy": policy},
            field=sweep.field,
            value=value,
            change=changes.mean(),
            change_low=low,
            change_high=high,
        )


def _check_gate(gate: Gate, result: Result, judged: Sequence[str]) -> GateResult:
    """Judge the first group if there are groups, and otherwise the variants `judged`."""
    if result.groups:
        means = {result.groups[0].name: result.groups[0].mean}
        pairs = [(each.group, each.against, each.low) for each in result.group_comparisons]
    else:
        means = {each.policy: each.mean for each in result.ranking if each.policy in judged}
        pairs = [(each.policy, each.against, each.low) for each in result.comparisons]
    reasons = [
        f"The mean return of {name} is {mean:.6g}, which is below the minimum of {gate.min_mean:g}."
        for name, mean in means.items()
        if gate.min_mean is not None and mean < gate.min_mean
    ]
    if (allowed := gate.max_regression) is not None:
        for name, against, low in pairs:
            if low is None:
                unit = "run" if result.groups else "episode"
                reasons.append(f"One {unit} cannot show how much {name} may lose to {against}.")
            elif -low > allowed:
                reasons.append(
                    f"{name} may lose up to {-low:.4g} to {against}, and {allowed:g} is allowed."
                )
    return GateResult(passed=not reasons, reasons=reasons)


def _different_environments(recipes: Mapping[str, Recipe]) -> Iterator[str]:
    settings = {name: _settings(recipe) for name, recipe in recipes.items()}
    differences = []
    for key in dict.fromkeys(key for each in settings.values() for key in each):
        first_with: dict[str, str] = {}
        for name, each in settings.items():
            first_with.setdefault(value_text(each.get(key, "not set")), name)
        if len(first_with) > 1:
            listed = [f"{value} for {name}" for value, name in first_with.items()]
            differences.append(f"{key} is {', and '.join(listed[:_MAX_LISTED])}")
    if differences:
        yield (
            "The policies played in different environments, so their returns may not be "
            f"comparable: {'; '.join(differences)}."
        )


def _settings(recipe: Recipe) -> dict[str, JsonValue]:
    wrappers = [
        str(each)
        if isinstance(each, CustomWrapper)
        else f"{each!r}".replace(f"wrapper={each.wrapper!r}, ", "")
        for each in recipe.wrappers
    ]
    settings: dict[str, JsonValue] = {"the id": recipe.id, "the step limit": recipe.max_steps}
    settings["the list of wrappers"] = " ".join(wrappers) or None
    rules = recipe.atari.model_dump(mode="json") if recipe.atari else {}
    settings |= {f"the Atari rule {key}": value for key, value in rules.items()}
    settings = {key: value for key, value in settings.items() if value is not None}
    return settings | {f"the argument {key}": value for key, value in recipe.arguments.items()}


def _missing_successes(played: Mapping[str, Episodes]) -> Iterator[str]:
    for name, episodes in played.items():
        if 0 < (count := sum(SUCCESS not in each.info for each in episodes)) < len(episodes):
            yield (
                f"{count} of {len(episodes)} episodes of {name} ended with no {SUCCESS} in their "
                "info, and count as failures."
            )
