"""The interface that a game holds, whether the policy runs in its process or on a server."""

from abc import ABC, abstractmethod
from typing import Any, Generic, Self, TypeVar

from rollcast.columns import Array, as_array, as_named_arrays
from rollcast.members import Call, Members

AnyCrowd = TypeVar("AnyCrowd", bound=Members)


class Crowd(Members, ABC):
    """Agents that act together: every array has one row an agent."""

    def act(
        self, observations: Any, *, reset: Any = None, mask: Any = None, preprocessed: bool = False
    ) -> Array:
        """One action an agent. `reset` flags those whose observation begins an episode.

        A call that is refused leaves every agent as it was.
        """
        return self._act(self._call(observations, reset, mask, preprocessed))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @abstractmethod
    def _act(self, call: Call) -> Array: ...


class AsyncCrowd(Members, ABC):
    """A `Crowd` whose `act` is awaited."""

    async def act(
        self, observations: Any, *, reset: Any = None, mask: Any = None, preprocessed: bool = False
    ) -> Array:
        return await self._act(self._call(observations, reset, mask, preprocessed))

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        self.close()

    @abstractmethod
    async def _act(self, call: Call) -> Array: ...


class _CrowdOfOne(Generic[AnyCrowd]):
    def __init__(self, crowd: AnyCrowd) -> None:
        self._crowd = crowd

    def reset(self, *, seed: int | None = None) -> None:
        """Begin a new episode. A seed also starts the agent's noise from the top."""
        self._crowd.reset(seed=seed)

    def upgrade(self) -> None:
        """Move to the version that the policy's name means now. Moving is a reset."""
        self._crowd.upgrade()

    @property
    def outputs(self) -> dict[str, Any]:
        return {name: column[0] for name, column in self._crowd.outputs.items()}

    @property
    def version(self) -> str | None:
        return self._crowd.version

    def close(self) -> None:
        self._crowd.close()


class Agent(_CrowdOfOne[Crowd]):
    """One agent: nothing that goes in or comes out has a batch axis."""

    def act(self, observation: Any, *, mask: Any = None, preprocessed: bool = False) -> Any:
        """The action for what the game emitted, ready for `env.step`."""
        batch, masks = _one_row(observation, mask)
        return _only(self._crowd.act(batch, mask=masks, preprocessed=preprocessed))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class AsyncAgent(_CrowdOfOne[AsyncCrowd]):
    """An `Agent` whose `act` is awaited."""

    async def act(self, observation: Any, *, mask: Any = None, preprocessed: bool = False) -> Any:
        batch, masks = _one_row(observation, mask)
        return _only(await self._crowd.act(batch, mask=masks, preprocessed=preprocessed))

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        self.close()


def _one_row(observation: Any, mask: Any) -> tuple[dict[str, Array], Array | None]:
    batch = {name: array[None] for name, array in as_named_arrays(observation).items()}
    return batch, None if mask is None else as_array(mask, "mask")[None]


def _only(actions: Array) -> Any:
    return actions[0].item() if actions.ndim == 1 else actions[0]
