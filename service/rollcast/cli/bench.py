"""The command that measures a policy."""

from pathlib import Path

import click

from rollcast.cli.options import PATH, ModelCommand, env_option, json_option
from rollcast.cli.report import print_table
from rollcast.settings import BenchSettings


@click.command(cls=ModelCommand)
@click.argument("policy", help="A policy file, or with --address a policy's name on that server.")
@env_option("--address", help="A server, as host:port, ws:// or wss://. By default, a new one.")
@env_option("--token", help="The server's token.")
@env_option("--tls", is_flag=True, help="Reach its gRPC port over TLS.")
@env_option("--tls-ca", type=PATH, help="A CA certificate to verify the server with.")
@json_option
def bench(
    policy: str,
    address: str | None,
    token: str | None,
    tls: bool,
    tls_ca: Path | None,
    game: BenchSettings,
    as_json: bool,
) -> None:
    """Measure actions per second and latency, on a game's traffic through the Python client.

    Example: rollcast bench npc.onnx --agents 1000 --hz 60
    """
    from rollcast.local import bench as local

    result = local.bench(policy, game, address, token, tls_ca or tls)
    if as_json:
        print(result.model_dump_json(indent=2))
        return
    pace = f"at {result.hz:g} Hz" if result.hz else "back to back"
    rate = result.actions_per_second
    rows = [
        ["policy", f"{policy}, version {result.version}"],
        ["agents", f"{result.agents:,} {pace}"],
        ["actions", f"{rate:,.{0 if rate >= 10 else 1}f} per second"],
        ["latency", f"p50 {result.p50_ms:.2f} ms, p99 {result.p99_ms:.2f} ms"],
    ]
    late = ["late", f"{result.late_ticks:,} of {result.ticks:,} ticks took longer than a frame"]
    print_table([*rows, late] if result.hz else rows)
