"""Cutting a policy's graph in two, so that the critic runs only when its value is asked for."""

from collections.abc import Collection, Iterable
from typing import Any, NamedTuple

import onnx

VALUE = "value"


class Critic(NamedTuple):
    """The part of a graph that only `value` needs, and the tensors that it takes from the rest."""

    model: onnx.ModelProto
    inputs: list[str]


def cut_off_critic(model: onnx.ModelProto, min_bytes: float) -> Critic | None:
    """Take the critic out of `model`, which then also gives what the critic reads from it.

    One with less than `min_bytes` of weights stays.
    The critic's own inputs are still to be declared, because only a loaded graph knows their types.
    """
    graph = model.graph
    others = [output.name for output in graph.output if output.name != VALUE]
    # A subgraph reads tensors that its node does not list.
    has_subgraph = any(each.HasField("g") for node in graph.node for each in node.attribute)
    if len(others) == len(graph.output) or has_subgraph or graph.sparse_initializer:
        return None
    needed = _needed_for(graph.node, others)
    own = [node for node in graph.node if needed.isdisjoint(node.output)]
    if VALUE in needed or not own:
        return None
    read = {name: None for node in own for name in node.input if name}
    weights = [each for each in graph.initializer if each.name in read]
    if sum(each.ByteSize() for each in weights) < min_bytes:
        return None
    made = {name for node in own for name in node.output} | {each.name for each in weights}
    critic = onnx.ModelProto(
        ir_version=model.ir_version, opset_import=model.opset_import, functions=model.functions
    )
    critic.graph.node.extend(own)
    critic.graph.initializer.extend(weights)
    critic.graph.output.extend(each for each in graph.output if each.name == VALUE)

    inputs = [name for name in read if name not in made]
    given = {*others, *(each.name for each in graph.input)}
    _keep(graph.node, [not needed.isdisjoint(node.output) for node in graph.node])
    _keep(graph.initializer, [each.name in needed for each in graph.initializer])
    _keep(graph.output, [each.name != VALUE for each in graph.output])
    graph.output.extend(onnx.ValueInfoProto(name=name) for name in inputs if name not in given)
    return Critic(critic, inputs)


def _needed_for(nodes: Iterable[onnx.NodeProto], outputs: Collection[str]) -> set[str]:
    """The tensors that these outputs depend on. ONNX lists a node after those that feed it."""
    needed = set(outputs)
    for node in reversed(list(nodes)):
        if not needed.isdisjoint(node.output):
            needed.update(filter(None, node.input))
    return needed


def _keep(repeated: Any, flags: list[bool]) -> None:
    for index in reversed(range(len(flags))):
        if not flags[index]:
            del repeated[index]
