"""The example notebook, in a real kernel."""

import re
from base64 import b64decode

import nbformat
from nbclient import NotebookClient

from tests.support.processes import REPOSITORY
from tests.support.videos import decode, shows_motion


def test_it_goes_from_training_to_a_comparison_and_an_inline_video(tmp_path):
    notebook = nbformat.read(REPOSITORY / "examples/evaluate.ipynb", 4)
    NotebookClient(notebook, timeout=500, resources={"metadata": {"path": tmp_path}}).execute()
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", ())]
    curve, comparison, sweep, film = (
        each.data["text/html"] for each in outputs if "text/html" in each.get("data", {})
    )
    assert all(
        "<table>" in page and "data:image/png" in page for page in (curve, comparison, sweep)
    )
    assert "ppo is better than a2c" in comparison
    assert "<th>action_delay</th>" in sweep
    shown = b64decode(re.search(r'<video [^>]*src="data:video/mp4;base64,([^"]+)', film)[1])
    assert shown == (tmp_path / "both.mp4").read_bytes()
    assert shows_motion(decode(tmp_path / "both.mp4").images)
