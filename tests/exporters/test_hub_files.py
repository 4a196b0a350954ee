"""Which of a repository's files are fetched for one checkpoint."""

import pytest

from rollcast_exporters.locate import needed_files


@pytest.mark.parametrize(
    ("file", "needed", "others"),
    [
        ("a.zip", "a.zip config.yml vec_normalize.pkl", "b.zip a.onnx README.md a/policy.pth"),
        ("a", "a.zip", "ab.zip"),
        ("r/a.zip", "r/a.zip r/a/args.yml stats/norm.pkl", "s/a.zip s/config.yml s/a/args.yml"),
        ("p.onnx", "p.onnx p.onnx.data", "q.onnx q.onnx.data"),
        ("m-9.index", "m-9.index m-9.data-00000-of-00001", "m-90.index"),
        ("r/policy.pth", "r/policy.pth r/data", "r.zip"),
        ("r", "r/a.pt r/params/agent.yaml", "s/a.pt"),
        ("absent.zip", "", "a.zip config.yml"),
    ],
)
def test_a_checkpoint_needs_its_parts_and_side_files_alone(file, needed, others):
    sizes = dict.fromkeys(f"{needed} {others}".split(), 1)
    assert set(needed_files(file, sizes)) == set(needed.split())
