import io
import os
import pickle
import subprocess
import typing
import zipfile

import joblib
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from rollcast import RollcastError
from rollcast_exporters.checkpoint import decode, open_checkpoint
from rollcast_exporters.formats.archive import Archive, SizeLimit
from rollcast_exporters.formats.placeholder import attributes, origin_of
from rollcast_exporters.formats.tf_bundle import read_bundle
from rollcast_exporters.formats.torch_file import read_torch_archive, read_torch_stream
from rollcast_exporters.formats.unpickle import unpickle
from rollcast_exporters.formats.yaml_file import read_settings
from rollcast_exporters.tensors import named_tensors
from tests.support import policies
from tests.support.bundles import bundle_parts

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


def read_torch_bytes(data, zipped):
    limit = SizeLimit(1 << 24)
    return (
        read_torch_archive(Archive(data, "file", limit), limit)
        if zipped
        else read_torch_stream(data, "file", limit)
    )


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
    np.testing.assert_equal(read_torch_bytes(saved_by_torch(content, zipped), zipped), expected)


@pytest.mark.parametrize("zipped", [True, False])
def test_a_whole_pickled_module_gives_its_state_dict(zipped):
    module = torch.nn.Sequential(torch.nn.Linear(2, 3), torch.nn.BatchNorm1d(3))
    found = named_tensors(read_torch_bytes(saved_by_torch(module, zipped), zipped), "module")
    np.testing.assert_equal(
        found, {name: each.numpy() for name, each in module.state_dict().items()}
    )


@given(st.data(), st.booleans())
def test_a_damaged_torch_file_is_read_or_refused_and_a_truncated_one_refused(data, zipped):
    whole = saved_by_torch({"weight": torch.ones(3, 2), "mean": np.ones(2)}, zipped)
    position = data.draw(st.integers(0, len(whole) - 1))
    with pytest.raises(RollcastError, match="truncated or damaged"):
        read_torch_bytes(whole[:position], zipped)
    damaged = (
        whole[:position] + data.draw(st.binary(min_size=1, max_size=1)) + whole[position + 1 :]
    )
    try:
        read_torch_bytes(damaged, zipped)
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


def saved_by(save, content):
    save(buffer := io.BytesIO(), content)
    return buffer.getvalue()


SAVERS = {
    "joblib": lambda file, content: joblib.dump(content, file),
    "npz": lambda file, content: np.savez_compressed(file, **content),
    "npy": np.save,
    "pickle": lambda file, content: pickle.dump(content, file),
}
WEIGHTS = {"scope/w:0": np.ones((3, 2), np.float32), "scope/b:0": np.arange(2.0)}


def decoded(data):
    return decode(data, "file", SizeLimit(1 << 24))[1]


@pytest.mark.parametrize("saver", SAVERS)
@given(NUMERIC)
def test_named_arrays_come_back_equal(saver, array):
    content = {"scope/a": array, "scope/b": array.T}
    np.testing.assert_equal(decoded(saved_by(SAVERS[saver], content)), content)


@pytest.mark.parametrize("saver", [*SAVERS, "onnx"])
@given(st.data())
def test_a_truncated_file_of_each_container_is_refused(saver, data):
    whole = saved_by(SAVERS[saver], WEIGHTS) if saver in SAVERS else policies.echo()[:200]
    with pytest.raises(RollcastError, match="file is a truncated or damaged"):
        decoded(whole[: data.draw(st.integers(6, len(whole) - 1))])


@pytest.mark.parametrize("saver", SAVERS)
def test_code_hidden_in_an_array_of_objects_is_refused(saver):
    hidden = {"weights": np.array([Calls(os.system, "false")], object)}
    with pytest.raises(RollcastError, match="tries to run code"):
        decoded(saved_by(SAVERS[saver], hidden))


@given(
    st.dictionaries(
        st.from_regex(r"[a-z/_]{1,200}", fullmatch=True),
        arrays.arrays(
            st.sampled_from(["float32", "float64", "int64"]), arrays.array_shapes(min_dims=0)
        ),
        max_size=3,
    )
)
def test_a_tensorflow_bundle_comes_back_equal(content):
    np.testing.assert_equal(
        read_bundle(bundle_parts(content).get, "file", SizeLimit(1 << 24)), content
    )


@given(st.data(), st.sampled_from([".index", ".data-00000-of-00001"]), st.booleans())
def test_a_damaged_bundle_never_gives_other_numbers(data, suffix, truncated):
    parts = bundle_parts(WEIGHTS)
    whole = parts[suffix]
    padding = 0 if truncated or suffix != ".index" else 48
    at = data.draw(st.integers(0, len(whole) - 1 - padding))
    parts[suffix] = whole[:at] + (b"" if truncated else bytes([whole[at] ^ 1]) + whole[at + 1 :])
    with pytest.raises(RollcastError, match="truncated or damaged TensorFlow checkpoint"):
        read_bundle(parts.get, "file", SizeLimit(1 << 24))


def test_a_pickled_type_annotation_is_an_inert_placeholder():
    content = unpickle(pickle.dumps({"hint": typing.Sequence[int], "steps": 3}), "the file")
    assert (origin_of(content["hint"]), content["steps"]) == ("_operator.getitem", 3)
