"""The inputs and outputs of a policy, as the protocol names and describes them."""

import numpy as np

from rollcast.api.open_inference.tensors import TEXT
from rollcast.policy.arrays import ArraySpec
from rollcast.policy.policy import Policy

_PREFIX = "rollcast."
_FLAG, _UNSIGNED = ArraySpec(np.dtype(bool), ()), ArraySpec(np.dtype(np.uint64), ())


class Signature:
    """A policy version's tensors. Making one runs the policy, so do that on a thread."""

    def __init__(self, policy: Policy) -> None:
        state = ArraySpec(np.dtype(np.uint8), (policy.state_layout.width,))
        extras = {
            **({"mask": policy.mask_spec} if policy.manifest.takes_mask else {}),
            "state": state,
            "reset": _FLAG,
            "seed": _UNSIGNED,
            "agent_ids": _UNSIGNED,
            "reward": ArraySpec(np.dtype(np.float64), ()),
        }
        raw, preprocessed = policy.input_specs(False), policy.input_specs(True)
        taken = {*raw, *preprocessed}
        self.names = {role: _free_name(role, taken) for role in extras}
        """The name of each input besides the observations, prefixed if one of them has it."""
        named = {self.names[role]: spec for role, spec in extras.items()}
        self.inputs, self.preprocessed_inputs = raw | named, preprocessed | named

        # The graph decides the dtypes, which need not be those of the manifest's spaces.
        example = policy.infer(*policy.example(1))
        arrays = {"action": example.actions, "state": example.state}
        arrays |= {name: example.output(name) for name in policy.outputs}
        self.outputs = {name: ArraySpec(a.dtype, a.shape[1:]) for name, a in arrays.items()}
        text = ArraySpec(TEXT, ())
        self.outputs |= {"version": text, "moved": _FLAG, "skipped": text}


def _free_name(name: str, taken: set[str]) -> str:
    return _free_name(_PREFIX + name, taken) if name in taken else name
