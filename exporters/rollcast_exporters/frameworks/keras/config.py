"""A saved model's config, from any version of Keras, as a flat list of calls to layers."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from rollcast.errors import InvalidInputError
from rollcast_exporters.frameworks.keras.saved import LayerGroup

INPUT = "InputLayer"

_MODELS = ("Sequential", "Functional", "Model")
_SHAPE_KEYS = ("batch_shape", "batch_input_shape", "build_input_shape")
_OLD_KINDS = {"Convolution2D": "Conv2D"}
_OLD_KEYS = {"subsample": "strides", "border_mode": "padding", "bias": "use_bias"}
_OLD_ORDERINGS = {"th": "channels_first", "tf": "channels_last"}


@dataclass(eq=False)
class Call:
    """One call of a layer or an operation, which stands for the tensor that it gives."""

    name: str
    kind: str
    config: dict[str, Any]
    arguments: list[Any] = field(default_factory=list)
    """Other calls, and constants."""
    variables: list[str] = field(default_factory=list)

    @property
    def inputs(self) -> list["Call"]:
        return [each for each in self.arguments if isinstance(each, Call)]

    def refusal(self, fault: str) -> InvalidInputError:
        """The error for a layer that cannot be rebuilt."""
        return InvalidInputError(
            f"The Keras layer {self.name!r} ({self.kind}) {fault}. "
            "Export the model to ONNX with Keras, or write it in torch and give --module."
        )


def is_model(config: Any) -> bool:
    """Whether a config lists its layers. That of a subclassed model does not."""
    inner = config["config"] if isinstance(config, dict) and "config" in config else {}
    return isinstance(inner, list) or "layers" in inner


def model_outputs(config: Any, saved: LayerGroup, inputs: list[Any] | None = None) -> list[Call]:
    """The last calls of a model. A nested model is given its `inputs`."""
    inner = config["config"]
    layers = inner if isinstance(inner, list) else inner["layers"]
    kinds = [layer["class_name"] for layer in layers]
    places = [
        saved.child(_name(layer), kinds[index], kinds[:index].count(kinds[index]))
        for index, layer in enumerate(layers)
    ]
    if "output_layers" in inner:
        return _Functional(inner, places, inputs).outputs()
    last = inputs or [Call("input", INPUT, {"shape": _input_shape(config)})]
    for layer, place in zip(layers, places, strict=True):
        if layer["class_name"] != INPUT:
            last = _call(layer, place, last, {})
    return last


def in_order(outputs: list[Call]) -> list[Call]:
    """Every call that the outputs depend on, each after its inputs."""
    ordered: dict[Call, None] = {}

    def visit(call: Call) -> None:
        if call not in ordered:
            for each in call.inputs:
                visit(each)
            ordered[call] = None

    for output in outputs:
        visit(output)
    return list(ordered)


class _Functional:
    """Follows a functional model's references, each a layer's name, a call and an output."""

    def __init__(self, config: Any, places: list[LayerGroup], inputs: list[Any] | None) -> None:
        self._config = config
        self._layers = {_name(each[0]): each for each in zip(config["layers"], places, strict=True)}
        given = zip(_leaves(config["input_layers"]), inputs, strict=True) if inputs else ()
        self._calls = {(reference[0], 0): [call] for reference, call in given}

    def outputs(self) -> list[Call]:
        return [self._value(each) for each in _leaves(self._config["output_layers"])]

    def _value(self, argument: Any) -> Any:
        match argument:
            case {"config": {"keras_history": reference}}:
                return self._value(reference)
            case ["_CONSTANT_VALUE", _, value, *_] | {"config": {"value": value}}:
                return value
            case [str(name), int(number), int(output), *_]:
                layer, place = self._layers[name]
                if layer["class_name"] in _MODELS and len(layer["inbound_nodes"]) == 1:
                    number = 0  # Versions differ on whether building a model counts as a call.
                elif layer["class_name"] in _MODELS:
                    raise Call(name, "model", {}).refusal("is called more than once")
                if (name, number) not in self._calls:
                    self._calls[name, number] = self._follow(layer, place, number)
                return self._calls[name, number][output]
        return argument

    def _follow(self, layer: Any, place: LayerGroup, number: int) -> list[Call]:
        if layer["class_name"] == INPUT:
            return [Call(_name(layer), INPUT, {"shape": _input_shape(layer)})]
        node = layer["inbound_nodes"][number]
        if isinstance(node, dict) and "args" in node:
            arguments, keywords = list(_leaves(node["args"])), node.get("kwargs", {})
        else:
            arguments = list(_leaves(node))
            keywords = arguments[0][3] if len(arguments[0]) > 3 else {}
        keywords = {key: self._value(value) for key, value in (keywords or {}).items()}
        return _call(layer, place, [self._value(each) for each in arguments], keywords)


def _call(layer: Any, place: LayerGroup, arguments: list[Any], keywords: Any) -> list[Call]:
    kind = layer["class_name"]
    if kind in _MODELS:
        return model_outputs(layer, place, arguments)
    config = {_OLD_KEYS.get(key, key): value for key, value in layer["config"].items()}
    if "dim_ordering" in config:
        config["data_format"] = _OLD_ORDERINGS[config["dim_ordering"]]
    if kind == "TFOpLambda":
        kind = config["function"].rpartition(".")[2]
        arguments = arguments + ([keywords.pop("y")] if "y" in keywords else [])
    elif kind == "TensorFlowOpLayer" and config["node_def"]["op"] in ("Mul", "RealDiv"):
        kind, arguments = config["node_def"]["op"], list(arguments)
        for position, value in (config.get("constants") or {}).items():
            arguments.insert(int(position), value)
    if kind in ("cast", "Cast") and (config | keywords)["dtype"] == "float32":
        kind = "Identity"
    kind = _OLD_KINDS.get(kind, kind)
    call = Call(_name(layer), kind, config | keywords, arguments, place.variables())
    # A custom class may have a built-in one's name.
    if not (layer.get("module") or "keras").startswith(("keras", "tf_keras")):
        raise call.refusal("is a custom class, whose code the file does not hold")
    if keywords.get("training") or any(isinstance(each, Call) for each in keywords.values()):
        raise call.refusal("is called with a mask, a state or training=True")
    return [call]


def _leaves(nest: Any) -> Iterator[Any]:
    """The references and constants in nested lists and dicts."""
    match nest:
        case [str(), int(), *_]:
            yield nest
        case [_, *_] if all(isinstance(item, int | float) for item in nest):
            yield nest
        case {"class_name": "__tuple__", "config": {"value": items}} | [*items]:
            for item in items:
                yield from _leaves(item)
        case dict() if "class_name" not in nest:
            yield from _leaves(list(nest.values()))
        case _:
            yield nest


def _name(layer: Any) -> str:
    inner = layer["config"]
    return str(layer.get("name") or (inner.get("name", "") if isinstance(inner, dict) else ""))


def _input_shape(layer: Any) -> list[int | None]:
    """The shape of one input, which a sequential model may leave to its first layer."""
    inner = layer["config"]
    if isinstance(inner, list):
        return _input_shape(inner[0])
    if shape := next((inner[key] for key in _SHAPE_KEYS if inner.get(key)), None):
        return list(shape[1:])
    if is_model(layer):
        return _input_shape(inner["layers"][0])
    raise InvalidInputError("The Keras model does not record the shape of its input.")
