"""What the user asked of an export, and the record of how each setting was decided."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from pydantic import JsonValue, TypeAdapter, ValidationError

from rollcast.envs.allow_list import import_allowed, wrapper_class
from rollcast.envs.backends.atari import bundled_rom, is_rom_file
from rollcast.envs.factory import EnvFactory, EnvFunction
from rollcast.errors import InvalidInputError, did_you_mean, from_validation
from rollcast.policy.manifest import Assumption, CandidateScore, Provenance
from rollcast.policy.recipe import CustomWrapper, EnvKwargs, EnvWrappers, Recipe
from rollcast.settings import AllowList
from rollcast_client.files import read_file
from rollcast_client.types import Array
from rollcast_exporters.checkpoint import Checkpoint, decode
from rollcast_exporters.nn.weights import Weights, listed
from rollcast_exporters.tensors import TARGET_NETWORK, TRAINING_LOGS

FRAMEWORK_DEFAULT = "the framework's default; weights do not record it"

Value = TypeVar("Value", bound=bool | int | float | str)


class EnvNeededError(InvalidInputError):
    """The checkpoint does not say something that its environment would."""


class FunctionEnv(NamedTuple):
    """What is known about the environment that the user's function makes."""

    recipe: Recipe = Recipe()
    """The recipe that rebuilds the environment. It has no id if none was found."""
    wrappers: tuple[str, ...] = ()
    """The names of its wrappers' classes."""
    notes: tuple[str, ...] = ()


@dataclass(frozen=True)
class Decision:
    """Values for the settings that `choose` is asked about, and how they were arrived at."""

    settings: Mapping[str, str] = field(default_factory=dict)
    how: str = ""
    scores: tuple[CandidateScore, ...] = ()


class ExportContext:
    """One export's checkpoint and options. It records every assumption, side file and note."""

    def __init__(
        self,
        checkpoint: Checkpoint,
        env: str | EnvFunction | None,
        settings: Mapping[str, object] | None,
        modules: Sequence[str] = (),
        folders: Sequence[str | PathLike[str]] = (),
        env_kwargs: Mapping[str, object] | None = None,
        env_wrappers: Sequence[str | type] = (),
    ) -> None:
        self.checkpoint = checkpoint
        self.env = env if isinstance(env, str) else None
        """The id that the user gave."""
        if self.env and is_rom_file(self.env):
            self.env = _portable_rom(Path(self.env).resolve())
        self.env_kwargs: dict[str, JsonValue] = _validated(
            EnvKwargs, env_kwargs or {}, "env_kwargs"
        )
        texts = _validated(EnvWrappers, env_wrappers, "env_wrappers")
        self.env_wrappers = [CustomWrapper.parse(text) for text in texts]
        allowed = AllowList(allow_module=tuple(modules), allow_folder=tuple(map(Path, folders)))
        self.allow_list = allowed.with_own_env(self.env, self.env_wrappers, self.env_kwargs)
        if self.env_wrappers:  # A wrong name is an error even where no environment is installed.
            import_allowed(self.allow_list)
            for wrapper in self.env_wrappers:
                wrapper_class(wrapper)
        is_function = not (env is None or isinstance(env, str))
        self.function = self.resolve(Recipe(), env) if is_function else None
        """The factory of the user's function, which makes the whole environment."""
        self.function_env = FunctionEnv()
        self.overrides = {key: str(value) for key, value in (settings or {}).items()}
        self._arguments = (checkpoint, env, settings, modules, folders, env_kwargs, env_wrappers)
        self._bytes_left = checkpoint.size_limit.left
        self._decision = Decision()
        self.open_choices: dict[str, tuple[str, ...]] = {}
        """The candidates for each setting that `choose` was asked about, and nothing decides."""
        self.picked: dict[str, str] = {}
        """What `choose` answered for each of those."""
        self.env_failure: str | None = None
        """Why the environment could not be made, if it could not."""
        self._known_keys: set[str] = set()
        self._key_by_value: dict[str, str] = {}
        self._file_keys: set[str] = set()
        self._assumed: dict[str, Assumption] = {}
        self._read: list[str] = []
        self._notes: list[str] = []
        self._tracked: list[Weights] = []
        self._matched_wrappers: set[int] = set()

    def with_decision(self, decision: Decision) -> "ExportContext":
        """A new context for reading the checkpoint again, in which `choose` gives these values."""
        self.checkpoint.size_limit.left = self._bytes_left  # The limit is for one reading.
        context = ExportContext(*self._arguments)
        context._decision = decision
        context.function_env = self.function_env
        return context

    @property
    def has_env(self) -> bool:
        """Whether the user gave an id or a function."""
        return bool(self.env or self.function)

    def env_name(self, recipe: Recipe) -> str:
        """What to call the environment in a message."""
        return self.function.id if self.function else recipe.id or "the game"

    def resolve(self, recipe: Recipe, override: str | EnvFunction | None) -> EnvFactory:
        """Resolve a recipe, with the user's arguments and wrappers added to it."""
        return EnvFactory.resolve(
            recipe,
            self.allow_list,
            override=override,
            kwargs=self.env_kwargs,
            wrappers=self.env_wrappers,
        )

    def env_factory(self, recipe: Recipe) -> EnvFactory:
        """The environment to play in, for a finished recipe."""
        return self.function or EnvFactory.resolve(recipe, self.allow_list)

    def own_wrapper(self, name: str, arguments: Mapping[str, JsonValue]) -> CustomWrapper | None:
        """The wrapper that the user gave for one of training's, whose arguments it inherits."""
        for index, given in enumerate(self.env_wrappers):
            if given.entry_point.endswith(f":{name}") and index not in self._matched_wrappers:
                self._matched_wrappers.add(index)
                merged = _validated(EnvKwargs, {**arguments, **given.arguments}, name)
                self.env_wrappers[index] = given.model_copy(update={"arguments": merged})
                return self.env_wrappers[index]
        return None

    @cached_property
    def weights(self) -> Weights:
        """Every tensor of the checkpoint. The importer must read, ignore or `track` each one."""
        return Weights(self.checkpoint.tensors)

    @cached_property
    def state_dict(self) -> Weights:
        """The `weights` under the checkpoint's `state_dict_prefix`, without it.

        Logged arrays and a target network that were saved beside them are ignored.
        """
        prefix = self.checkpoint.state_dict_prefix
        beside = self.weights.renamed(lambda name: None if name.startswith(prefix) else name)
        beside.ignore(TRAINING_LOGS)
        beside.ignore(TARGET_NETWORK)
        return self.weights.scope(prefix)

    def track(self, arrays: Mapping[str, Array]) -> Weights:
        """Add tensors to account for: a side file's, or the checkpoint's under new names."""
        self.weights.mark_tracked(arrays)
        self._tracked.append(weights := Weights(arrays))
        return weights

    def check_all_read(self) -> None:
        """Refuse the export if a tensor was neither read nor ignored."""
        if unread := [name for each in (self.weights, *self._tracked) for name in each.unread]:
            raise InvalidInputError(
                f"{self.checkpoint} holds tensors that Rollcast cannot place in the network, so "
                f"the export could be wrong: {listed(unread)}. "
                "Write the network in torch and give --module."
            )

    def setting(self, key: str, value: Value, *, choices: Sequence[str] = ()) -> Value:
        """Return `value`, which the checkpoint or its framework gives, or the user's override."""
        self._known_keys.add(key)
        if key not in self.overrides:
            return value
        text = self.overrides[key]
        if choices and text not in choices:
            raise InvalidInputError(f"--set {key} takes one of {list(choices)}, not {text!r}.")
        try:
            parsed = TypeAdapter(type(value)).validate_python(text)
        except ValidationError as error:
            raise self._invalid_setting(key, error) from None
        self._key_by_value[repr(parsed)] = key
        return parsed

    @contextmanager
    def naming_invalid_settings(self) -> Iterator[None]:
        """Report a value that a recipe or a step rejects as its setting's, if the user gave it."""
        try:
            yield
        except ValidationError as error:
            if key := self._key_by_value.get(repr(error.errors()[0]["input"])):
                raise self._invalid_setting(key, error) from None
            raise

    def _invalid_setting(self, key: str, error: ValidationError) -> InvalidInputError:
        return InvalidInputError(f"--set {key}={self.overrides[key]}: {error.errors()[0]['msg']}.")

    def assume(self, key: str, value: Value, reason: str, *, choices: Sequence[str] = ()) -> Value:
        """Return the user's override, or else the guess `value`, which is recorded and shown."""
        if key not in self.overrides:
            text = str(value).lower() if isinstance(value, bool) else str(value)
            self._assumed[key] = Assumption(key=key, value=text, reason=reason)
        return self.setting(key, value, choices=choices)

    def choose(self, key: str, candidates: Sequence[str], reason: str) -> str:
        """Return a setting that is chosen by play. List the likeliest candidate first.

        The export reads the checkpoint again for each candidate, and keeps one that plays well.
        """
        values = tuple(dict.fromkeys(candidates))
        if key in self.overrides or len(values) == 1:
            return self.assume(key, values[0], reason)
        if key not in self.picked:
            wanted = self._decision.settings.get(key, values[0])
            self.open_choices[key] = values
            self.picked[key] = wanted if wanted in values else values[0]
        how = self._decision.how
        return self.assume(key, self.picked[key], f"{reason}; {how}" if how else reason)

    def read(self, path: Path) -> Path:
        """Record a side file as read, by name alone, so the policy file holds no local path."""
        self._read.append(path.name)
        return path

    def read_data(self, path: Path) -> Any:
        """The arrays and plain data in a side file, in any format that a checkpoint may have."""
        return decode(read_file(self.read(path)), str(path), self.checkpoint.size_limit)[1]

    def named_file(self, key: str) -> Path | None:
        """The side file that the user gave under `key`."""
        given = self.setting(key, "")
        self._file_keys.add(key)
        return self.read(Path(given)) if given else None

    def note(self, text: str) -> None:
        """Tell the user something, once, and keep it in the manifest."""
        self._notes.append(text)

    def take_notes(self) -> tuple[str, ...]:
        """Remove the notes so far, and return them."""
        notes, self._notes = tuple(self._notes), []
        return notes

    def own_class(self, dotted_name: str) -> Any:
        """A class that the checkpoint names, if a module that the user allowed has it."""
        module, _, name = dotted_name.rpartition(".")
        for allowed in import_allowed(self.allow_list):
            if isinstance(found := getattr(allowed, name, None), type):
                return found
        where = "the module that defines it" if module == "__main__" else module
        raise InvalidInputError(
            f"{self.checkpoint} uses the custom class {dotted_name}, and Rollcast runs no code "
            f"from checkpoints. Name {where} with --allow-module."
        )

    def provenance(self, framework: str, algorithm: str) -> Provenance:
        """The record for the manifest. An override that nothing asked about is an error."""
        if unknown := self.overrides.keys() - self._known_keys:
            key = min(unknown)
            raise InvalidInputError(
                f"--set {key} means nothing for this checkpoint."
                f"{did_you_mean(key, self._known_keys)}"
                f" Its settings are: {', '.join(sorted(self._known_keys))}."
            )
        return Provenance(
            framework=framework,
            algorithm=algorithm,
            source=self.checkpoint.path.name,
            source_sha256=self.checkpoint.sha256,
            read=tuple(dict.fromkeys(self._read)),
            assumed=tuple(self._assumed.values()),
            overridden={
                key: Path(text).name if key in self._file_keys else text
                for key, text in sorted(self.overrides.items())
            },
            notes=tuple(dict.fromkeys([*self.function_env.notes, *self._notes])),
            candidates=self._decision.scores,
        )


def _validated(kind: Any, value: object, name: str) -> Any:
    try:
        return TypeAdapter(kind).validate_python(value)
    except ValidationError as error:
        raise from_validation(error, name) from None


def _portable_rom(rom: Path) -> str:
    """The ROM's bare name if ale-py has the same file, so that the policy plays anywhere."""
    bundled = bundled_rom(rom.stem)
    return bundled.name if bundled and read_file(bundled) == read_file(rom) else str(rom)
