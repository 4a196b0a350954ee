"""Uploads a policy, acts on it and renders it, then removes what it made.

With no API server, it only has an Act server list the store's policies and describe the first.
"""

import os
import secrets
from importlib.resources import files
from pathlib import Path
from tempfile import TemporaryDirectory

import av

from rollcast import Client, HttpClient

ca_path = os.environ.get("TLS_CA", "")
tls_ca = ca_path if Path(ca_path).is_file() else None
act_token = os.environ["ACT_TOKEN"].split(",")[0].strip()


def act_and_render(client, http):
    name = f"smoke-{secrets.token_hex(4)}"
    http.push(str(files("rollcast") / "bundled/cartpole.onnx"), name)
    try:
        actions = client.agents(name, 2).act([[0, 0, -0.1, -1], [0, 0, 0.1, 1]]).tolist()
        assert actions == [0, 1], actions

        job = http.wait(http.submit(name, max_steps=50)["id"])
        assert job["status"] == "succeeded", job["error"]
        with TemporaryDirectory() as folder:
            http.download(job["id"], video := f"{folder}/video.mp4")
            with av.open(video) as container:
                frames = sum(1 for _ in container.decode(video=0))
        assert frames == 51, frames
        http.remove_job(job["id"])
    finally:
        http.remove_policy(name)
    print("It acts and renders.")


def describe(client):
    names = sorted(client.policies())
    assert names, "The store has no policies."
    client.describe(names[0])
    print("It serves", ", ".join(names))


with Client(os.environ["ACT_ADDRESS"], token=act_token, tls=tls_ca or bool(ca_path)) as client:
    if url := os.environ.get("API_URL"):
        act_and_render(client, HttpClient(url, tls_ca=tls_ca))
    else:
        describe(client)
