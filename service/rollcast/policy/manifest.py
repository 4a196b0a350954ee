"""The manifest, which a policy file holds as JSON."""

from collections.abc import Iterator
from statistics import fmean
from typing import Annotated, Any, Final, Literal, Self, get_args

from pydantic import ConfigDict, Field, model_validator

from rollcast.policy.distributions import ActionDistribution, Categorical, EpsilonGreedy, Gaussian
from rollcast.policy.pipeline import InputPipeline
from rollcast.policy.recipe import Recipe
from rollcast.policy.spaces import (
    MAX_ELEMENTS,
    ActionSpace,
    Box,
    Discrete,
    MultiDiscrete,
    Space,
    leaves,
)
from rollcast.utils.model import FrozenModel, is_absent
from rollcast_client.types import Mode

FORMAT_VERSION: Final = 2

FormatVersion = Literal[1, 2]
Kind = Literal["policy", "reward_model"]
Reference = Literal["framework", "original_file", "own_module", "reconstruction"]
Verdict = Literal["better", "no_better", "inconclusive"]


def _one_variant_per_format(schema: dict[str, Any]) -> None:
    """Describe each format as a variant of its own, so that format 1 keeps its released schema."""
    properties = schema.pop("properties")
    shared = {key: schema.pop(key) for key in ("type", "required", "additionalProperties")}
    schema["oneOf"] = []
    for version in get_args(FormatVersion):
        tag = {"format_version": {"type": "integer", "const": version, "default": version}}
        required = shared["required"] + ["format_version"] * (version > 1)
        schema["oneOf"].append(shared | {"properties": properties | tag, "required": required})


class Assumption(FrozenModel):
    """A setting that the checkpoint cannot tell. `--set key=value` changes it."""

    key: str
    value: str
    reason: str


class CandidateScore(FrozenModel):
    """How one combination of the settings that the checkpoint cannot tell has played."""

    settings: dict[str, str]
    outcome: Literal["chosen", "tied", "lost", "failed"]
    mean_return: float | None = None
    random_return: float | None = None
    """A random policy's mean on the same seeds, and within the same `max_steps`."""
    episodes: int = 0
    max_steps: int = 0
    error: str | None = None


class Provenance(FrozenModel):
    """Where a policy came from, and what its export read, assumed and was told."""

    framework: str
    algorithm: str
    source: str
    source_sha256: str
    read: tuple[str, ...] = ()
    assumed: tuple[Assumption, ...] = ()
    overridden: dict[str, str] = Field(default_factory=dict)
    notes: tuple[str, ...] = ()
    candidates: tuple[CandidateScore, ...] = Field((), exclude_if=is_absent)


class GraphCheck(FrozenModel):
    """The export's comparison of the graph with the source network."""

    sequence: Literal["played", "synthetic"]
    rows: int
    batch_sizes: tuple[int, ...]
    largest_error: float
    compared_with: Reference | None = Field(None, exclude_if=is_absent)
    """A match with Rollcast's own `reconstruction` does not show that the file was read rightly."""


class RandomBaseline(FrozenModel):
    """The returns of the policy and of a random one on seeds 0, 1, ..., within `max_steps`."""

    returns: Annotated[tuple[float, ...], Field(min_length=1)]
    random_returns: Annotated[tuple[float, ...], Field(min_length=1)]
    max_steps: int
    cut_short: int
    """How many of the policy's episodes had not ended by then."""
    verdict: Verdict
    """`inconclusive` if it was no better that far, but its rewards may come later."""
    warning: str | None = None
    """What the user must be told, if the verdict is `no_better`."""

    @property
    def summary(self) -> str:
        """The comparison in words."""
        limit = f" of at most {self.max_steps} steps" if self.cut_short else ""
        return (
            f"a mean of {fmean(self.returns):.5g} in {len(self.returns)} episodes{limit}, "
            f"where a random policy has {fmean(self.random_returns):.5g}"
        )


class PlayCheck(FrozenModel):
    """The trial of an export: its first episode, and more beside a random policy.

    Only this can show a wrong pipeline.
    """

    environment: str
    seed: int
    mode: Mode
    score: float
    steps: int
    ended_by: str
    baseline: RandomBaseline | None = Field(None, exclude_if=is_absent)


class Manifest(FrozenModel):
    """Everything about a policy that its graph does not say."""

    model_config = ConfigDict(json_schema_extra=_one_variant_per_format)

    format_version: FormatVersion = 1
    kind: Kind = "policy"
    """A reward model's `action` is the reward that it predicts."""
    observation_space: Space
    action_space: ActionSpace
    action_names: tuple[str, ...] | None = None
    environment: Recipe = Field(default_factory=Recipe)
    pipeline: Annotated[tuple[InputPipeline, ...], Field(min_length=1, max_length=256)] = (
        InputPipeline(),
    )
    state_size: Annotated[int, Field(ge=0, le=MAX_ELEMENTS)] = 0
    """The width of the graph's `state` input; 0 if it is not recurrent."""
    takes_mask: bool = False
    mask_is_optional: bool = False
    masked_branches: MultiDiscrete | None = Field(None, exclude_if=is_absent)
    """What the mask covers, if the action is one vector of continuous and then discrete parts."""
    choice: ActionDistribution
    default_mode: Mode = "greedy"
    provenance: Provenance
    checked: GraphCheck | None = None
    played: PlayCheck | None = None

    @property
    def masked_space(self) -> ActionSpace:
        """The choices that a mask allows or forbids."""
        return self.masked_branches or self.action_space

    @property
    def warning(self) -> str | None:
        """The trial's warning, if it gave one."""
        return self.played.baseline.warning if self.played and self.played.baseline else None

    def differences_from(self, other: "Manifest") -> Iterator[str]:
        """What a game would notice if this policy took the place of `other`."""
        if self.kind != other.kind:
            yield f"it is a {self.kind.replace('_', ' ')}"
        ours, theirs = (
            {key: (leaf.spec.dtype.kind, leaf.spec.shape, leaf.spec.choices) for key, leaf in each}
            for each in (leaves(manifest.observation_space).items() for manifest in (self, other))
        )
        if ours != theirs:
            yield f"it observes {self.observation_space}, not {other.observation_space}"
        if str(self.action_space) != str(other.action_space):
            yield f"its actions are {self.action_space}, not {other.action_space}"
        elif self.action_space != other.action_space:
            yield "its actions have other bounds"
        if other.takes_mask and not self.takes_mask:
            yield "it takes no action mask"
        elif self.needs_mask and not other.needs_mask:
            yield "it needs an action mask"

    @property
    def needs_mask(self) -> bool:
        return self.takes_mask and not self.mask_is_optional

    @model_validator(mode="after")
    def _format_has_the_fields(self) -> Self:
        compared_with = self.checked and self.checked.compared_with
        baseline = self.played and self.played.baseline
        if self.format_version == 1 and (self.provenance.candidates or compared_with or baseline):
            raise ValueError("candidates, compared_with and baseline need format 2")
        if self.format_version == 1 and self.masked_branches:
            raise ValueError("masked_branches needs format 2")
        if self.format_version < self.environment.format_version:
            raise ValueError("action_delay, observation_noise and custom wrappers need format 2")
        return self

    @model_validator(mode="after")
    def _choice_fits_the_actions(self) -> Self:
        continuous = isinstance(self.action_space, Box)
        fits = {
            Gaussian: continuous,
            Categorical: not continuous,
            EpsilonGreedy: isinstance(self.action_space, Discrete) and not self.takes_mask,
        }
        if not fits.get(type(self.choice), True):
            raise ValueError(f"the {self.choice.rule} rule cannot choose from {self.action_space}")
        if self.takes_mask and isinstance(self.masked_space, Box):
            raise ValueError("continuous actions cannot be masked")
        return self
