"""Where each layer's variables are, in the two layouts of Keras's HDF5 files.

An `.h5` file has a group for each layer's name, which lists its variables. A `.keras` or
`.weights.h5` file has a group for each layer's class and number, whose variables are numbered.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import reduce

from rollcast_exporters.formats.hdf5_file import Group

TRAINING_STATE = r"optimizer|metrics|_?compile_metrics|_loss_tracker"
"""The top groups that hold nothing of the network."""

_LAYER_LISTS = ("layers", "_layer_checkpoint_dependencies")  # The second is Keras 2.13's.


@dataclass(frozen=True)
class LayerGroup:
    """The HDF5 group of a layer or a model. It names variables as `Checkpoint.tensors` does."""

    group: Group
    prefix: str = ""
    owner: str = ""
    """In an `.h5` file, a nested model's layers share one group, and this is one's name."""

    def child(self, name: str, kind: str, number: int) -> "LayerGroup":
        """This model's layer, which has `number` layers of the same class before it."""
        if "layer_names" in self.group.attributes:
            return self._at(name) if name in self._listed("layer_names") else _EMPTY_GROUP
        if "weight_names" in self.group.attributes:
            return replace(self, owner=name)
        pattern = re.compile(rf"(.*\\)?{_snake_case(kind)}(_\d+)?")  # Windows left a backslash.
        holder = next((self._at(key) for key in _LAYER_LISTS if key in self.group), self)
        found = [key for key in holder.group if pattern.fullmatch(key)]
        return holder._at(found[number]) if number < len(found) else _EMPTY_GROUP

    def variables(self) -> list[str]:
        """The names of this layer's variables, in the order in which it made them."""
        if "weight_names" in self.group.attributes:
            return [
                self._name(path)
                for path in self._listed("weight_names")
                if not self.owner or self.owner in path.split("/")[:-1]
            ]
        if "cell" in self.group:
            return self._at("cell").variables()
        return [self._name(f"vars/{key}") for key in self.group.get("vars", ())]

    def layers(self) -> Iterator[tuple[str, list[str]]]:
        """The name and variables of every layer that has any, without a config to go by."""
        if "layer_names" in self.group.attributes:
            for name in self._listed("layer_names"):
                by_owner: dict[str, list[str]] = {}
                for path in (layer := self._at(name))._listed("weight_names"):
                    by_owner.setdefault(path.rpartition("/")[0], []).append(layer._name(path))
                for owner, variables in by_owner.items():
                    yield name if len(by_owner) == 1 else owner.replace("/", "."), variables
        elif self.prefix and (variables := self.variables()):
            yield self.prefix.removesuffix("."), variables
        else:
            for key, member in self.group.items():
                if isinstance(member, Group) and not re.match(TRAINING_STATE, key):
                    yield from self._at(key).layers()

    def _at(self, path: str) -> "LayerGroup":
        group = reduce(Group.__getitem__, path.split("/"), self.group)
        return LayerGroup(group, self._name(path) + ".")

    def _name(self, path: str) -> str:
        return self.prefix + path.replace("/", ".").removesuffix(":0")

    def _listed(self, attribute: str) -> list[str]:
        return list(self.group.attributes.get(attribute, ()))


_EMPTY_GROUP = LayerGroup(Group({}))


def saved_model(root: Group) -> LayerGroup:
    """The place of a file's model."""
    if "model_weights" in root:
        return LayerGroup(root["model_weights"], "model_weights.")
    return LayerGroup(root)


def _snake_case(kind: str) -> str:
    return re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=.)(?=[A-Z][a-z])", "_", kind).lower()
