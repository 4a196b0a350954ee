from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class DataType(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    DATA_TYPE_UNSPECIFIED: _ClassVar[DataType]
    DATA_TYPE_FLOAT32: _ClassVar[DataType]
    DATA_TYPE_FLOAT64: _ClassVar[DataType]
    DATA_TYPE_UINT8: _ClassVar[DataType]
    DATA_TYPE_INT8: _ClassVar[DataType]
    DATA_TYPE_INT16: _ClassVar[DataType]
    DATA_TYPE_INT32: _ClassVar[DataType]
    DATA_TYPE_INT64: _ClassVar[DataType]
    DATA_TYPE_BOOL: _ClassVar[DataType]
    DATA_TYPE_STRING: _ClassVar[DataType]
    DATA_TYPE_UINT16: _ClassVar[DataType]
    DATA_TYPE_UINT32: _ClassVar[DataType]
    DATA_TYPE_UINT64: _ClassVar[DataType]

class Mode(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    MODE_UNSPECIFIED: _ClassVar[Mode]
    MODE_GREEDY: _ClassVar[Mode]
    MODE_SAMPLE: _ClassVar[Mode]
DATA_TYPE_UNSPECIFIED: DataType
DATA_TYPE_FLOAT32: DataType
DATA_TYPE_FLOAT64: DataType
DATA_TYPE_UINT8: DataType
DATA_TYPE_INT8: DataType
DATA_TYPE_INT16: DataType
DATA_TYPE_INT32: DataType
DATA_TYPE_INT64: DataType
DATA_TYPE_BOOL: DataType
DATA_TYPE_STRING: DataType
DATA_TYPE_UINT16: DataType
DATA_TYPE_UINT32: DataType
DATA_TYPE_UINT64: DataType
MODE_UNSPECIFIED: Mode
MODE_GREEDY: Mode
MODE_SAMPLE: Mode

class Tensor(_message.Message):
    __slots__ = ("dtype", "shape", "data", "values", "strings")
    DTYPE_FIELD_NUMBER: _ClassVar[int]
    SHAPE_FIELD_NUMBER: _ClassVar[int]
    DATA_FIELD_NUMBER: _ClassVar[int]
    VALUES_FIELD_NUMBER: _ClassVar[int]
    STRINGS_FIELD_NUMBER: _ClassVar[int]
    dtype: DataType
    shape: _containers.RepeatedScalarFieldContainer[int]
    data: bytes
    values: _containers.RepeatedScalarFieldContainer[float]
    strings: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, dtype: _Optional[_Union[DataType, str]] = ..., shape: _Optional[_Iterable[int]] = ..., data: _Optional[bytes] = ..., values: _Optional[_Iterable[float]] = ..., strings: _Optional[_Iterable[str]] = ...) -> None: ...

class ActRequest(_message.Message):
    __slots__ = ("policy", "observations", "agent_ids", "reset", "mask", "mode", "seed", "state", "preprocessed", "tick", "outputs", "return_state", "leave", "upgrade", "packed_agent_ids", "packed_reset", "skip_invalid", "describe", "rewards", "leave_rewards")
    class ObservationsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: Tensor
        def __init__(self, key: _Optional[str] = ..., value: _Optional[_Union[Tensor, _Mapping]] = ...) -> None: ...
    POLICY_FIELD_NUMBER: _ClassVar[int]
    OBSERVATIONS_FIELD_NUMBER: _ClassVar[int]
    AGENT_IDS_FIELD_NUMBER: _ClassVar[int]
    RESET_FIELD_NUMBER: _ClassVar[int]
    MASK_FIELD_NUMBER: _ClassVar[int]
    MODE_FIELD_NUMBER: _ClassVar[int]
    SEED_FIELD_NUMBER: _ClassVar[int]
    STATE_FIELD_NUMBER: _ClassVar[int]
    PREPROCESSED_FIELD_NUMBER: _ClassVar[int]
    TICK_FIELD_NUMBER: _ClassVar[int]
    OUTPUTS_FIELD_NUMBER: _ClassVar[int]
    RETURN_STATE_FIELD_NUMBER: _ClassVar[int]
    LEAVE_FIELD_NUMBER: _ClassVar[int]
    UPGRADE_FIELD_NUMBER: _ClassVar[int]
    PACKED_AGENT_IDS_FIELD_NUMBER: _ClassVar[int]
    PACKED_RESET_FIELD_NUMBER: _ClassVar[int]
    SKIP_INVALID_FIELD_NUMBER: _ClassVar[int]
    DESCRIBE_FIELD_NUMBER: _ClassVar[int]
    REWARDS_FIELD_NUMBER: _ClassVar[int]
    LEAVE_REWARDS_FIELD_NUMBER: _ClassVar[int]
    policy: str
    observations: _containers.MessageMap[str, Tensor]
    agent_ids: _containers.RepeatedScalarFieldContainer[int]
    reset: _containers.RepeatedScalarFieldContainer[bool]
    mask: Tensor
    mode: Mode
    seed: _containers.RepeatedScalarFieldContainer[int]
    state: Tensor
    preprocessed: bool
    tick: int
    outputs: _containers.RepeatedScalarFieldContainer[str]
    return_state: bool
    leave: _containers.RepeatedScalarFieldContainer[int]
    upgrade: bool
    packed_agent_ids: bytes
    packed_reset: bytes
    skip_invalid: bool
    describe: bool
    rewards: _containers.RepeatedScalarFieldContainer[float]
    leave_rewards: _containers.RepeatedScalarFieldContainer[float]
    def __init__(self, policy: _Optional[str] = ..., observations: _Optional[_Mapping[str, Tensor]] = ..., agent_ids: _Optional[_Iterable[int]] = ..., reset: _Optional[_Iterable[bool]] = ..., mask: _Optional[_Union[Tensor, _Mapping]] = ..., mode: _Optional[_Union[Mode, str]] = ..., seed: _Optional[_Iterable[int]] = ..., state: _Optional[_Union[Tensor, _Mapping]] = ..., preprocessed: _Optional[bool] = ..., tick: _Optional[int] = ..., outputs: _Optional[_Iterable[str]] = ..., return_state: _Optional[bool] = ..., leave: _Optional[_Iterable[int]] = ..., upgrade: _Optional[bool] = ..., packed_agent_ids: _Optional[bytes] = ..., packed_reset: _Optional[bytes] = ..., skip_invalid: _Optional[bool] = ..., describe: _Optional[bool] = ..., rewards: _Optional[_Iterable[float]] = ..., leave_rewards: _Optional[_Iterable[float]] = ...) -> None: ...

class ActResponse(_message.Message):
    __slots__ = ("actions", "version", "tick", "state", "outputs", "error", "versions", "draining", "reads_packed", "skipped", "info", "moved")
    class OutputsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: Tensor
        def __init__(self, key: _Optional[str] = ..., value: _Optional[_Union[Tensor, _Mapping]] = ...) -> None: ...
    ACTIONS_FIELD_NUMBER: _ClassVar[int]
    VERSION_FIELD_NUMBER: _ClassVar[int]
    TICK_FIELD_NUMBER: _ClassVar[int]
    STATE_FIELD_NUMBER: _ClassVar[int]
    OUTPUTS_FIELD_NUMBER: _ClassVar[int]
    ERROR_FIELD_NUMBER: _ClassVar[int]
    VERSIONS_FIELD_NUMBER: _ClassVar[int]
    DRAINING_FIELD_NUMBER: _ClassVar[int]
    READS_PACKED_FIELD_NUMBER: _ClassVar[int]
    SKIPPED_FIELD_NUMBER: _ClassVar[int]
    INFO_FIELD_NUMBER: _ClassVar[int]
    MOVED_FIELD_NUMBER: _ClassVar[int]
    actions: Tensor
    version: str
    tick: int
    state: Tensor
    outputs: _containers.MessageMap[str, Tensor]
    error: Error
    versions: _containers.RepeatedScalarFieldContainer[str]
    draining: Draining
    reads_packed: bool
    skipped: _containers.RepeatedCompositeFieldContainer[SkippedAgent]
    info: PolicyInfo
    moved: _containers.RepeatedScalarFieldContainer[int]
    def __init__(self, actions: _Optional[_Union[Tensor, _Mapping]] = ..., version: _Optional[str] = ..., tick: _Optional[int] = ..., state: _Optional[_Union[Tensor, _Mapping]] = ..., outputs: _Optional[_Mapping[str, Tensor]] = ..., error: _Optional[_Union[Error, _Mapping]] = ..., versions: _Optional[_Iterable[str]] = ..., draining: _Optional[_Union[Draining, _Mapping]] = ..., reads_packed: _Optional[bool] = ..., skipped: _Optional[_Iterable[_Union[SkippedAgent, _Mapping]]] = ..., info: _Optional[_Union[PolicyInfo, _Mapping]] = ..., moved: _Optional[_Iterable[int]] = ...) -> None: ...

class SkippedAgent(_message.Message):
    __slots__ = ("row", "agent_id", "message", "field")
    ROW_FIELD_NUMBER: _ClassVar[int]
    AGENT_ID_FIELD_NUMBER: _ClassVar[int]
    MESSAGE_FIELD_NUMBER: _ClassVar[int]
    FIELD_FIELD_NUMBER: _ClassVar[int]
    row: int
    agent_id: int
    message: str
    field: str
    def __init__(self, row: _Optional[int] = ..., agent_id: _Optional[int] = ..., message: _Optional[str] = ..., field: _Optional[str] = ...) -> None: ...

class Draining(_message.Message):
    __slots__ = ("agents",)
    class Agents(_message.Message):
        __slots__ = ("policy", "agent_ids", "state")
        POLICY_FIELD_NUMBER: _ClassVar[int]
        AGENT_IDS_FIELD_NUMBER: _ClassVar[int]
        STATE_FIELD_NUMBER: _ClassVar[int]
        policy: str
        agent_ids: _containers.RepeatedScalarFieldContainer[int]
        state: Tensor
        def __init__(self, policy: _Optional[str] = ..., agent_ids: _Optional[_Iterable[int]] = ..., state: _Optional[_Union[Tensor, _Mapping]] = ...) -> None: ...
    AGENTS_FIELD_NUMBER: _ClassVar[int]
    agents: _containers.RepeatedCompositeFieldContainer[Draining.Agents]
    def __init__(self, agents: _Optional[_Iterable[_Union[Draining.Agents, _Mapping]]] = ...) -> None: ...

class Error(_message.Message):
    __slots__ = ("code", "message", "field", "reason")
    CODE_FIELD_NUMBER: _ClassVar[int]
    MESSAGE_FIELD_NUMBER: _ClassVar[int]
    FIELD_FIELD_NUMBER: _ClassVar[int]
    REASON_FIELD_NUMBER: _ClassVar[int]
    code: str
    message: str
    field: str
    reason: str
    def __init__(self, code: _Optional[str] = ..., message: _Optional[str] = ..., field: _Optional[str] = ..., reason: _Optional[str] = ...) -> None: ...

class GetPolicyRequest(_message.Message):
    __slots__ = ("policy",)
    POLICY_FIELD_NUMBER: _ClassVar[int]
    policy: str
    def __init__(self, policy: _Optional[str] = ...) -> None: ...

class TensorSpec(_message.Message):
    __slots__ = ("name", "dtype", "shape")
    NAME_FIELD_NUMBER: _ClassVar[int]
    DTYPE_FIELD_NUMBER: _ClassVar[int]
    SHAPE_FIELD_NUMBER: _ClassVar[int]
    name: str
    dtype: DataType
    shape: _containers.RepeatedScalarFieldContainer[int]
    def __init__(self, name: _Optional[str] = ..., dtype: _Optional[_Union[DataType, str]] = ..., shape: _Optional[_Iterable[int]] = ...) -> None: ...

class PolicyInfo(_message.Message):
    __slots__ = ("name", "version", "observations", "graph_inputs", "action", "action_names", "mask", "outputs", "default_mode", "state_bytes", "manifest_json", "max_message_bytes", "max_agents", "example")
    NAME_FIELD_NUMBER: _ClassVar[int]
    VERSION_FIELD_NUMBER: _ClassVar[int]
    OBSERVATIONS_FIELD_NUMBER: _ClassVar[int]
    GRAPH_INPUTS_FIELD_NUMBER: _ClassVar[int]
    ACTION_FIELD_NUMBER: _ClassVar[int]
    ACTION_NAMES_FIELD_NUMBER: _ClassVar[int]
    MASK_FIELD_NUMBER: _ClassVar[int]
    OUTPUTS_FIELD_NUMBER: _ClassVar[int]
    DEFAULT_MODE_FIELD_NUMBER: _ClassVar[int]
    STATE_BYTES_FIELD_NUMBER: _ClassVar[int]
    MANIFEST_JSON_FIELD_NUMBER: _ClassVar[int]
    MAX_MESSAGE_BYTES_FIELD_NUMBER: _ClassVar[int]
    MAX_AGENTS_FIELD_NUMBER: _ClassVar[int]
    EXAMPLE_FIELD_NUMBER: _ClassVar[int]
    name: str
    version: str
    observations: _containers.RepeatedCompositeFieldContainer[TensorSpec]
    graph_inputs: _containers.RepeatedCompositeFieldContainer[TensorSpec]
    action: TensorSpec
    action_names: _containers.RepeatedScalarFieldContainer[str]
    mask: TensorSpec
    outputs: _containers.RepeatedScalarFieldContainer[str]
    default_mode: Mode
    state_bytes: int
    manifest_json: str
    max_message_bytes: int
    max_agents: int
    example: ActRequest
    def __init__(self, name: _Optional[str] = ..., version: _Optional[str] = ..., observations: _Optional[_Iterable[_Union[TensorSpec, _Mapping]]] = ..., graph_inputs: _Optional[_Iterable[_Union[TensorSpec, _Mapping]]] = ..., action: _Optional[_Union[TensorSpec, _Mapping]] = ..., action_names: _Optional[_Iterable[str]] = ..., mask: _Optional[_Union[TensorSpec, _Mapping]] = ..., outputs: _Optional[_Iterable[str]] = ..., default_mode: _Optional[_Union[Mode, str]] = ..., state_bytes: _Optional[int] = ..., manifest_json: _Optional[str] = ..., max_message_bytes: _Optional[int] = ..., max_agents: _Optional[int] = ..., example: _Optional[_Union[ActRequest, _Mapping]] = ...) -> None: ...

class ListPoliciesRequest(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class ListPoliciesResponse(_message.Message):
    __slots__ = ("policies",)
    class Entry(_message.Message):
        __slots__ = ("name", "version")
        NAME_FIELD_NUMBER: _ClassVar[int]
        VERSION_FIELD_NUMBER: _ClassVar[int]
        name: str
        version: str
        def __init__(self, name: _Optional[str] = ..., version: _Optional[str] = ...) -> None: ...
    POLICIES_FIELD_NUMBER: _ClassVar[int]
    policies: _containers.RepeatedCompositeFieldContainer[ListPoliciesResponse.Entry]
    def __init__(self, policies: _Optional[_Iterable[_Union[ListPoliciesResponse.Entry, _Mapping]]] = ...) -> None: ...
