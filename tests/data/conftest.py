import h5py
import pytest


@pytest.fixture
def write_hdf5(tmp_path):
    """Writes {"group/name": values} to a file, and returns its path."""

    def write(arrays, name="data.hdf5"):
        with h5py.File(tmp_path / name, "w") as file:
            for key, values in arrays.items():
                file[key] = values
        return tmp_path / name

    return write


def pytest_collection_modifyitems(items):
    # A valid dataset must load without a warning, so each test declares those it expects.
    for item in items:
        if item.path.parent.name == "data":
            item.add_marker(
                pytest.mark.filterwarnings("error::rvs_fast.data.array_checks.DataWarning")
            )
