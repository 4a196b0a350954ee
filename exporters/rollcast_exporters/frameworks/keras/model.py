"""A whole Keras model, rebuilt in torch from its config."""

import re
from collections.abc import Sequence
from math import prod
from typing import Any

import torch
from torch import Tensor, nn

from rollcast.errors import InvalidInputError, format_error
from rollcast_exporters.context import ExportContext
from rollcast_exporters.formats.hdf5_file import Group
from rollcast_exporters.frameworks.keras.config import INPUT, Call, in_order, model_outputs
from rollcast_exporters.frameworks.keras.lambdas import replacement_for
from rollcast_exporters.frameworks.keras.layers import (
    INACTIVE,
    PRODUCTS,
    QUOTIENTS,
    LayerBuilder,
    activation_of,
)
from rollcast_exporters.frameworks.keras.saved import saved_model
from rollcast_exporters.frameworks.whole_model import (
    Head,
    output_number,
    whole_model_policy,
    with_pixel_scale,
)
from rollcast_exporters.importer import ImportedPolicy
from rollcast_exporters.preprocessing.infer import infer_preprocessing
from rollcast_exporters.preprocessing.spec import ImageInput, TrainingSetup, VectorInput

_PASS_THROUGH = INACTIVE | {"Flatten", "Reshape", "Permute"}
_SCALINGS = (*PRODUCTS, *QUOTIENTS, "Rescaling", "Normalization")
_STD_NAME = re.compile("std|sigma|var", re.IGNORECASE)


class Model(nn.Module):
    """A Keras model as a list of steps. Each takes earlier results by number; 0 is the input."""

    def __init__(self, shape: Sequence[int], is_image: bool) -> None:
        super().__init__()
        self.shape, self.is_image = tuple(shape), is_image
        self.layers, self.activations = nn.ModuleList(), nn.ModuleList()
        self.sources: list[list[int]] = []
        self.outputs: list[int] = []

    def forward(self, x: Tensor) -> list[Tensor]:
        if self.is_image and x.shape[1:] != self.shape:
            raise ValueError(f"the model takes images of shape {list(self.shape)}")
        results = [x.reshape(x.shape[0], *self.shape)]
        for number in range(len(self.layers)):
            results.append(self.step(number, results))
        return [results[number] for number in self.outputs]

    def step(self, number: int, results: list[Tensor]) -> Tensor:
        """The result of one step."""
        inputs = (results[source] for source in self.sources[number])
        result: Tensor = self.activations[number](self.layers[number](*inputs))
        return result


def read_model(context: ExportContext, root: Group, config: Any) -> ImportedPolicy:
    """The policy of a file that holds a model's config and its weights."""
    outputs = model_outputs(config, saved_model(root))
    builder = _ModelBuilder(context, root, outputs)
    model, widths = builder.model, [builder.width(call) for call in outputs]
    names = [call.name for call in outputs]
    deciding, value = _roles(context, outputs, widths)
    others = [name for number, name in enumerate(names) if number not in (deciding, value)]
    if others:
        context.note(f"The model's outputs {', '.join(others)} are left out, and never sampled.")
    kept = [outputs[number] for number in (deciding, value) if number is not None]
    model.outputs = [builder.numbers[call] for call in kept]

    last = _skip_pass_through(kept[0])
    is_code = builder.scales_actions(last)
    activation = activation_of(_skip_pass_through(last.inputs[0]) if is_code else last)
    if activation == "softmax" and not builder.consumers(last) and last is kept[0]:
        # Probabilities that round to 0 would lose their logits.
        model.activations[builder.numbers[last] - 1] = nn.LogSoftmax(-1)
        activation = "log_softmax"
    head = Head(
        width=widths[deciding],
        activation=activation,
        is_scaled=last.kind in _SCALINGS,
        has_unknown_scale=is_code,
        has_spread=any(widths[names.index(name)] == widths[deciding] for name in others),
        has_value=value is not None,
    )
    observations = infer_preprocessing(context, TrainingSetup(_network_input(model)))
    scaled = model if builder.scales_input else with_pixel_scale(context, model, observations)
    return whole_model_policy(context, "Keras model", scaled, head, observations)


def _roles(
    context: ExportContext, outputs: list[Call], widths: list[int]
) -> tuple[int, int | None]:
    """The numbers of the output that decides, and of the critic's if there is one."""
    names = [call.name for call in outputs]
    actor_scores = [
        (
            width > 1 or activation in ("tanh", "softmax") or call.kind in (*_SCALINGS, "Lambda"),
            activation != "softplus" and not _STD_NAME.search(call.name),
            not re.search("critic|value", call.name),
        )
        for call, width in zip(outputs, widths, strict=True)
        for activation in [activation_of(_skip_pass_through(call))]
    ]
    usual = names[actor_scores.index(max(actor_scores))]
    deciding = output_number(context, "action_output", names, usual) or 0
    critics = [
        name
        for name, (is_actor, is_no_spread, _) in zip(names, actor_scores, strict=True)
        if is_no_spread and not is_actor and name != names[deciding]
    ]
    value = output_number(context, "value_output", names, (critics or ["none"])[-1])
    if value is not None and widths[value] != 1:
        raise InvalidInputError(
            f"The output {names[value]} is not one number, so it cannot be the value."
        )
    return deciding, value


def _skip_pass_through(call: Call) -> Call:
    """The last call that changes the numbers which this one gives."""
    return _skip_pass_through(call.inputs[0]) if call.kind in _PASS_THROUGH else call


def _is_first(call: Call) -> bool:
    """Whether it takes the observation's own numbers, and nothing else."""
    return len(call.inputs) == 1 and _skip_pass_through(call.inputs[0]).kind == INPUT


def _network_input(model: Model) -> ImageInput | VectorInput:
    if not model.is_image:
        return VectorInput(prod(model.shape))
    first, _, last = model.shape
    return ImageInput(first, "first") if first < last else ImageInput(last, "last")


class _ModelBuilder:
    """Builds each layer, and runs it on zeros to learn the shape that the next one takes."""

    def __init__(self, context: ExportContext, root: Group, outputs: list[Call]) -> None:
        self._context, self._attributes, self._calls = context, root.attributes, in_order(outputs)
        inputs = [call for call in self._calls if call.kind == INPUT]
        if len(inputs) != 1:
            raise InvalidInputError(
                f"The Keras model takes {len(inputs)} inputs ({', '.join(c.name for c in inputs)}),"
                " as a critic or a masked Q-network does. Export a model of one observation."
            )
        shape = inputs[0].config["shape"]
        if None in shape:
            raise inputs[0].refusal(f"has the open shape {shape}")
        context.checkpoint.size_limit.spend(abs(prod(shape)) * 4, str(context.checkpoint))
        is_image = len(shape) == 3 and any(call.kind == "Conv2D" for call in self._calls)
        self.model, self.numbers = Model(shape, is_image), {inputs[0]: 0}
        self._examples = [torch.zeros(1, *shape)]
        self.scales_input = any(call.kind in _SCALINGS and _is_first(call) for call in self._calls)
        for call in self._calls:
            if call.kind != INPUT:
                self._add(call, *self._modules(call), [self.numbers[c] for c in call.inputs])

    def width(self, call: Call) -> int:
        """How many numbers a call gives."""
        return self._examples[self.numbers[call]].numel()

    def consumers(self, call: Call) -> list[Call]:
        """The calls that take its result."""
        return [each for each in self._calls if call in each.inputs]

    def scales_actions(self, call: Call) -> bool:
        """Whether it is a last Lambda layer, after tanh."""
        is_last = call.kind == "Lambda" and len(call.inputs) == 1 and not self.consumers(call)
        return is_last and activation_of(_skip_pass_through(call.inputs[0])) == "tanh"

    def _modules(self, call: Call) -> tuple[nn.Module, nn.Module]:
        context = self._context
        scales_pixels = call.kind == "Lambda" and self.model.is_image and _is_first(call)
        if scales_pixels or self.scales_actions(call):
            key = "pixel_scale" if scales_pixels else "action_scale"
            context.note(f"The Lambda layer {call.name} is never run. {key} takes its place.")
            return nn.Identity(), nn.Identity()
        if call.kind == "Lambda":
            widths = [self.width(each) for each in call.inputs]
            return replacement_for(context, call, widths, self.consumers(call)), nn.Identity()
        builder = LayerBuilder(
            call,
            [context.weights[name] for name in call.variables],
            tuple(self._examples[self.numbers[call.inputs[0]]].shape),
            int(str(self._attributes.get("keras_version", "1")).partition(".")[0]),
            lambda: self._backend(call) == "theano",
        )
        return builder.build(), builder.activation(activation_of(call))

    def _backend(self, call: Call) -> str:
        if "dim_ordering" not in call.config or "backend" in self._attributes:
            return str(self._attributes.get("backend"))
        backends = ("theano", "tensorflow")[:: 1 if call.config["dim_ordering"] == "th" else -1]
        self._context.setting("backend", backends[0], choices=backends)
        return self._context.choose("backend", backends, "Keras 1 does not record its backend")

    def _add(self, call: Call, layer: nn.Module, activation: nn.Module, sources: list[int]) -> None:
        self.model.layers.append(layer)
        self.model.activations.append(activation)
        self.model.sources.append(sources)
        try:
            self._examples.append(self.model.step(len(self._examples) - 1, self._examples))
        except (RuntimeError, TypeError) as error:
            raise call.refusal(f"does not fit its inputs ({format_error(error)})") from error
        self.numbers[call] = len(self._examples) - 1
        checkpoint = self._context.checkpoint
        checkpoint.size_limit.spend(self._examples[-1].nbytes, str(checkpoint))
