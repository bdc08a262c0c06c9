import tracemalloc

import h5py
import numpy as np
import pytest
from numpy.testing import assert_array_equal

from rvs_fast import load_dataset
from rvs_fast.data.array_checks import DataWarning


def build_d4rl_arrays(terminals, **others):
    step_count = len(terminals)
    return {
        "observations": np.arange(2 * step_count, dtype=np.float32).reshape(step_count, 2),
        "actions": np.zeros((step_count, 1), np.float32),
        "rewards": np.ones(step_count),
        "terminals": terminals,
    } | others


def test_metadata_is_ignored(write_hdf5):
    extras = {"metadata/algorithm": b"SAC", "metadata/policy/fc0/weight": np.zeros((256, 11))}
    data = load_dataset(write_hdf5(build_d4rl_arrays([0] * 4, timeouts=[0, 1, 0, 1]) | extras))
    assert data.episode_lengths.tolist() == [2, 2]
    assert data.timed_out.all()


def test_antmaze_splits_on_timeouts(write_hdf5):
    goal = [0, 0, 1, 1, 1, 0, 0, 0]
    path = write_hdf5(build_d4rl_arrays(goal, rewards=goal, timeouts=[0, 0, 0, 0, 0, 1, 0, 1]))
    with pytest.warns(DataWarning, match="truncations alone"):
        inferred = load_dataset(path)
    for data in (inferred, load_dataset(path, split_on="truncations")):
        assert data.episode_lengths.tolist() == [6, 2]
        assert data.episode_returns.tolist() == [3, 0]
        assert not data.terminated.any()
    assert load_dataset(path, split_on="either").episode_lengths.tolist() == [3, 1, 1, 1, 2]


def test_one_step_episodes(write_hdf5):
    data = load_dataset(
        write_hdf5(build_d4rl_arrays([1, 1, 1], rewards=[1, 2, 3])), label="average"
    )
    assert data.num_episodes == 3
    assert data.returns.tolist() == [1, 2, 3]


def test_rows_after_last_flag_are_a_cut_off_episode(write_hdf5):
    path = write_hdf5(build_d4rl_arrays([0, 0, 1, 0, 0]))
    with pytest.raises(ValueError, match=r"no timeouts.*max_episode_steps=3"):
        load_dataset(path)
    data = load_dataset(path, max_episode_steps=3)
    assert data.episode_lengths.tolist() == [3, 2]
    assert data.cut_off.tolist() == [False, True]


def test_file_without_flags_requires_max_episode_steps(write_hdf5):
    path = write_hdf5(build_d4rl_arrays([0] * 6))
    assert load_dataset(path, max_episode_steps=3).episode_lengths.tolist() == [3, 3]
    with pytest.raises(ValueError, match=r"data\.hdf5: Nothing marks.*max_episode_steps"):
        load_dataset(path)


def test_column_vectors_and_float_flags(write_hdf5):
    flags = np.array([[0.0], [1.0], [0.0], [0.0]])
    data = load_dataset(
        write_hdf5(
            build_d4rl_arrays(flags, rewards=flags + 1, timeouts=[False, False, False, True])
        )
    )
    assert data.episode_returns.tolist() == [3, 2]
    assert data.returns.shape == (4,)


@pytest.mark.parametrize("limit", [None, 4])
def test_qlearning_output_splits_at_discontinuities(limit):
    arrays = build_d4rl_arrays([0] * 9, observations=np.array([0, 1, 2, 4, 5, 6, 8, 9, 10.0]))
    arrays["next_observations"] = arrays["observations"] + 1
    data = load_dataset(arrays, max_episode_steps=limit)
    assert data.episode_lengths.tolist() == [3, 3, 3]
    assert not data.terminated.any()
    assert data.final_observations[:, 0].tolist() == [3, 7, 11]


def test_next_observations_are_not_loaded_into_memory(write_hdf5):
    observations = np.random.default_rng(0).random((300_000, 17), np.float32)
    timeouts = np.arange(len(observations)) % 1000 == 999
    path = write_hdf5(
        build_d4rl_arrays(
            timeouts * 0 > 0,
            observations=observations,
            next_observations=-observations,
            timeouts=timeouts,
        )
    )
    tracemalloc.start()
    data = load_dataset(path)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert_array_equal(data.final_observations, -observations[timeouts])
    assert peak < 1.7 * observations.nbytes


def test_d4rl_arrays_load_from_npz(tmp_path):
    np.savez(tmp_path / "data.npz", **build_d4rl_arrays([0, 1, 0], timeouts=[0, 0, 1]))
    assert load_dataset(tmp_path / "data.npz").episode_lengths.tolist() == [2, 1]


@pytest.mark.parametrize("reference_type", ["link", "soft link", "virtual", "raw storage"])
def test_data_in_another_file_is_not_followed(write_hdf5, tmp_path, reference_type):
    other = str(write_hdf5({"values": np.ones(2)}, "other.hdf5"))
    path = write_hdf5(build_d4rl_arrays([1, 1]))
    with h5py.File(path, "a") as file:
        del file["rewards"]
        if reference_type == "link":
            file["rewards"] = h5py.ExternalLink(other, "values")
        elif reference_type == "soft link":
            file["outside"] = h5py.ExternalLink(other, "/")
            file["rewards"] = h5py.SoftLink("/outside/values")
        elif reference_type == "virtual":
            layout = h5py.VirtualLayout((2,), float)
            layout[:] = h5py.VirtualSource(other, "values", (2,))
            file.create_virtual_dataset("rewards", layout)
        else:
            file.create_dataset("rewards", (2,), np.uint8, external=[(other, 0, 2)])
    with pytest.raises(ValueError, match="rewards points to data elsewhere"):
        load_dataset(path)
