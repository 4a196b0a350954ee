"""What the RL Zoo's environment wrappers mean, as a recipe and pipeline steps."""

import re
from dataclasses import dataclass, field
from typing import Any

import gymnasium as gym

from rollcast.errors import InvalidInputError
from rollcast.policy.recipe import AtariConfig, Recipe, RepeatAction, Wrapper
from rollcast.policy.transforms import Grayscale, Resize, ToUint8, Transform, ZeroIndices
from rollcast_exporters.context import ExportContext

_VELOCITIES = {
    "CartPole": (1, 3),
    "LunarLander": (2, 3, 5),
    "LunarLanderContinuous": (2, 3, 5),
    "MountainCar": (1,),
    "MountainCarContinuous": (1,),
    "Pendulum": (2,),
}
_TRAINING_ONLY = re.compile(r".*(Reward|Monitor|OnSuccess|ActionNoise|Record|CheckNan).*")
_SUPPORTED = (
    "AtariWrapper, FrameSkip, GrayscaleObservation, MaskVelocityWrapper, ResizeObservation, "
    "TimeFeatureWrapper, TimeLimit, VecFrameStack, and MiniGrid's FlatObsWrapper and ImgObsWrapper"
)


@dataclass
class WrapperStack:
    """The wrappers around one training environment, added innermost first."""

    env_id: str | None
    arguments: dict[str, Any]
    atari: AtariConfig | None = None
    simulator: list[Wrapper] = field(default_factory=list)
    steps: list[Transform] = field(default_factory=list)
    time_feature: dict[str, Any] | None = None
    frame_stack: int = 1
    max_steps: int | None = None

    def __post_init__(self) -> None:
        if self.env_id and "NoVel-" in self.env_id:  # The zoo registers these itself.
            self.env_id = self.env_id.replace("NoVel-", "-")
            self._hide_velocities()

    @property
    def recipe(self) -> Recipe:
        return Recipe(
            id=self.env_id,
            arguments=self.arguments,
            max_steps=self.max_steps,
            atari=self.atari,
            wrappers=tuple(self.simulator),
        )

    def add(self, dotted_name: str, arguments: dict[str, Any], context: ExportContext) -> None:
        match name := dotted_name.rpartition(".")[2]:
            case "AtariWrapper":
                self.add_atari(**arguments)
            case "TimeFeatureWrapper":
                self.time_feature = arguments
            case "VecFrameStack":
                self.frame_stack = int(arguments["n_stack"])
            case "FrameSkip":
                self.simulator.append(RepeatAction(frames=arguments.get("skip", 4)))
            case "TimeLimit":
                self.max_steps = int(arguments["max_episode_steps"])
            case "MaskVelocityWrapper":
                self._hide_velocities()
            case "ResizeObservation":
                shape = arguments["shape"]
                height, width = (shape, shape) if isinstance(shape, int) else shape
                self.steps.append(Resize(height=height, width=width))
            case "GrayScaleObservation":
                self.steps.append(Grayscale())
            case "GrayscaleObservation":  # Gymnasium 1.0 changed the weights with the spelling.
                self.steps += [Grayscale(weights=(0.2125, 0.7154, 0.0721)), ToUint8()]
            case "FlatObsWrapper" | "ImgObsWrapper":
                pass  # The network's size says which, and of which MiniGrid version.
            case _ if _TRAINING_ONLY.fullmatch(name):
                context.note(f"{name} only shaped training, so it is left out. Returns are raw.")
            case _:
                if not context.setting("ignore_unknown_wrappers", False):
                    raise InvalidInputError(
                        f"The run used the wrapper {dotted_name}, which is not supported. These "
                        f"are: {_SUPPORTED}. If your game applies it itself, "
                        "use --set ignore_unknown_wrappers=true."
                    )
                context.note(f"{name} is left out: the game must apply it.")

    def add_atari(
        self,
        noop_max: int = 30,
        frame_skip: int = 4,
        screen_size: int = 84,
        terminal_on_life_loss: bool = True,
        clip_reward: bool = True,
        action_repeat_probability: float = 0.0,
    ) -> None:
        """Takes the arguments of the library's `AtariWrapper`."""
        self.atari = AtariConfig(
            noops=(min(1, noop_max), noop_max),
            frame_skip=frame_skip,
            pool=frame_skip > 1,
            fire=True,
            after_lost_life="restart" if terminal_on_life_loss else "continue",
            sticky=action_repeat_probability or None,
        )
        self.steps += [Grayscale(), Resize(height=screen_size, width=screen_size)]
        spec = gym.registry.get(self.env_id or "")
        if spec and spec.kwargs.get("frameskip", 1) != 1:  # It trained with both skips at once.
            skip = spec.kwargs["frameskip"]
            self.arguments.setdefault("frameskip", skip if isinstance(skip, int) else list(skip))

    def _hide_velocities(self) -> None:
        self.steps.append(ZeroIndices(indices=_VELOCITIES[str(self.env_id).partition("-")[0]]))
