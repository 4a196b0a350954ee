import io
import os
import pickle
import subprocess
import zipfile

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from rollcast import RollcastError
from rollcast_exporters.checkpoint import open_checkpoint
from rollcast_exporters.containers.archive import Budget
from rollcast_exporters.containers.standin import attributes, origin_of
from rollcast_exporters.containers.torch_file import module_weights, read_torch
from rollcast_exporters.containers.unpickle import unpickle
from rollcast_exporters.containers.yaml_file import read_settings

NUMERIC = arrays.arrays(
    arrays.floating_dtypes() | arrays.integer_dtypes() | arrays.boolean_dtypes(),
    arrays.array_shapes(min_dims=0, min_side=0, max_side=4),
)


class Calls:
    def __init__(self, function, *arguments):
        self.call = function, arguments

    def __reduce__(self):
        return self.call


def saved_by_torch(content, zipped):
    torch.save(content, buffer := io.BytesIO(), _use_new_zipfile_serialization=zipped)
    return buffer.getvalue()


def read_torch_bytes(data):
    return read_torch(data, "file", Budget(1 << 24))


@given(NUMERIC, st.integers(0, 5))
def test_pickled_arrays_come_back_equal(array, protocol):
    content = {"array": array, "transposed": array.T, "scalar": np.float32(1.5)}
    np.testing.assert_equal(unpickle(pickle.dumps(content, protocol), "file"), content)


@given(
    arrays.array_shapes(min_dims=2, max_side=4),
    st.sampled_from(["float32", "float16", "int64"]),
    st.booleans(),
)
def test_torch_tensors_and_their_views_come_back_equal(shape, dtype, zipped):
    whole = torch.arange(np.prod(shape)).reshape(shape).to(getattr(torch, dtype))
    content = {
        "whole": whole,
        "swapped": whole.transpose(0, 1),
        "part": whole[-1, ::2],
        "one": whole.sum(),
    }
    expected = {name: tensor.numpy() for name, tensor in content.items()}
    np.testing.assert_equal(read_torch_bytes(saved_by_torch(content, zipped)), expected)


@pytest.mark.parametrize("zipped", [True, False])
def test_a_whole_pickled_module_gives_its_state_dict(zipped):
    module = torch.nn.Sequential(torch.nn.Linear(2, 3), torch.nn.BatchNorm1d(3))
    found = module_weights(read_torch_bytes(saved_by_torch(module, zipped)))
    np.testing.assert_equal(
        found, {name: each.numpy() for name, each in module.state_dict().items()}
    )


@given(st.data(), st.booleans())
def test_a_damaged_torch_file_is_read_or_refused_and_a_truncated_one_refused(data, zipped):
    whole = saved_by_torch({"weight": torch.ones(3, 2), "mean": np.ones(2)}, zipped)
    position = data.draw(st.integers(0, len(whole) - 1))
    with pytest.raises(RollcastError, match="truncated or damaged"):
        read_torch_bytes(whole[:position])
    damaged = (
        whole[:position] + data.draw(st.binary(min_size=1, max_size=1)) + whole[position + 1 :]
    )
    try:
        read_torch_bytes(damaged)
    except RollcastError as error:
        assert str(error).startswith("file ")  # noqa: PT017


@pytest.mark.parametrize("function", [os.system, eval, exec, subprocess.run, open])
def test_a_pickle_that_tries_to_run_code_is_refused(tmp_path, function):
    attack = Calls(function, f"touch {tmp_path}/ran")
    for data in (pickle.dumps(attack), saved_by_torch(attack, True), saved_by_torch(attack, False)):
        (tmp_path / "model").write_bytes(data)
        with pytest.raises(RollcastError, match="tries to run code"):
            open_checkpoint(tmp_path / "model", 1 << 20)
    assert not (tmp_path / "ran").exists()


def test_other_packages_functions_are_recorded_and_never_called(tmp_path):
    found = unpickle(pickle.dumps(Calls(torch.save, 1, str(tmp_path / "ran"))), "file")
    assert (origin_of(found), attributes(found)) == ("torch.serialization.save", {})
    assert not (tmp_path / "ran").exists()


def test_an_array_of_forged_pointers_is_refused():
    forged = Calls(np._core.numeric._frombuffer, b"A" * 8, np.dtype(object), (1,), "C")
    with pytest.raises(RollcastError, match="damaged"):
        unpickle(pickle.dumps(forged), "file")


def test_an_archive_that_unpacks_past_the_limit_is_refused(tmp_path):
    with zipfile.ZipFile(tmp_path / "bomb.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("policy.pth", bytes(2_000_000))
    with pytest.raises(RollcastError, match="limit of 1,000,000 bytes"):
        open_checkpoint(tmp_path / "bomb.zip", 1_000_000)


def test_python_tags_in_yaml_are_only_names(tmp_path):
    (tmp_path / "config.yml").write_text(f"a: !!python/object/apply:os.mkdir [{tmp_path}/ran]")
    assert read_settings(tmp_path / "config.yml") == {"a": "os.mkdir"}
    assert not (tmp_path / "ran").exists()
