"""Uploads a policy, acts on it and renders it, then removes what it made."""

import os
import secrets
from importlib.resources import files
from pathlib import Path
from tempfile import TemporaryDirectory

import av

from rollcast import Client, HttpClient

authority = os.environ.get("TLS_CA", "")
tls_ca = authority if Path(authority).is_file() else None
http, name = HttpClient(os.environ["API_URL"], tls_ca=tls_ca), f"smoke-{secrets.token_hex(4)}"

http.push(str(files("rollcast") / "bundled/cartpole.onnx"), name)
try:
    with Client(os.environ["ACT_ADDRESS"], tls=tls_ca or bool(authority)) as client:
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
