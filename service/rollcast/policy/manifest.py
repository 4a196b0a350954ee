"""The manifest, which a policy file holds as JSON."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from rollcast.policy.distributions import ActionDistribution, Categorical, EpsilonGreedy, Gaussian
from rollcast.policy.pipeline import InputPipeline
from rollcast.policy.recipe import Recipe
from rollcast.policy.spaces import MAX_ELEMENTS, ActionSpace, Box, Discrete, Space
from rollcast.utils.model import FrozenModel
from rollcast_client.types import Mode

FORMAT_VERSION = 1

Kind = Literal["policy", "reward_model"]


class Assumption(FrozenModel):
    """A setting that the checkpoint cannot tell. `--set key=value` changes it."""

    key: str
    value: str
    reason: str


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


class GraphCheck(FrozenModel):
    """The export's comparison of the graph with the source network."""

    sequence: Literal["played", "synthetic"]
    rows: int
    batch_sizes: tuple[int, ...]
    largest_error: float


class PlayCheck(FrozenModel):
    """The trial episode of an export. Only this can show a wrong pipeline."""

    environment: str
    seed: int
    mode: Mode
    score: float
    steps: int
    ended_by: str


class Manifest(FrozenModel):
    """Everything about a policy that its graph does not say."""

    format_version: Literal[1] = 1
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
    choice: ActionDistribution
    default_mode: Mode = "greedy"
    provenance: Provenance
    checked: GraphCheck | None = None
    played: PlayCheck | None = None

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
        if self.takes_mask and continuous:
            raise ValueError("continuous actions cannot be masked")
        return self
