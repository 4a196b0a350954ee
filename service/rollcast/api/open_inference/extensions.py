"""The protocol's extensions: the one that is served, and how a request asks for the others."""

from typing import NamedTuple

from rollcast.errors import RollcastError

SUPPORTED = ("binary_tensor_data",)


class UnsupportedError(RollcastError):
    """A route or a method belongs to an extension that is not served."""

    grpc_code = "UNIMPLEMENTED"
    http_status = 404


class Extension(NamedTuple):
    """One of Triton's extensions that is refused, with what to do in its place."""

    name: str
    advice: str
    parameters: tuple[str, ...] = ()
    paths: tuple[str, ...] = ()
    methods: tuple[str, ...] = ()

    @property
    def refusal(self) -> str:
        return f"Rollcast does not support the {self.name} extension. {self.advice}"


UNSUPPORTED = (
    Extension(
        "shared memory",
        "Send the tensors in the request.",
        ("shared_memory_region", "shared_memory_byte_size", "shared_memory_offset"),
        ("/systemsharedmemory/{rest:path}", "/cudasharedmemory/{rest:path}"),
        tuple(
            f"{kind}SharedMemory{verb}"
            for kind in ("System", "Cuda")
            for verb in ("Status", "Register", "Unregister")
        ),
    ),
    Extension("classification", "Ask for the output 'probabilities'.", ("classification",)),
    Extension(
        "sequence",
        "Send the output 'state' back as an input.",
        ("sequence_id", "sequence_start", "sequence_end"),
    ),
    Extension("schedule policy", "Set a deadline in the client.", ("priority", "timeout")),
    Extension(
        "streaming",
        "Call ModelInfer, or rollcast.v1.PolicyService's ActStream.",
        methods=("ModelStreamInfer",),
    ),
    Extension(
        "model configuration",
        "The model's metadata has its shapes.",
        paths=("/models/{rest:path}/config",),
        methods=("ModelConfig",),
    ),
    Extension(
        "model repository",
        "Policies are listed and uploaded at /policies.",
        paths=("/repository/{rest:path}",),
        methods=("RepositoryIndex", "RepositoryModelLoad", "RepositoryModelUnload"),
    ),
    Extension(
        "statistics",
        "Read /metrics.",
        paths=("/models/{rest:path}/stats",),
        methods=("ModelStatistics",),
    ),
)
