"""A job's second stage: choose the episodes to keep."""

from collections.abc import Iterable

from rollcast.rendering.ranges import PlayedEpisode


def select(
    episodes: Iterable[PlayedEpisode], policy: str, *, worst: bool = False
) -> dict[str, PlayedEpisode]:
    """Return each policy's episode on the seed where `policy` did best, or worst.

    `episodes` come in the order of their numbers, so a tie goes to the lowest seed. Only the kept
    ones stay in memory. A search ends on the episode that qualifies, which is therefore its best.
    """
    sign = -1 if worst else 1
    kept: dict[str, PlayedEpisode] = {}
    for episode in episodes:
        result, best = episode.result, kept.get(policy, episode).result
        if result.policy != policy:
            if result.seed == best.seed:
                kept[result.policy] = episode
        elif not kept or sign * result.episode_return > sign * best.episode_return:
            kept[policy] = episode
    return kept
