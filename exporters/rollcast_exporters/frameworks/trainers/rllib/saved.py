"""Reading RLlib's checkpoint folders: the current API's modules, and the old API's policies."""

import base64
import re
import zlib
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from rollcast.errors import InvalidInputError
from rollcast.policy.spaces import ActionSpace, Box, Discrete, MultiDiscrete
from rollcast_client.types import Array
from rollcast_exporters.context import ExportContext
from rollcast_exporters.formats.numpy_file import read_npy
from rollcast_exporters.formats.placeholder import attributes, class_name, origin_of
from rollcast_exporters.preprocessing.pickled_spaces import action_space_of
from rollcast_exporters.preprocessing.statistics import Normalization, normalizer

ALGORITHM_STATE, POLICY_STATE = "algorithm_state.pkl", "policy_state.pkl"
CONSTRUCTOR, MODULE_STATE = "class_and_ctor_args.pkl", "module_state.pkl"

_MODULES = Path("learner_group", "learner", "rl_module")
_EPSILON = 1e-6
_FILTERS = re.compile(r"MeanStdFilter|(Concurrent)?MeanStdObservationFilterAgentConnector")
# The connectors that only move data about, or whose work the config describes.
_PLAIN_CONNECTORS = re.compile(
    r"AddObservationsFromEpisodesToBatch|AddTimeDimToBatchAndZeroPad|AddStatesFromEpisodesToBatch"
    r"|AgentToModuleMapping|BatchIndividualItems|NumpyToTensor|FlattenObservations|GetActions"
    r"|TensorToNumpy|UnBatchToIndividualItems|RemoveSingleTsTimeRankFromBatch"
    r"|ModuleToAgentUnmapping|NormalizeAndClipActions|ListifyDataForVectorEnv"
    r"|(ObsPreprocessor|StateBuffer|ViewRequirementAgent|ClipRewardAgent|ConvertToNumpy"
    r"|NormalizeActions|ClipActions|ImmutableActions)Connector"
)
_ALGORITHMS = re.compile(
    r"(?:Default)?(PPO|APPO|IMPALA|MARWIL|BC|A2C|A3C|PG|DQN|SAC)(Torch|TF)", re.IGNORECASE
)


@dataclass(frozen=True)
class SavedPolicy:
    """One policy of a checkpoint, in the same terms for both APIs."""

    algorithm: str
    weights: dict[str, Array] | list[Array]
    model: dict[str, Any]
    """The model's config."""
    config: dict[str, Any]
    """The algorithm's config. It is empty for a module that was saved alone."""
    observation_space: ActionSpace
    action_space: ActionSpace
    normalization: Normalization
    ray_version: str = ""


def policy_files(folder: Path) -> dict[str, Path]:
    """The state file of each policy under an algorithm's folder or a multi-agent module's."""
    patterns = (f"policies/*/{POLICY_STATE}", f"{_MODULES}/*/{MODULE_STATE}")
    found = [file for pattern in patterns for file in sorted(folder.glob(pattern))]
    if not found and (folder / MODULE_STATE).is_file():
        found = sorted(folder.glob(f"*/{MODULE_STATE}"))
    return {file.parent.name: file for file in found}


def read_policy(context: ExportContext) -> SavedPolicy:
    """The checkpoint's only policy, or the one that `--set policy` names."""
    path, state = context.checkpoint.path.absolute(), context.checkpoint.content
    if path.name == ALGORITHM_STATE or not state:
        files = policy_files(path.parent)
        if not files:
            raise InvalidInputError(f"{context.checkpoint} has no policy's folder beside it.")
        only = next(iter(files)) if len(files) == 1 else ""
        if not (name := context.setting("policy", only, choices=list(files))):
            raise InvalidInputError(
                f"{path.parent} holds several policies. Name one with --set policy=NAME: "
                f"{', '.join(files)}."
            )
        path, state = files[name], context.read_data(files[name])
    else:
        context.setting("policy", path.parent.name, choices=[path.parent.name])
    if "policy_spec" in state:
        return _old_policy(context, path.parent, state)
    return _module(context, path.parent, state)


def unsupported(context: ExportContext, what: str) -> InvalidInputError:
    """The refusal of a part that cannot be rebuilt from the checkpoint."""
    return InvalidInputError(
        f"{context.checkpoint} uses {what}, which Rollcast cannot reproduce. "
        "Write the network in torch and give --module."
    )


def _module(context: ExportContext, folder: Path, state: dict[str, Array]) -> SavedPolicy:
    if not (folder / CONSTRUCTOR).is_file():
        raise InvalidInputError(
            f"{context.checkpoint} needs the {CONSTRUCTOR} that RLlib saved beside it."
        )
    module, arguments, options = _constructor(context, folder)
    options = attributes(options.get("config") or next(iter(arguments), None)) or options
    for part in (module, options.get("catalog_class")):
        if part and not origin_of(part).startswith("ray.rllib.algorithms."):
            raise unsupported(context, f"the custom class {origin_of(part)}")
    model = options.get("model_config") or options.get("model_config_dict") or {}
    observation_space = options["observation_space"]
    config: dict[str, Any] = {}
    normalization = Normalization(used=None, assumption="a module alone records no connectors")
    # A module is four folders below its algorithm's, or three if it is an env runner's.
    if root := next((up for up in folder.parents[:4] if (up / ALGORITHM_STATE).is_file()), None):
        saved_config = _constructor(context, root)[1][0]
        config = attributes(saved_config) or saved_config
        normalization, emitted = _connectors(context, root, folder.name, config)
        # With several agents, the connectors' space is a Dict of theirs.
        if emitted and len(policy_files(root)) == 1 and "default_policy" in policy_files(root):
            observation_space = emitted
    metadata = folder / "metadata.json"
    version = re.search(
        r'"ray_version": "(.*?)"', metadata.read_text() if metadata.is_file() else ""
    )
    return SavedPolicy(
        _algorithm(context, class_name(module)),
        state,
        attributes(model) or model,
        config,
        action_space_of(observation_space),
        action_space_of(options["action_space"]),
        normalization,
        version[1] if version else "",
    )


def _constructor(context: ExportContext, folder: Path) -> tuple[Any, Any, dict[str, Any]]:
    """A component's class, and the arguments that it was made with."""
    saved = context.read_data(folder / CONSTRUCTOR)
    arguments, options = saved["ctor_args_and_kwargs"]
    return saved["class"], arguments, options


def _connectors(
    context: ExportContext, root: Path, policy: str, config: dict[str, Any]
) -> tuple[Normalization, Any]:
    """The observation filter, and the space that the connectors take, if that was saved."""
    parent_folder = root / "env_runner" if (root / "env_runner").is_dir() else root
    emitted, filters = None, []
    for side in ("env_to_module_connector", "module_to_env_connector"):
        if not (parent_folder / side / CONSTRUCTOR).is_file():
            if config.get(f"_{side}"):
                raise InvalidInputError(f"{root} lacks its {side} folder, and needs it.")
            continue
        _, arguments, options = _constructor(context, parent_folder / side)
        emitted = emitted or next(iter(arguments), None)
        classes = [entry[0] for entry in options.get("connectors", ()) if isinstance(entry, tuple)]
        for origin in map(origin_of, classes):
            if not origin.startswith("ray.rllib.connectors."):
                raise unsupported(context, f"the custom connector {origin}")
        names = list(map(class_name, classes))
        names = names or [each.name for each in (parent_folder / side).iterdir() if each.is_dir()]
        _check_connectors(context, names)
        filters += [
            parent_folder / side / name / "state.pkl" for name in filter(_FILTERS.fullmatch, names)
        ]
    if not filters:
        return Normalization(), emitted
    by_agent = context.read_data(filters[0])
    agents = {str(agent): state for agent, state in by_agent.items()}
    agent = next(iter(agents)) if len(agents) == 1 else policy
    if len(agents) > 1:
        agent = context.assume("agent", policy, "it is the policy's name", choices=list(agents))
    if agent not in agents:
        raise InvalidInputError(
            f"{root} has statistics for each agent. Name one with --set agent=NAME: "
            f"{', '.join(agents)}."
        )
    state = agents[agent]
    filter_options = state["de_mean_to_zero"], state["de_std_to_one"], state["clip_by_value"]
    return _filter(context, state["running_stats"], *filter_options), emitted


def _check_connectors(context: ExportContext, names: Iterable[str]) -> None:
    filters = 0
    for name in names:
        filters += bool(is_filter := _FILTERS.fullmatch(name))
        if filters > 1 or not (is_filter or _PLAIN_CONNECTORS.fullmatch(name)):
            raise unsupported(context, f"the connector {name}")


def _old_policy(context: ExportContext, folder: Path, state: dict[str, Any]) -> SavedPolicy:
    spec = state["policy_spec"]
    config, kind = attributes(spec["config"]) or spec["config"], spec["policy_class"]
    if not isinstance(kind, str) and not origin_of(kind).startswith("ray.rllib."):
        raise unsupported(context, f"the custom policy {origin_of(kind)}")
    pipelines = (state.get("connector_configs") or {}).values()
    connectors = [connector for _, pipeline in pipelines for connector in pipeline]
    _check_connectors(context, (name for name, _ in connectors))
    saved_filter = next((saved for name, saved in connectors if _FILTERS.fullmatch(name)), None)
    filter_name = config.get("observation_filter", "NoFilter")
    if filter_name not in ("NoFilter", "MeanStdFilter", "ConcurrentMeanStdFilter"):
        raise unsupported(context, "a custom observation filter")
    worker = folder.parent.parent / ALGORITHM_STATE
    if filter_name != "NoFilter" and not saved_filter and worker.is_file():
        saved_filter = attributes(context.read_data(worker)["worker"]["filters"][folder.name])
        moments = saved_filter.get("running_stats") or saved_filter["rs"]
        saved_filter = saved_filter | {"running_stats": [attributes(moments)]}
    normalization = Normalization(
        used=filter_name != "NoFilter", refusal=f"its {ALGORITHM_STATE} is missing"
    )
    if saved_filter:
        filter_options = (saved_filter[key] for key in ("running_stats", "demean", "destd", "clip"))
        normalization = _filter(context, *filter_options)
    observations = spec["observation_space"]
    return SavedPolicy(
        _algorithm(context, kind if isinstance(kind, str) else class_name(kind)),
        state["weights"],
        config["model"],
        config,
        _space(context, observations.get("original_space") or observations),
        _space(context, spec["action_space"]),
        normalization,
    )


def _algorithm(context: ExportContext, name: str) -> str:
    if not (match := _ALGORITHMS.match(name)):
        raise unsupported(context, name)
    return match[1].upper()


def _filter(
    context: ExportContext, moments: list[Any], centers: bool, scales: bool, clip: float | None
) -> Normalization:
    if len(moments) != 1:
        raise unsupported(context, "a filter over several observations")

    def field(*names: str) -> Any:  # Each has been renamed between versions.
        return next(moments[0][name] for name in names if name in moments[0])

    if (count := field("num_pushes", "n", "_n")) < 2:
        return Normalization(used=True, refusal="its saved filter has seen no observations")
    mean = _array(context, field("mean_array", "M", "_M"))
    squares = _array(context, field("sum_sq_diff_array", "std_array", "S", "_S"))
    deviation = np.sqrt(squares.clip(0) / (count - 1)) + _EPSILON if scales else np.ones_like(mean)
    step = normalizer(mean * centers, deviation**2, epsilon=0, clip=clip)
    return Normalization(step, used=True)


def _space(context: ExportContext, saved: dict[str, Any]) -> ActionSpace:
    """A space from the old API's plain description of it."""
    match saved:
        case {"space": dict() as inner}:
            return _space(context, inner)
        case {"space": "box", "low": low, "high": high, "dtype": dtype}:
            return Box.between(_array(context, low), _array(context, high), np.dtype(dtype).name)
        case {"space": "discrete", "n": count} if not saved.get("start"):
            return Discrete(n=count)
        case {"space": "multi-discrete", "nvec": sizes}:
            return MultiDiscrete(nvec=tuple(_array(context, sizes).tolist()))
    raise unsupported(context, f"a space of the kind {saved.get('space')!r}")


def _array(context: ExportContext, saved: str | Array) -> Array:
    """An array, which RLlib may have written as a compressed NumPy file in base64."""
    if not isinstance(saved, str):
        return np.asarray(saved)
    limit, label = context.checkpoint.size_limit, str(context.checkpoint)
    data = zlib.decompressobj().decompress(base64.b64decode(saved), limit.left + 1)
    limit.spend(len(data), label)
    return np.asarray(read_npy(data, label))
