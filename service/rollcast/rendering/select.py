"""A job's second stage: choose the episodes to keep."""

from collections.abc import Iterable

from rollcast.rollout.episode import Episode


def select(
    episodes: Iterable[tuple[str, Episode]], policy: str, *, worst: bool = False
) -> dict[str, Episode]:
    """Return each policy's episode on the seed where `policy` did best, or worst.

    `episodes` come in the order of `evaluate`, so a tie goes to the lowest seed. Only the kept
    ones stay in memory. A search ends on the episode that qualifies, which is therefore its best.
    """
    sign = -1 if worst else 1
    kept: dict[str, Episode] = {}
    for name, episode in episodes:
        if name != policy:
            if episode.seed == kept[policy].seed:
                kept[name] = episode
        elif not kept or sign * episode.episode_return > sign * kept[policy].episode_return:
            kept[policy] = episode
    return kept
