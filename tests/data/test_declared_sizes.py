"""A file that declares more data than it holds is rejected before the data is allocated."""

import io
import tracemalloc
import zipfile

import h5py
import numpy as np
import pandas as pd
import pytest

from rvs_fast import load_dataset

ROW_COUNT = 100
ARRAYS = {
    "observations": np.random.default_rng(0).random((ROW_COUNT, 3), np.float32),
    "actions": np.linspace(-1, 1, ROW_COUNT, dtype=np.float32),
    "rewards": np.ones(ROW_COUNT, np.float32),
    "timeouts": np.arange(ROW_COUNT) % 10 == 9,
}


def assert_rejected_without_allocation(path, message):
    tracemalloc.start()
    try:
        with pytest.raises(ValueError, match=message):
            load_dataset(path)
        assert tracemalloc.get_traced_memory()[1] < 50 * 2**20
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("declared_rows", [2 * 10**8, 10**12])
@pytest.mark.parametrize("name", ["observations", "rewards", "next_observations"])
@pytest.mark.parametrize("compression", [None, "gzip"])
def test_hdf5_array_with_unwritten_chunks(write_hdf5, declared_rows, name, compression):
    path = write_hdf5({key: values for key, values in ARRAYS.items() if key != name})
    values = ARRAYS[name.removeprefix("next_")]
    with h5py.File(path, "a") as file:
        shape = (declared_rows, *values.shape[1:])
        array = file.create_dataset(name, shape, "f4", chunks=values.shape, compression=compression)
        array[:ROW_COUNT] = values
    assert_rejected_without_allocation(path, rf"{name}, of shape \({declared_rows},.* declares")


def test_hdf5_contiguous_array_that_was_never_written(write_hdf5):
    path = write_hdf5(ARRAYS)
    with h5py.File(path, "a") as file:
        file.create_dataset("terminals", (10**10,), bool)
    assert_rejected_without_allocation(path, "terminals.*declares 10,000,000,000 bytes")


def test_hdf5_preallocated_observations_are_not_read_as_zeros(write_hdf5):
    path = write_hdf5({key: ARRAYS[key] for key in ("actions", "rewards", "timeouts")})
    with h5py.File(path, "a") as file:
        file.create_dataset("observations", (ROW_COUNT, 3), "f4", chunks=(10, 3))[:50] = 1
    assert_rejected_without_allocation(path, "observations.*declares 1,200 bytes.*at most 600")


def test_hdf5_fill_value_flags_and_compressed_constants_load(write_hdf5):
    path = write_hdf5({key: ARRAYS[key] for key in ("actions", "rewards", "timeouts")})
    with h5py.File(path, "a") as file:
        file.create_dataset("terminals", (ROW_COUNT,), bool, chunks=(10,))[19] = True
        images = np.zeros((ROW_COUNT, 64, 64, 3), np.uint8)
        file.create_dataset("observations", data=images, compression="gzip")
    data = load_dataset(path)
    assert np.flatnonzero(data.terminated).tolist() == [1]
    assert data.observations.shape == images.shape


@pytest.mark.parametrize("declared_rows", [2 * 10**8, 10**12])
@pytest.mark.parametrize("compression", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])
def test_npz_header_with_too_many_rows(tmp_path, declared_rows, compression):
    member = io.BytesIO()
    header = {"descr": "<f4", "fortran_order": False, "shape": (declared_rows, 3)}
    np.lib.format.write_array_header_1_0(member, header)
    with zipfile.ZipFile(tmp_path / "data.npz", "w", compression) as archive:
        archive.writestr("observations.npy", member.getvalue() + ARRAYS["observations"].tobytes())
    assert_rejected_without_allocation(tmp_path / "data.npz", rf"\({declared_rows}, 3\), declares")


def encode_thrift_integer(value):
    """The compact protocol's zigzag varint, for `value` >= 0."""
    bits = range(0, (2 * value).bit_length(), 7)
    return bytes((2 * value >> bit) & 127 | (128 if bit != bits[-1] else 0) for bit in bits)


@pytest.mark.parametrize("declared_rows", [1000, 2 * 10**8, 10**12])
def test_parquet_footer_with_too_many_rows(tmp_path, declared_rows):
    path = tmp_path / "data.parquet"
    pd.DataFrame(ARRAYS | {"observations": ARRAYS["observations"][:, 0]}).to_parquet(path)
    content = path.read_bytes()
    footer_start = len(content) - 8 - int.from_bytes(content[-8:-4], "little")
    # 0x16 introduces an int64 field, here each num_rows and num_values.
    old, new = (b"\x16" + encode_thrift_integer(rows) for rows in (ROW_COUNT, declared_rows))
    footer = content[footer_start:-8].replace(old, new)
    path.write_bytes(content[:footer_start] + footer + len(footer).to_bytes(4, "little") + b"PAR1")
    assert_rejected_without_allocation(path, f"{declared_rows} rows")
