"""Promoting a version, perhaps only once it has passed a gate on the server."""

from collections.abc import Callable, Mapping
from itertools import chain, islice
from typing import TYPE_CHECKING, Any

from rollcast_client.errors import InvalidInputError, NotFoundError, RollcastError

if TYPE_CHECKING:
    from rollcast_client.http_client import Document, HttpClient

EPISODES = 100
RECORDINGS = 20

_MAX_CONSIDERED_RECORDINGS = 1000
_MIN_RECORDED_STEPS = 100
_FOR_REPLAYS = ("recording", "tolerance")


class Promotion:
    """The gate that a version must pass before an alias moves. See `HttpClient.promote`."""

    def __init__(self, client: "HttpClient", policy: str, alias: str) -> None:
        self._client, self._alias, candidate = client, alias, client.policy(policy)
        self.name, self.version = candidate["name"], candidate["version"]
        self.etag: str | None = None
        self.jobs: list[Document] = []
        live = []
        if alias in candidate["aliases"]:
            current = client.policy(f"{self.name}@{alias}")
            self.etag = current.get("etag")
            live = [current["version"], *current.get("splits", {}).get(alias, ())]
        self._baselines = [f"{self.name}@{v}" for v in dict.fromkeys(live) if v != self.version]

    def judge(
        self,
        gate: Mapping[str, float | None],
        fields: Mapping[str, Any],
        recordings: int | None,
        on_progress: "Callable[[Document], None] | None",
    ) -> list[str]:
        """Run the gate's jobs, and return the reasons for which it fails."""
        on_returns = {key: value for key, value in gate.items() if value is not None}
        minimum = on_returns.pop("min_agreement", None)
        for_replays = {key: fields[key] for key in (*_FOR_REPLAYS, "max_steps") if key in fields}
        for_play = {key: value for key, value in fields.items() if key not in _FOR_REPLAYS}
        unused = {*fields, *(["recordings"] if recordings else [])}
        unused -= {*for_play} if on_returns else set()
        unused -= {*for_replays, "recordings"} if minimum is not None else set()
        if unused:
            field = min(unused)
            is_for_replays = field in (*_FOR_REPLAYS, "recordings")
            needed = "min_agreement" if is_for_replays else "min_mean or max_regression"
            raise InvalidInputError(f"{field}: needs a gate with {needed}", field=field)
        if "max_regression" in on_returns:
            self._require_baselines()

        def run(specs: list[dict[str, Any]]) -> "list[Document]":
            policy, results = f"{self.name}@{self.version}", []
            for job_id in [self._client.submit(policy, video=None, **s)["id"] for s in specs]:
                self.jobs.append(job := self._client.wait(job_id, on_progress))
                if job["result"] is None:
                    raise RollcastError(
                        f"The gate's job {job_id} ended as {job['status']}, so nothing was "
                        f"promoted. {job['error'] or ''}"
                    )
                results.append(job["result"])
            return results

        reasons: list[str] = []
        if minimum is not None:
            named = for_replays.get("recording")
            ids = [named] if named else self._choose_recordings(recordings or RECORDINGS)
            replays = [r["replay"] for r in run([for_replays | {"recording": i} for i in ids])]
            steps = sum(each["steps"] for each in replays)
            agreement = (steps - sum(each["differing_steps"] for each in replays)) / steps
            if agreement < minimum:
                reasons.append(
                    f"The agreement over {steps:,} recorded steps is {agreement:.6g}, which is "
                    f"below the minimum of {minimum:g}."
                )
            elif steps < _MIN_RECORDED_STEPS and not named:
                reasons.append(
                    f"The recordings have {steps} steps, which are too few to judge by. "
                    f"Replay more of them, to reach {_MIN_RECORDED_STEPS}."
                )
        if on_returns:
            spec = {"episodes": EPISODES, "compare": self._baselines, "gate": on_returns} | for_play
            reasons += run([spec])[0]["gate"]["reasons"]
        return reasons

    def _require_baselines(self) -> None:
        if not self._baselines:
            raise InvalidInputError(
                f"{self.name}@{self._alias} has no other version to compare {self.version} with."
            )

    def _choose_recordings(self, count: int) -> list[str]:
        """Prefer the newest whole episodes, then the longest, over one-step probes."""
        self._require_baselines()
        limit = max(count, _MAX_CONSIDERED_RECORDINGS)
        found = chain.from_iterable(
            islice(self._client.recordings(r), limit) for r in self._baselines
        )
        ranked = sorted(found, key=_replay_priority, reverse=True)
        if not (ids := [each["id"] for each in ranked[:count]]):
            raise NotFoundError(
                f"There are no recordings of {' or '.join(self._baselines)}. "
                "A server makes them with --record."
            )
        return ids


def _replay_priority(recording: "Document") -> tuple[bool, int, str]:
    is_whole = recording["ended_by"] in ("reset", "leave")
    return is_whole, 0 if is_whole else recording["steps"], recording["id"]
