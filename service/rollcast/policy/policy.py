"""The one path from observation to action. Serving, jobs and the export check all use it."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from os import PathLike
from pathlib import Path
from typing import Any, Self

import numpy as np

from rollcast.errors import InvalidInputError, format_error
from rollcast.policy.arrays import ArraySpec, BadRowsError, all_finite, conform_all
from rollcast.policy.batch import PolicyInput, PolicyOutput
from rollcast.policy.distributions import MoveAndSpeak, parameter_width, split_branches
from rollcast.policy.file import read_manifest, version_of
from rollcast.policy.graph import VALUE
from rollcast.policy.local_agents import LocalVectorAgent
from rollcast.policy.manifest import Manifest
from rollcast.policy.pipeline import Pipeline
from rollcast.policy.predict import predict
from rollcast.policy.rng import CounterRng
from rollcast.policy.runtime import choose_device
from rollcast.policy.session import (
    MASK,
    NEXT_STATE,
    STATE,
    OnnxSession,
    Session,
    SessionConfig,
    join_rows,
)
from rollcast.policy.state import DECISIONS, KEY, STEPS, StateLayout, decisions_in, header, steps_in
from rollcast.settings import Device
from rollcast_client.agents import Agent, VectorAgent
from rollcast_client.files import read_file
from rollcast_client.types import OUTPUTS, Array, Mode, Seeds
from rollcast_client.validation import as_ids, as_names


class Policy:
    """A loaded policy file. It holds no agent's state, so threads may share it.

    `load`, `agent`, `agents`, `predict`, `manifest` and `version` are public; the rest serves
    Rollcast.
    """

    _threads = 1
    path: Path | None = None
    """The file that it was loaded from."""

    def __init__(self, data: bytes, label: str, config: SessionConfig = SessionConfig()) -> None:
        manifest = read_manifest(data, label)
        self.version, self.size = version_of(data), len(data)
        self._threads = config.pipeline_threads
        self._attach(manifest, session := OnnxSession(data, label, config), label)
        if config.device == "auto":
            session.time_devices(self.infer(*self.example(1)).graph_inputs)
        self.devices = session.devices

    def _attach(self, manifest: Manifest, session: Session, label: str) -> None:
        """Set up around any session. The exporters call this to play a torch network."""
        self.manifest, self.session = manifest, session
        self.pipeline = Pipeline(manifest.observation_space, manifest.pipeline)
        self.state_layout = StateLayout(self.version, manifest.state_size, self.pipeline.stacks)
        self.mask_spec = ArraySpec(np.dtype(bool), (parameter_width(manifest.masked_space),))
        self.outputs = [
            name
            for name in OUTPUTS
            if name in self.session.output_names or hasattr(manifest.choice, name)
        ]
        try:
            self._warm_up()
        except (ValueError, LookupError) as error:
            raise InvalidInputError(
                f"The graph in {label} does not match its manifest. {format_error(error)}"
            ) from error

    @classmethod
    def load(cls, path: str | PathLike[str], *, device: Device = "cpu") -> Self:
        """Load a policy file."""
        policy = cls(read_file(Path(path)), str(path), SessionConfig(choose_device(device)))
        policy.path = Path(path).absolute()
        return policy

    def agent(
        self,
        *,
        seed: int | None = None,
        mode: Mode | None = None,
        agent_id: int = 0,
        outputs: str | Sequence[str] = (),
    ) -> Agent:
        """Make one agent. It acts as the agent with the same seed and id in `agents` does."""
        return Agent(self.agents(1, seed=seed, mode=mode, agent_ids=[agent_id], outputs=outputs))

    def agents(
        self,
        count: int,
        *,
        seed: Seeds = None,
        mode: Mode | None = None,
        agent_ids: Sequence[int] | None = None,
        outputs: str | Sequence[str] = (),
    ) -> VectorAgent:
        """Make `count` agents that act together, with one row each."""
        self.check_outputs(outputs := as_names(outputs))
        self.is_stochastic(mode)
        return LocalVectorAgent(self, count, agent_ids, seed, mode, outputs)

    def predict(
        self,
        observation: Any,
        state: Any = None,
        episode_start: Any = None,
        deterministic: bool = True,
        action_masks: Any = None,
    ) -> tuple[Array, Any]:
        """Return the action and the next state, as a Stable-Baselines3 model's `predict` does.

        `observation` is one observation or a batch, raw as the environment emits it. The policy
        file holds the normalisation and the frame stack, so do not put VecNormalize or
        VecFrameStack around the environment.

        A policy that is recurrent, stacks frames or counts steps returns a state. Pass it to the
        next call, with `episode_start` true for each row that begins an episode. Any other policy
        returns None. Samples are not seeded; for that, use `agent`.
        """
        return predict(self, observation, state, episode_start, deterministic, action_masks)

    def input_specs(self, preprocessed: bool) -> dict[str, ArraySpec]:
        """What a caller sends: the game's observations, or else the graph's own inputs."""
        return self.pipeline.outputs if preprocessed else self.pipeline.observations

    def check_outputs(self, wanted: Collection[str]) -> None:
        """Refuse an extra output that this policy does not have."""
        for name in wanted:
            if name not in self.outputs:
                raise InvalidInputError(
                    f"This policy has no output {name!r}. It has: {self.outputs}.", field="outputs"
                )

    def prepare(
        self,
        observations: Mapping[str, Array],
        *,
        mode: Mode | None = None,
        mask: Array | None = None,
        preprocessed: bool = False,
        with_value: bool = True,
    ) -> PolicyInput:
        """Give one caller's arrays the policy's shapes and dtypes, so that they can join a batch.

        Their values are checked by `infer`, once for the whole batch.
        """
        arrays = conform_all(self.input_specs(preprocessed), observations)
        rows = len(next(iter(arrays.values())))
        if mask is not None or self.manifest.takes_mask:
            mask = self._conform_mask(mask, rows)
        return PolicyInput(rows, arrays, mask, self.is_stochastic(mode), preprocessed, with_value)

    def infer(self, batch: PolicyInput, state: Array) -> PolicyOutput:
        """Compute every agent's action and next state. The arguments are left as they were."""
        return self.advance(batch, state.copy())

    def advance(self, batch: PolicyInput, state: Array) -> PolicyOutput:
        """`infer`, with the next state written over `state`, which an error may leave spoiled."""
        self._check_values(batch, state)
        counters, inputs, parts = header(state), [], []
        for chunk in self._chunks_of_inputs(batch, state):
            inputs.append(chunk)
            parts.append(self.session.run(chunk, batch.with_value))
        outputs = join_rows(parts)
        self._check_finite(outputs)
        actions = outputs["action"]
        if (sample := batch.sample) is not False:
            rng = CounterRng(counters[:, KEY], decisions_in(state).astype(np.uint64))
            sampled = self.manifest.choice.sample(outputs, self.manifest.action_space, rng)
            actions = sampled if sample is True else np.where(sample, sampled.T, actions.T).T
        if self.manifest.state_size:
            self.state_layout.memory(state)[...] = outputs[NEXT_STATE]
        counters[:, DECISIONS] += 1
        counters[:, STEPS] += 1
        return PolicyOutput(self.manifest, actions, state, inputs, outputs)

    def example(self, rows: int) -> tuple[PolicyInput, Array]:
        """Arguments that `infer` accepts: blank observations, and the state of new agents."""
        observations = {key: spec.example(rows) for key, spec in self.input_specs(False).items()}
        mask = ~self.mask_spec.example(rows) if self.manifest.takes_mask else None
        state = self.state_layout.start(as_ids(rows, None), None)
        return PolicyInput(rows, observations, mask, False, False, True), state

    def is_stochastic(self, mode: Mode | None) -> bool:
        """Whether actions are sampled in this mode. None means the policy's default."""
        if mode not in (None, "greedy", "sample"):
            raise InvalidInputError(f"mode is 'greedy' or 'sample', not {mode!r}.", field="mode")
        return (mode or self.manifest.default_mode) == "sample"

    def _chunks_of_inputs(self, batch: PolicyInput, state: Array) -> Iterable[dict[str, Array]]:
        """Images go a few rows at a time, so that threads prepare the next while the graph runs."""
        size = self.pipeline.chunk_rows
        if batch.preprocessed or batch.rows <= size:
            return (self._graph_inputs(batch, state),)
        chunks = [slice(start, start + size) for start in range(0, batch.rows, size)]
        spread = map if self._threads == 1 else _thread_pool(self._threads).map
        made = spread(lambda rows: self._graph_inputs(batch.select(rows), state[rows]), chunks)
        return _joined(made, self.session.chunk_bytes)

    def _graph_inputs(self, batch: PolicyInput, state: Array) -> dict[str, Array]:
        arrays = batch.observations
        if not (batch.preprocessed or self.pipeline.is_empty):
            steps, stacks = steps_in(state).astype(np.uint64), self.state_layout.stacks(state)
            arrays = self.pipeline(arrays, steps, stacks)
        inputs = {
            name: np.ascontiguousarray(arrays[name], spec.dtype)
            for name, spec in self.pipeline.outputs.items()
        }
        if self.manifest.state_size:
            inputs[STATE] = self.state_layout.memory(state).copy()
        if batch.mask is not None:
            inputs[MASK] = batch.mask
        return inputs

    def _conform_mask(self, mask: Array | None, rows: int) -> Array:
        if not self.manifest.takes_mask:
            raise InvalidInputError("This policy takes no action mask.", field="mask")
        if mask is None and self.manifest.mask_is_optional:
            return ~self.mask_spec.example(rows)
        if mask is None:
            raise InvalidInputError(
                f"This policy needs an action mask: {self.mask_spec.shape[0]} flags per agent, "
                "true where the action is allowed.",
                field="mask",
            )
        if mask.dtype.kind == "f" and np.isin(mask, (0, 1)).all():
            mask = mask != 0
        mask = self.mask_spec.conform(mask, "mask")
        if len(mask) != rows:
            raise InvalidInputError(f"mask has {len(mask)} rows for {rows} agents.", field="mask")
        return mask

    def _check_values(self, batch: PolicyInput, state: Array) -> None:
        if batch.rows != len(state):
            raise InvalidInputError(
                f"There are {len(state)} agents, but observations for {batch.rows}.",
                field="observations",
            )
        for name, spec in self.input_specs(batch.preprocessed).items():
            spec.check_values(batch.observations[name], name)
        if batch.mask is not None:
            for branch in split_branches(batch.mask, self.manifest.masked_space):
                if not (allows_some := np.asarray(branch.any(1))).all():
                    raise BadRowsError(
                        ~allows_some, lambda _, where: f"mask allows no action in {where}.", "mask"
                    )

    def _check_finite(self, outputs: Mapping[str, Array]) -> None:
        def explain(_: int, where: str) -> str:
            return (
                f"The network's {name} came out as NaN or infinite in {where}: "
                "the observations are far too large, or its weights are damaged."
            )

        for name in self.manifest.choice.parameters or ("action",):
            if not all_finite(outputs[name]):
                raise BadRowsError(~np.isfinite(outputs[name]), explain, "observations")

    def _warm_up(self) -> None:
        """Run once, and hold every output to the shape that the manifest promises."""
        manifest, count = self.manifest, 2
        outputs = self.infer(*self.example(count)).graph_outputs
        choice = manifest.choice
        width = parameter_width(
            choice.heads if isinstance(choice, MoveAndSpeak) else manifest.action_space
        )
        shapes: dict[str, tuple[int, ...]] = dict.fromkeys(choice.parameters, (width,))
        shapes["action"] = manifest.action_space.spec.shape
        if VALUE in outputs:
            shapes[VALUE] = ()
        for name, shape in shapes.items():
            if outputs[name].shape != (count, *shape):
                raise InvalidInputError(
                    f"{name} has shape {list(outputs[name].shape)}, not {[count, *shape]}."
                )


def _joined(chunks: Iterable[dict[str, Array]], max_bytes: int) -> Iterator[dict[str, Array]]:
    """The chunks, joined for as long as another would fit."""
    waiting = []
    for chunk in chunks:
        waiting.append(chunk)
        if (len(waiting) + 1) * sum(batch.nbytes for batch in chunk.values()) > max_bytes:
            yield join_rows(waiting)
            waiting = []
    if waiting:
        yield join_rows(waiting)


@cache
def _thread_pool(threads: int) -> ThreadPoolExecutor:
    """All policies share one. OpenCV and NumPy release the GIL, so its threads do run at once."""
    return ThreadPoolExecutor(threads, "pipeline")
