"""What the protocol's calls do, whichever transport brought them."""

from collections.abc import Mapping
from contextlib import suppress
from importlib import metadata
from typing import Any
from weakref import WeakKeyDictionary

from rollcast.api.open_inference.converters import to_act_request, to_infer_response
from rollcast.api.open_inference.extensions import SUPPORTED
from rollcast.api.open_inference.messages import InferRequest, InferResponse
from rollcast.api.open_inference.signature import Signature
from rollcast.api.open_inference.tensors import datatype_of
from rollcast.errors import InvalidInputError, UnavailableError
from rollcast.policy.arrays import ANY_LENGTH, ArraySpec
from rollcast.policy.policy import Policy
from rollcast.serving.handler import InferenceHandler
from rollcast.utils.threads import DaemonThreads

_PLATFORM = "onnx_onnxv1"  # The protocol's name for ONNX.


class OpenInference:
    """Metadata and inference. A model is a policy, and its version is a version or an alias."""

    def __init__(self, handler: InferenceHandler) -> None:
        self._handler, self._cache = handler, handler.cache
        self._signatures: WeakKeyDictionary[Policy, Signature] = WeakKeyDictionary()
        self._thread = DaemonThreads(1, "signature")
        self.server_metadata: dict[str, Any] = {
            "name": "rollcast",
            "version": metadata.version("rollcast"),
            "extensions": SUPPORTED,
        }

    async def load(self, name: str, version: str) -> None:
        """Raise unless the model can answer. Nothing else would load it before its first call."""
        await self._cache.get(_reference(name, version))

    async def model_metadata(self, name: str, version: str) -> dict[str, Any]:
        """The fields of a model's metadata, which both transports name alike."""
        loaded = await self._cache.get(_reference(name, version))
        name, policy = loaded.ref.name, loaded.batcher.policy
        signature, versions = await self._signature(policy), {policy.version: None}
        with suppress(UnavailableError):  # A loaded policy is served while the store is away.
            stored = await self._cache.store_threads.run(self._cache.store.versions, name)
            versions |= dict.fromkeys(sorted(stored.found))
        return {
            "name": name,
            "versions": list(versions),
            "platform": _PLATFORM,
            "inputs": _describe(signature.inputs),
            "outputs": _describe(signature.outputs),
        }

    async def infer(self, request: InferRequest) -> InferResponse:
        """Convert, call the handler and convert back."""
        reference = _reference(request.model_name, request.model_version)
        loaded = await self._cache.get(reference)
        asked = to_act_request(reference, request, await self._signature(loaded.batcher.policy))
        if not request.outputs:  # Then it wants all, which in a split are those of every version.
            first, *others = (each.policy.outputs for each in loaded.batchers)
            asked.outputs = [name for name in first if all(name in each for each in others)]
        try:
            answer = await self._handler.infer(asked)
        except InvalidInputError as error:
            if request.outputs or error.field != "outputs":
                raise
            # Some agents are on an earlier version, which lacks an output that nobody named.
            asked.outputs = ()
            answer = await self._handler.infer(asked)
        return to_infer_response(loaded.ref.name, request, asked, answer)

    async def _signature(self, policy: Policy) -> Signature:
        return self._signatures.get(policy) or await self._thread.run(self._add_signature, policy)

    def _add_signature(self, policy: Policy) -> Signature:
        if policy not in self._signatures:  # Another call may have waited for the same one.
            self._signatures[policy] = Signature(policy)
        return self._signatures[policy]


def _reference(name: str, version: str) -> str:
    return f"{name}@{version}" if version else name


def _describe(specs: Mapping[str, ArraySpec]) -> list[dict[str, Any]]:
    return [
        {"name": name, "datatype": datatype_of(spec.dtype), "shape": [ANY_LENGTH, *spec.shape]}
        for name, spec in specs.items()
    ]
