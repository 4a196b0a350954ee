"""Promoting, splitting and rolling back an alias, with checks of If-Match and of the spaces."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from itertools import combinations
from typing import NamedTuple

from rollcast.errors import ConflictError, InvalidInputError, NotFoundError, PreconditionFailedError
from rollcast.store.aliases import Alias, Cause, Target
from rollcast.store.policies import LATEST, PolicyRef, PolicyStore, check_alias, check_name
from rollcast.store.records import UnreadableError


class Moved(NamedTuple):
    """An alias's new target, and what the operator should know about the move."""

    target: Target
    warnings: list[str]


@dataclass(frozen=True)
class Rollout:
    """One request to move an alias. With `cause.forced`, living agents move too."""

    store: PolicyStore
    name: str
    alias: str
    cause: Cause
    if_match: str | None = None
    """An If-Match header, which the alias must satisfy."""
    check_spaces: bool = False
    """Whether a version with different spaces is refused. Otherwise it gets a warning."""

    def __post_init__(self) -> None:
        check_name(self.name)
        check_alias(self.alias)

    def point(self, label: str) -> Moved:
        """Point the alias at a version, or at the one that another alias means."""
        return self.point_at_upload(self._resolve(label, "version"))

    def point_at_upload(self, version: str) -> Moved:
        """Point the alias at a version that is known to have been stored."""
        return self._move(lambda _: Target(version=version))

    def split(self, weights: Mapping[str, float]) -> Moved:
        """Share the alias's agents between versions, each given by itself or by an alias."""
        labels: dict[str, str] = {}
        for label in weights:
            version = self._resolve(label, "weights")
            if (other := labels.setdefault(version, label)) != label:
                raise InvalidInputError(
                    f"weights: {other} and {label} are both version {version}.", field="weights"
                )
        shares = {version: weights[label] for version, label in labels.items() if weights[label]}
        if not shares:
            raise InvalidInputError("weights: At least one must be above 0.", field="weights")

        def choose(before: Alias | None) -> Target:
            # The version that was live stays the primary one until another is promoted.
            stays = before and before.version in shares and before.version
            first = stays or max(shares, key=shares.__getitem__)
            return Target(version=first, weights=shares if len(shares) > 1 else {})

        return self._move(choose)

    def roll_back(self) -> Moved:
        """End a split, or else go to the version before. Each rollback goes one further back.

        A forced rollback straight after a plain one goes no further: it moves the live agents.
        """
        current = self.store.target(PolicyRef(self.name, self.alias))
        if self.cause.forced and self._follows_plain_rollback():
            target, warnings = self.point(current.version)
            completed = "This has forced the last rollback. Repeat it to go further back."
            return Moved(target, [*warnings, completed])
        return self._move(lambda before: Target(version=self._earlier_version(before)))

    def remove(self) -> None:
        self.store.remove_alias(self.name, self.alias, self.cause, self.check_match)

    def check_match(self, current: Target | None) -> None:
        """Refuse if the alias is no longer what the operator saw."""
        if self.if_match is None:
            return
        tags = {tag.strip().removeprefix("W/").strip('"') for tag in self.if_match.split(",")}
        if not (current and tags & {"*", current.etag}):
            now = f"its ETag is {current.etag}" if current else "it does not exist"
            raise PreconditionFailedError(
                f"{self.name}@{self.alias} is not what If-Match expects: {now}. Somebody may have "
                f"moved it. See `rollcast policies show {self.name}`, and try again.",
                field="If-Match",
            )

    def _follows_plain_rollback(self) -> bool:
        changes = self.store.aliases.history(self.name).found.values()
        last = next((change for change in changes if change.alias == self.alias), None)
        return last is not None and last.action == "rollback" and not last.forced

    def _resolve(self, label: str, field: str) -> str:
        return self.store.resolve(PolicyRef(self.name, check_name(label, field)))

    def _move(self, choose: Callable[[Alias | None], Target]) -> Moved:
        warnings: list[str] = []

        def decide(before: Alias | None) -> Target:
            self.check_match(before)
            target = choose(before)
            warnings[:] = self._other_spaces(before, target)
            if warnings and self.check_spaces and not self.cause.forced:
                raise ConflictError(f"{warnings[0]} Use --force if the games are ready for it.")
            if before and before.weights and self.cause.action == "upload":
                warnings.append(f"This upload has ended the split of {self.name}@{self.alias}.")
            return target

        return Moved(self.store.move_alias(self.name, self.alias, decide, self.cause), warnings)

    def _other_spaces(self, before: Alias | None, target: Target) -> Iterator[str]:
        """Compare the target's versions with each other, and with the live one."""
        live = before or self.store.aliases.of_policies([self.name], LATEST).found.get(self.name)
        versions = dict.fromkeys([*([live.version] if live else []), *target.versions])
        for old, new in combinations(versions, 2):
            try:
                first, second = (self.store.describe(self.name, v).manifest for v in (old, new))
            except (UnreadableError, NotFoundError) as error:
                yield f"The spaces of {new} and {old} cannot be compared. {error}"
                continue
            if differences := list(second.differences_from(first)):
                yield (
                    f"The spaces of {self.name}@{new} differ from those of {old}: "
                    f"{'; '.join(differences)}. A game that suits one may fail with the other."
                )

    def _earlier_version(self, current: Alias | None) -> str:
        """The version before the current one, leaving out those that were rolled back."""
        changes = list(self.store.aliases.history(self.name).found.values())[::-1]
        path = []
        if self.alias == LATEST:  # Before there was a history, every upload went live.
            uploaded = {c.after.version for c in changes if c.after and c.action == "upload"}
            records = self.store.versions(self.name).found.values()
            began = changes[0].at if changes else None
            path = [
                each.version
                for each in sorted(records, key=lambda each: each.uploaded_at)
                if each.version not in uploaded and (not began or each.uploaded_at < began)
            ]

        def visit(target: Target | None, is_back: bool) -> None:
            if target is None or target.weights:
                return
            while is_back and target.version in path and path[-1] != target.version:
                path.pop()
            if path[-1:] != [target.version]:
                path.append(target.version)

        for change in changes:
            if change.alias == self.alias:
                visit(change.before, is_back=True)
                visit(change.after, is_back=change.action == "rollback")
        if current and current.weights:
            return path[-1] if path else current.version
        visit(current, is_back=True)
        if len(path) < 2:
            raise ConflictError(
                f"{self.name}@{self.alias} has no earlier version to go back to. "
                "Name one with --to."
            )
        return path[-2]
