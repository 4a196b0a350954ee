import json
import os
import signal
import sys
from subprocess import CompletedProcess
from unittest.mock import patch

import pytest

from rollcast.cli.main import main


class CommandLine:
    """Runs `rollcast` in this process, which saves importing its libraries each time."""

    def __init__(self, capture):
        self._capture = capture

    def __call__(self, *arguments, **variables):
        line = ["rollcast", *map(str, arguments)]
        with (
            patch.object(sys, "argv", line),
            patch.dict(os.environ, variables),
            pytest.raises(SystemExit) as end,
        ):
            main()
        return CompletedProcess(line, end.value.code or 0, *self._capture.readouterr())

    def json(self, *arguments, **variables):
        done = self(*arguments, "--json", **variables)
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)


@pytest.fixture
def cli(capfd, monkeypatch, tmp_path):
    """The command line, with `tmp_path` as its current folder."""
    monkeypatch.chdir(tmp_path)
    handler = signal.getsignal(signal.SIGTERM)
    yield CommandLine(capfd)
    signal.signal(signal.SIGTERM, handler)
