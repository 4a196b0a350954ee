"""Console games through stable-retro."""

import re
from typing import Annotated, Literal

from pydantic import Field, ValidationError

from rollcast.envs.backends.base import Env, EnvBackend, require_extra
from rollcast.errors import from_validation
from rollcast.policy.recipe import Recipe
from rollcast.utils.model import FrozenModel

_CONSOLES = (
    "32x|Arcade|Atari2600|GameBoy|GameGear|GbAdvance|GbColor|Genesis|N64|Nes|PCEngine|Saturn"
    "|SCD|Sms|Snes"
)
_ID = re.compile(rf"(?P<game>\w+-({_CONSOLES}))(?P<version>-v\d+)?")

Name = Annotated[str, Field(pattern=r"^\w[\w.-]*$")]


class _Arguments(FrozenModel):
    state: Name | None = None
    scenario: Name | None = None
    actions: Literal["all", "filtered", "discrete", "multi_discrete"] = "filtered"


class RetroBackend(EnvBackend):
    """The games whose ROMs stable-retro has imported."""

    max_envs = 1  # A process has room for one emulator.
    flickers = True

    def resolve_id(self, env_id: str) -> str | None:
        if not (parts := _ID.fullmatch(env_id)):
            return None
        require_extra(env_id, "stable_retro", "retro")
        import stable_retro

        games = stable_retro.data.list_games()
        return next((name for name in (env_id, f"{parts['game']}-v0") if name in games), None)

    def make(self, env_id: str, recipe: Recipe, render_mode: str | None) -> Env:
        import stable_retro

        try:
            given = _Arguments.model_validate(recipe.arguments)
        except ValidationError as error:
            raise from_validation(error, f"The arguments of {env_id}") from None
        env: Env = stable_retro.make(
            env_id,
            given.state or stable_retro.State.DEFAULT,
            scenario=given.scenario,
            use_restricted_actions=stable_retro.Actions[given.actions.upper()],
            render_mode=render_mode,
        )
        env.metadata = env.metadata | {"render_fps": env.get_wrapper_attr("em").get_screen_rate()}
        return env
