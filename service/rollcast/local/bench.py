"""Measuring what a policy's actions cost a game, through the Python client."""

import json
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from itertools import count
from math import prod
from pathlib import Path
from typing import Any

import numpy as np

from rollcast.errors import InvalidInputError, RollcastError
from rollcast.policy.file import read_manifest, version_of_file
from rollcast.policy.manifest import Manifest
from rollcast.policy.spaces import Box, LeafSpace, Text, leaves
from rollcast.settings import BenchSettings
from rollcast.utils.model import FrozenModel
from rollcast.utils.process import die_with_parent
from rollcast.utils.tempdir import temp_dir
from rollcast_client.agents import VectorAgent
from rollcast_client.client import Client
from rollcast_client.files import read_file
from rollcast_client.types import Array, Tls
from rollcast_client.v1.policy_pb2 import PolicyInfo

_RESET_CHANCE, _REPLACE_CHANCE = 1 / 200, 1 / 10_000  # For each agent at each tick.
_WARM_UP_SECONDS, _WARM_UP_TICKS = 0.5, 3
_SPARE_ROWS = 256


class BenchResult(FrozenModel):
    """What `bench` measured.

    Latency is that of a whole tick in the client. A late tick took longer than a frame.
    """

    policy: str
    version: str
    agents: int
    hz: float
    ticks: int
    late_ticks: int
    actions_per_second: float
    p50_ms: float
    p99_ms: float


def bench(
    policy: str, spec: BenchSettings, address: str | None, token: str | None, tls: Tls
) -> BenchResult:
    """Measure a policy on the server at `address`, or else a file on a server of its own."""
    with ExitStack() as stack:
        name = Path(policy).stem if policy.endswith(".onnx") else policy  # As `serve` names it.
        if address is None:
            address, name, tls = stack.enter_context(_served(Path(policy))), "policy", False
        client = stack.enter_context(Client(address, token=token, tls=tls))
        info = client.describe(name)
        _check_fits(info, spec.agents)
        if name != policy and (file := Path(policy)).is_file():
            _check_is_served(file, info)
        agents = client.agents(name, spec.agents, mode=spec.mode)
        ticks = _play(agents, info, spec.hz)
        _run_for(ticks, _WARM_UP_SECONDS, _WARM_UP_TICKS)
        began, latencies = time.perf_counter(), _run_for(ticks, spec.seconds, 1)
        seconds = time.perf_counter() - began
    p50, p99 = np.percentile(latencies, [50, 99]) * 1e3
    return BenchResult(
        policy=policy,
        version=info.version,
        agents=spec.agents,
        hz=spec.hz,
        ticks=len(latencies),
        late_ticks=sum(latency * spec.hz > 1 for latency in latencies),
        actions_per_second=round(len(latencies) * spec.agents / seconds, 1),
        p50_ms=round(p50, 3),
        p99_ms=round(p99, 3),
    )


@contextmanager
def _served(file: Path) -> Iterator[str]:
    """The gRPC address of a new server on loopback, which has the file as `policy`."""
    if not file.is_file():
        raise InvalidInputError(f"There is no file {file}. For a server's policy, give --address.")
    read_manifest(read_file(file), str(file))
    with temp_dir() as folder:
        (link := folder / "policy.onnx").symlink_to(file.resolve())
        flags = "--role act --host 127.0.0.1 --grpc-port 0 --http-port 0 --log-level error --json"
        command = [sys.executable, "-m", "rollcast", "serve", str(link), *flags.split()]
        command += ["--data", str(folder / "data")]
        with subprocess.Popen(
            command, stdout=subprocess.PIPE, preexec_fn=die_with_parent
        ) as server:
            try:
                if not (line := server.stdout and server.stdout.readline()):
                    raise RollcastError(f"No server could be started for {file}.")
                yield json.loads(line)["grpc"]
            finally:
                server.terminate()


def _check_is_served(file: Path, info: PolicyInfo) -> None:
    if (version := version_of_file(file)) != info.version:
        raise InvalidInputError(
            f"{file} is version {version}, but the server's {file.stem} is {info.version}. "
            "Push the file, or give the policy's name."
        )


def _check_fits(info: PolicyInfo, agents: int) -> None:
    """Refuse a crowd that the server would, before its observations are made."""
    size = agents * sum(prod(map(abs, spec.shape)) for spec in info.observations)
    if agents > info.max_agents or size > info.max_message_bytes:
        raise InvalidInputError(
            f"{agents:,} agents do not fit one message. The server takes {info.max_agents:,} "
            f"(--max-agents), and {info.max_message_bytes:,} bytes (--max-message-bytes)."
        )


def _play(agents: VectorAgent, info: PolicyInfo, hz: float) -> Iterator[float]:
    """The seconds of each tick. Observations change, agents reset, and new ones replace them."""
    random, rows, new_ids = np.random.default_rng(0), len(agents), count(len(agents))
    space = Manifest.model_validate_json(info.manifest_json).observation_space
    pools = {key: _sample(leaf, rows + _SPARE_ROWS, random) for key, leaf in leaves(space).items()}
    mask = np.ones((rows, *info.mask.shape), bool) if info.HasField("mask") else None
    due = time.perf_counter()
    while True:
        start, reset = random.integers(_SPARE_ROWS), random.random(rows) < _RESET_CHANCE
        observations = {key: pool[start : start + rows] for key, pool in pools.items()}
        leaving = random.binomial(rows, _REPLACE_CHANCE)
        ids = agents.ids[:leaving] if leaving else []
        due = max(due + (1 / hz if hz else 0), now := time.perf_counter())
        time.sleep(due - now)
        began = time.perf_counter()
        if leaving:
            agents.leave(ids)
            agents.join([next(new_ids) for _ in ids])
        agents.act(observations, reset=reset, mask=mask)
        yield time.perf_counter() - began


def _run_for(ticks: Iterator[float], seconds: float, at_least: int) -> list[float]:
    latencies: list[float] = []
    end = time.perf_counter() + seconds
    while len(latencies) < at_least or time.perf_counter() < end:
        latencies.append(next(ticks))
    return latencies


def _sample(space: LeafSpace, rows: int, random: np.random.Generator) -> Array:
    spec = space.spec
    shape: Any = (rows, *spec.shape)
    if isinstance(space, Text):
        return spec.example(rows)
    if spec.dtype == np.uint8:
        return np.asarray(random.integers(256, size=shape, dtype=np.uint8))
    if isinstance(space, Box):
        return np.asarray(random.normal(size=shape).clip(*space.bounds), spec.dtype)
    return np.asarray(random.integers(np.asarray(spec.choices), size=shape), spec.dtype)
