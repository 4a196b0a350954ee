"""What stands in for a Lambda layer, whose code is never run.

A layer's place and sizes suggest one of the usual functions, and the names in its code must agree.
"""

import base64
from collections.abc import Callable, Sequence
from contextlib import suppress

from torch import Tensor, nn

from rollcast_exporters.context import ExportContext
from rollcast_exporters.frameworks.keras.config import Call
from rollcast_exporters.frameworks.keras.layers import Combine

_BASELINES: dict[str, Callable[[Tensor], Tensor]] = {
    "mean": lambda x: x.mean(-1, keepdim=True),
    "max": lambda x: x.amax(-1, keepdim=True),
}


def _dueling(baseline: Callable[[Tensor], Tensor | int]) -> Callable[..., Tensor]:
    """A dueling head over a value and advantages, or over one tensor that starts with the value."""

    def combine(*inputs: Tensor) -> Tensor:
        parts = inputs if len(inputs) > 1 else (inputs[0][:, :1], inputs[0][:, 1:])
        value, advantages = sorted(parts, key=lambda each: each.shape[-1])
        return value + advantages - baseline(advantages)

    return combine


_FUNCTIONS: dict[str, Callable[..., Tensor]] = {
    "identity": lambda x: x,
    **_BASELINES,
    "subtract_mean": lambda x: x - _BASELINES["mean"](x),
    "subtract_max": lambda x: x - _BASELINES["max"](x),
    "dueling_mean": _dueling(_BASELINES["mean"]),
    "dueling_max": _dueling(_BASELINES["max"]),
    "dueling_sum": _dueling(lambda x: 0),
}


def replacement_for(
    context: ExportContext, call: Call, widths: Sequence[int], consumers: Sequence[Call]
) -> nn.Module:
    """The part of a dueling head that the layer seems to be, or the function that the user set."""
    key = f"lambda.{call.name.replace('-', '_')}"
    usual = _dueling_part(call, widths, consumers) or ""
    if not usual and key not in context.overrides:
        raise call.refusal(
            f"is code, which Rollcast never runs. If it is one of {', '.join(_FUNCTIONS)}, "
            f"say which with --set {key}=NAME"
        )
    reason = "a Lambda layer is code, which is never run; this one looks like a dueling head's"
    return Combine(_FUNCTIONS[context.assume(key, usual, reason, choices=list(_FUNCTIONS))])


def _dueling_part(call: Call, widths: Sequence[int], consumers: Sequence[Call]) -> str | None:
    if b"random" in (code := _code(call)):  # It samples from a mean and a deviation.
        return None
    baseline = next((name for name in _BASELINES if name.encode() in code), None)
    is_split = list(call.config.get("output_shape") or ())[-1:] == [widths[0] - 1]
    is_pair = len(widths) == 2 and min(widths) == 1 < max(widths)
    if not consumers and (is_pair or (len(widths) == 1 and is_split)):
        return f"dueling_{baseline or 'sum'}"
    if (
        len(widths) > 1
        or not consumers
        or {consumer.kind for consumer in consumers} - {"Add", "Subtract"}
    ):
        return None
    if widths[0] == 1:
        return None if baseline else "identity"
    if baseline and consumers[0].kind == "Subtract" and consumers[0].inputs[-1] is call:
        return baseline
    return baseline and f"subtract_{baseline}"


def _code(call: Call) -> bytes:
    """The saved bytecode, only to be searched for names. Early versions did not use Base64."""
    match call.config.get("function"):
        case {"config": {"code": str(text)}} | [str(text), *_] | str(text):
            with suppress(ValueError):
                return base64.b64decode(text.replace("\n", ""), validate=True)
            return text.encode(errors="replace")
    return b""
