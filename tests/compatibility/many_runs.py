"""Runs the command many times in one process, because hundreds of starts would take minutes.

It reads a JSON list of [arguments, variables]. For each it writes what was printed, the exit
status, and the variables that were looked up by name.
"""

import io
import json
import os
import sys
from contextlib import redirect_stderr, redirect_stdout
from unittest.mock import patch

from rollcast.cli.main import main


def run(arguments, variables):
    looked_up, printed, environ = set(), io.StringIO(), type(os.environ)
    look_up, status = environ.__getitem__, 0

    def watched(self, name):
        looked_up.add(os.fsdecode(name))  # Starting a subprocess looks PATH up as bytes.
        return look_up(self, name)

    with (
        patch.dict(os.environ, variables),
        patch.object(sys, "argv", ["rollcast", *arguments]),
        patch.object(environ, "__getitem__", watched),
        redirect_stdout(printed),
        redirect_stderr(printed),
    ):
        try:
            main()
        except SystemExit as end:
            status = end.code or 0
    return {"printed": printed.getvalue(), "status": status, "looked_up": sorted(looked_up)}


if __name__ == "__main__":
    json.dump([run(*each) for each in json.load(sys.stdin)], sys.stdout)
