"""The arguments and the result of `infer_preprocessing`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

from rollcast.policy.arrays import ArraySpec
from rollcast.policy.pipeline import InputPipeline, Pipeline
from rollcast.policy.recipe import Recipe
from rollcast.policy.spaces import Space
from rollcast.policy.transforms import Transform
from rollcast_exporters.preprocessing.env import EnvInfo
from rollcast_exporters.preprocessing.presets import AtariPreset
from rollcast_exporters.preprocessing.statistics import Normalization

Padding = Literal["zeros", "repeat"]


@dataclass(frozen=True)
class VectorInput:
    """A network input of `width` numbers, which any observation is flattened into."""

    width: int

    def __str__(self) -> str:
        return f"{self.width} numbers"


@dataclass(frozen=True)
class ImageInput:
    """A network input of stacked frames, with the framework's defaults for making them."""

    channels: int
    layout: Literal["first", "last"]
    padding: Padding = "zeros"
    atari_preset: str = "baselines"
    actions: int | None = None
    """The width of the network's head, which tells stable-retro's action sets apart."""


@dataclass(frozen=True)
class TrainingSetup:
    """What an importer knows about how observations reached the network in training."""

    network_input: Space | VectorInput | ImageInput | None = None
    """A space, where the checkpoint records one. With None, nothing is inferred from sizes."""
    observation_space: Space | None = None
    """What the game emits, whatever the environment says."""
    default_space: Space | None = None
    """The observations that the network reads, and what they hold without an environment."""
    recipe: Recipe = field(default_factory=Recipe)
    guess_env: bool = True
    """Whether to look in the checkpoint's name for an id, if the recipe has none."""
    atari_wrapper: AtariPreset | None = None
    """The Atari preprocessing that the run's files name."""
    steps: Sequence[Transform] | Mapping[str, Sequence[Transform]] = ()
    """The run's observation wrappers, for every input or by key. They precede the frame stack."""
    time_input: Literal["timestep", "time_feature"] = "timestep"
    """How the framework tells a network the time, when it does."""
    has_time_input: bool = False
    time_evidence: str = ""
    """Why one spare input would be the time. Without evidence, it is not taken for that."""
    time_horizon: int | None = None
    """The time feature's horizon, if it is not the environment's step limit."""
    default_time_horizon: int = 1000
    normalization: Normalization = field(default_factory=Normalization)
    frame_stack: int = 1
    stack_padding: Padding | None = None
    """What fills the stack when an episode starts, or None if that has to be assumed."""
    final_steps: Sequence[Transform] = ()
    """What the framework does to `network_input` before the first layer."""


@dataclass(frozen=True)
class ObservationSetup:
    """The environment, what the game emits, and the pipeline from there to the network."""

    env: EnvInfo
    observation_space: Space
    pipeline: tuple[InputPipeline, ...]

    def input_specs(self) -> dict[str, ArraySpec]:
        """The dtype and shape of each of the network's inputs."""
        return Pipeline(self.observation_space, self.pipeline).outputs
