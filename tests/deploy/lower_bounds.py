"""Prints the lower bounds in pyproject.toml as constraints for pip. It needs only Python."""

import re
import tomllib
from itertools import chain
from pathlib import Path


def lower_bounds():
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
    declared = chain(project["dependencies"], *project["optional-dependencies"].values())
    found = (re.match(r"([\w-]+)(?:\[.*\])?>=([\d.]+)", each) for each in declared)
    return sorted({each.groups() for each in found if each})


if __name__ == "__main__":
    print(*(f"{name}=={bound}" for name, bound in lower_bounds()), sep="\n")
