"""YAML files, whose Python tags are read as data."""

from pathlib import Path
from typing import Any

import yaml

from rollcast.errors import InvalidInputError
from rollcast_client.files import read_file
from rollcast_exporters.formats.errors import parsing


class _Loader(yaml.SafeLoader):
    pass


def _python_tag(loader: _Loader, name: str, node: yaml.Node) -> Any:
    if name == "object/apply:collections.OrderedDict" and isinstance(node, yaml.SequenceNode):
        (pairs,) = loader.construct_sequence(node, deep=True) or [[]]
        return dict(pairs)
    if name == "tuple" and isinstance(node, yaml.SequenceNode):
        return loader.construct_sequence(node, deep=True)
    return name.partition(":")[2]  # A class or a call: only its name is kept.


_Loader.add_multi_constructor("tag:yaml.org,2002:python/", _python_tag)


def read_settings(path: Path) -> dict[str, Any]:
    """The mapping that a YAML file holds."""
    with parsing(str(path), "YAML file"):
        settings = yaml.load(read_file(path), _Loader)
    if not isinstance(settings, dict | None):
        raise InvalidInputError(f"{path} should hold names with values, but does not.")
    return settings or {}
