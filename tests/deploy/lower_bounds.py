"""Prints the lower bounds in pyproject.toml as constraints for pip. It needs only Python."""

import re
import tomllib
from itertools import chain
from pathlib import Path


def lower_bounds(*extras):
    """Each bounded package and its version, with these extras or else with all of them."""
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
    optional = project["optional-dependencies"]
    declared = chain(project["dependencies"], *(optional[name] for name in extras or optional))
    found = (re.match(r"([\w-]+)(?:\[.*\])?>=([\d.]+)", each) for each in declared)
    return sorted({each.groups() for each in found if each})


if __name__ == "__main__":
    print(*(f"{name}=={bound}" for name, bound in lower_bounds()), sep="\n")
