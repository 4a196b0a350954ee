"""Builds the C# test program, with the client and the code of its page, and runs it."""

import atexit
import os
import re
import shutil
import subprocess
import tempfile
from contextlib import contextmanager
from functools import cache
from pathlib import Path

from tests.support.needs import require
from tests.support.processes import REPOSITORY


@cache
def _build():
    """Return the command that runs the program, and its environment."""
    require(dotnet := shutil.which("dotnet"), "the .NET 8 SDK")
    folder = Path(tempfile.mkdtemp(prefix="rollcast-csharp-"))
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    (folder / "page").mkdir()
    page = (REPOSITORY / "docs/unity.md").read_text()
    for number, code in enumerate(re.findall(r"```csharp\n(.*?)```", page, re.DOTALL)):
        (folder / f"page/{number}.cs").write_text(code)

    environment = {k: v for k, v in os.environ.items() if not k.lower().endswith("_proxy")} | {
        "HOME": str(folder),
        "TMPDIR": str(folder),
        "DOTNET_CLI_HOME": str(folder),
        "DOTNET_CLI_TELEMETRY_OPTOUT": "1",
        "DOTNET_CLI_WORKLOAD_UPDATE_NOTIFY_DISABLE": "1",
        "DOTNET_GENERATE_ASPNET_CERTIFICATE": "0",
        "DOTNET_EnableDiagnostics": "0",
        "DOTNET_NOLOGO": "1",
    }
    libraries = Path(dotnet).resolve().parents[1]
    if (libraries.parent / "conda-meta").is_dir():  # It has its own ICU and OpenSSL.
        environment["LD_LIBRARY_PATH"] = str(libraries)
    # The only package source is a folder without packages, so nothing can be downloaded.
    flags = ["--artifacts-path", folder, "--source", folder / "page", "--disable-build-servers"]
    command = [dotnet, "build", Path(__file__).with_name("Game.csproj"), "-c", "Release", *flags]
    built = subprocess.run([*command, "-m:1"], env=environment, capture_output=True, text=True)
    assert built.returncode == 0, built.stdout + built.stderr
    return [dotnet, folder / "bin/Game/release/Game.dll"], environment


@contextmanager
def started(*arguments):
    """The test program, with pipes for its input and output."""
    command, environment = _build()
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    process = subprocess.Popen([*command, *arguments], env=environment, **pipes)
    try:
        yield process
    finally:
        process.kill()
        process.wait()


@contextmanager
def run(address, token, scenario: Path, folder: Path, ca: Path | None = None):
    with started("scenario", scenario, address, token or "", *([ca] if ca else [])) as process:
        yield process.stdout
