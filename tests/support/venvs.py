"""Clean virtual environments, which see neither the checkout nor the tests' own packages."""

import json
import os
import subprocess
import sys

from tests.support.processes import REPOSITORY

CONSTRAINTS = ["--constraint", REPOSITORY / "constraints.txt"]


class Venv:
    def __init__(self, folder, python=sys.executable):
        self.folder, self.python = folder, folder / "bin/python"
        self.variables = {k: v for k, v in os.environ.items() if not k.startswith("PYTHON")}
        subprocess.run([python, "-m", "venv", folder], env=self.variables, check=True)

    def run(self, *arguments):
        """Run its Python outside the checkout, and return what that printed."""
        command = [self.python, *arguments]
        return subprocess.check_output(command, cwd=self.folder, env=self.variables, text=True)

    def install(self, *arguments):
        # Compiling only the modules that get imported is much quicker.
        self.run("-m", "pip", "install", "--no-compile", *arguments)

    def packages(self):
        """The version of each installed distribution, apart from those of an empty environment."""
        listed = json.loads(self.run("-m", "pip", "list", "--format=json"))
        return {p["name"]: p["version"] for p in listed if p["name"] not in ("pip", "setuptools")}
