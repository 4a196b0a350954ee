"""safetensors, HDF5, the .keras zip, Flax's MessagePack, and compressed files."""

import io
import pickle
import zipfile

import h5py
import joblib
import ml_dtypes
import msgpack
import numpy as np
import pytest
import safetensors.numpy
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from rollcast import RollcastError
from rollcast.errors import LimitError
from rollcast_exporters.checkpoint import decode
from rollcast_exporters.formats import hdf5_file
from rollcast_exporters.formats.archive import SizeLimit
from rollcast_exporters.locate import locate

NUMERIC = arrays.arrays(
    st.sampled_from(["bool", "uint8", "int32", "int64", "float16", "float32", "float64"]),
    arrays.array_shapes(min_dims=0, min_side=0, max_side=4),
)
WEIGHTS = {"kernel": np.ones((3, 2), np.float32), "bias": np.arange(2.0)}


def hdf5(fill):
    with h5py.File(buffer := io.BytesIO(), "w") as file:
        fill(file)
    return buffer.getvalue()


def as_hdf5(content):
    return hdf5(lambda file: (file.update(content), file.attrs.update(backend="torch")))


def as_keras(content):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        archive.writestr("config.json", "{}")
        archive.writestr("metadata.json", '{"keras_version": "3.0.0"}')
        archive.writestr("model.weights.h5", as_hdf5(content))
    return buffer.getvalue()


def as_flax(content):
    def packed(array):
        return msgpack.ExtType(1, msgpack.packb((array.shape, array.dtype.name, array.tobytes())))

    return msgpack.packb(content, default=packed)


def compressed_with(method):
    def save(content):
        joblib.dump(content, buffer := io.BytesIO(), compress=(method, 1))
        return buffer.getvalue()

    return save


COMPRESSED = {name: compressed_with(name) for name in ("zlib", "gzip", "bz2", "xz", "lzma")}
SAVERS = COMPRESSED | {
    "safetensors": safetensors.numpy.save,
    "hdf5": as_hdf5,
    "keras": as_keras,
    "flax": as_flax,
}


def decoded(data, limit=1 << 20):
    return decode(data, "file", SizeLimit(limit))[1]


@pytest.mark.parametrize("saver", SAVERS)
@settings(max_examples=10)
@given(NUMERIC)
def test_arrays_come_back_equal(saver, array):
    found = decoded(SAVERS[saver]({"a": array, **WEIGHTS}))
    assert found.keys() == {"a", *WEIGHTS}
    np.testing.assert_array_equal(found["a"], array, strict=True)


@pytest.mark.parametrize("saver", SAVERS)
@settings(max_examples=10)
@given(st.data())
def test_a_truncated_file_is_refused(saver, data):
    whole = SAVERS[saver](WEIGHTS)
    with pytest.raises(RollcastError, match="file is a truncated or damaged"):
        decoded(whole[: data.draw(st.integers(9, len(whole) - 1))])


@pytest.mark.parametrize("saver", SAVERS)
@settings(max_examples=15)
@given(st.data())
def test_a_corrupted_file_is_read_or_refused_by_name(saver, data):
    damaged = bytearray(SAVERS[saver](WEIGHTS))
    damaged[data.draw(st.integers(9, len(damaged) - 1))] ^= data.draw(st.integers(1, 255))
    try:
        outcome = decoded(bytes(damaged))
    except RollcastError as error:
        outcome = str(error)
    assert isinstance(outcome, dict) or outcome.startswith("file ")


@pytest.mark.parametrize("saver", ["safetensors", "flax"])
def test_bfloat16_is_read(saver):
    found = decoded(SAVERS[saver]({"a": np.array([1.5, -2], ml_dtypes.bfloat16)}))
    assert found["a"].astype(float).tolist() == [1.5, -2]


@pytest.mark.parametrize("saver", ["safetensors", "hdf5"])
def test_numbered_layers_come_in_order(saver):
    names = ["net.2.weight", "net.10.weight"]
    assert list(decoded(SAVERS[saver](dict.fromkeys(names, np.ones(1))))) == names


def test_safetensors_is_recognised_whatever_its_header_length_looks_like():
    for length in (0x80, 0x0178, 0x0108, 0xA188):
        header = b'{"a":{"dtype":"U8","shape":[1],"data_offsets":[0,1]}}'.ljust(length)
        assert decoded(length.to_bytes(8, "little") + header + b"\7")["a"].tolist() == [7]


@pytest.mark.parametrize("saver", COMPRESSED)
def test_a_compressed_file_keeps_the_size_limit(saver):
    with pytest.raises(LimitError):
        decoded(SAVERS[saver]({"a": np.zeros(10_000)}), limit=50_000)


@pytest.mark.parametrize(
    ("start", "name"), [(b"\x04\x22\x4d\x18", "LZ4"), (b"(\xb5/\xfd", "Zstandard")]
)
def test_other_compression_is_refused_by_name(start, name):
    with pytest.raises(RollcastError, match=f"compressed with {name}"):
        decoded(start + pickle.dumps(WEIGHTS))


@pytest.mark.parametrize(
    "options",
    [
        {"shape": (1 << 40,), "chunks": (64,)},
        {"data": np.zeros(1 << 19), "compression": "gzip"},
        {"shape": (1,), "maxshape": (None,), "chunks": (1 << 24,)},
    ],
    ids=["sparse", "compressed", "large chunk"],
)
def test_an_hdf5_dataset_keeps_the_size_limit(options):
    with pytest.raises(LimitError):
        decoded(hdf5(lambda file: file.create_dataset("a", dtype="f4", **options)))


@pytest.mark.parametrize("kind", ["link", "soft link", "storage", "virtual", "cycle"])
def test_hdf5_never_leads_to_another_file_or_in_a_circle(kind, tmp_path):
    (other := tmp_path / "other.h5").write_bytes(as_hdf5(WEIGHTS))
    layout = h5py.VirtualLayout((2,), "f8")
    layout[:] = h5py.VirtualSource(other, "bias", (2,))
    fill = {
        "link": lambda file: file.update(a=h5py.ExternalLink(other, "bias")),
        "soft link": lambda file: file.update(a=h5py.SoftLink("/b")),
        "storage": lambda file: file.create_dataset("a", (8,), "u1", external=[(other, 0, 8)]),
        "virtual": lambda file: file.create_virtual_dataset("a", layout),
        "cycle": lambda file: file.update(a=file["/"]),
    }
    with pytest.raises(RollcastError, match=r"file is refused: /?a "):
        decoded(hdf5(fill[kind]))


@pytest.mark.parametrize("name", ["a.safetensors", "a.h5", "a.keras", "a.msgpack", "a.pkl.gz"])
def test_a_folder_gives_its_one_checkpoint(name, tmp_path):
    for each in (name, "train.py"):
        (tmp_path / each).touch()
    assert locate(tmp_path) == tmp_path / name


def test_an_hdf5_file_on_which_the_library_loops_forever_is_refused(monkeypatch):
    monkeypatch.setattr(hdf5_file, "_CPU_SECONDS", 1)
    damaged = bytearray(as_hdf5(WEIGHTS))
    damaged[damaged.index(b"GCOL") + 24] = 100  # The length of the first text in the heap.
    with pytest.raises(RollcastError, match="never finished"):
        decoded(bytes(damaged))
