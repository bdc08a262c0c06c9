"""Five public datasets from ../shared, compared with their known statistics."""

from pathlib import Path

import pytest
from numpy.testing import assert_allclose

from rvs_fast import load_dataset

REAL_DATA_DIRECTORY = Path(__file__).resolve().parents[3] / "shared" / "data" / "real"
# Episodes, steps, shortest, longest, first | observation size, discrete actions |
# return mean, min, max, first; the first label; the observations' range.
REFERENCE_STATISTICS = {
    "minari/D4RL/door/human-v2": (
        (25, 6729, 223, 300, 300),
        (39, None),
        (802.8132, 234.8656, 1504.9534, 524.9843, 1.749948, -1.6331, 1.8762),
    ),
    "d3rlpy/cartpole_v1.1.0.h5": (
        (1582, 99866, 8, 199, 35),
        (4, 2),
        (63.1264, 8, 199, 35, 0.175879, -4.8805, 3.7040),
    ),
    "d3rlpy/pendulum_v1.1.0.h5": (
        (500, 99500, 199, 199, 199),
        (3, None),
        (-180.4808, -1778.2297, -0.7044, -966.1027, -4.854787, -8, 8),
    ),
    "csv/acrobot_dataset.csv": (
        (30, 9804, 83, 500, 83),
        (6, 3),
        (-326.2333, -500, -82, -82, -0.164, -19.2287, 9.3926),
    ),
    "stable_baselines/expert_pendulum.npz": (
        (100, 20000, 200, 200, 200),
        (3, None),
        (-149.8728, -356.5096, -0.3446, -1.6799, -0.008399, -8, 8),
    ),
}


def load_real_dataset(name):
    if not (REAL_DATA_DIRECTORY / name).exists():
        pytest.skip(f"the public dataset {name} is not in ../shared/data/real")
    return load_dataset(REAL_DATA_DIRECTORY / name, label="average")


@pytest.mark.parametrize("name", REFERENCE_STATISTICS)
def test_statistics_match_reference(name):
    counts, sizes, values = REFERENCE_STATISTICS[name]
    data = load_real_dataset(name)
    lengths, returns, observations = data.episode_lengths, data.episode_returns, data.observations
    assert (data.num_episodes, len(data), lengths.min(), lengths.max(), lengths[0]) == counts
    assert (*observations.shape[1:], data.num_actions) == sizes
    actual = [returns.mean(), returns.min(), returns.max(), returns[0], data.returns[0]]
    assert_allclose([*actual, observations.min(), observations.max()], values, rtol=0, atol=6e-5)
    assert data.returns[0] == pytest.approx(values[4], abs=1e-6)


def test_endings_match_reference():
    cartpole = load_real_dataset("d3rlpy/cartpole_v1.1.0.h5")
    assert cartpole.terminated.sum() == 1448
    assert cartpole.episode_lengths[cartpole.cut_off].tolist() == [82]
    assert load_real_dataset("csv/acrobot_dataset.csv").timed_out.sum() == 13
    door = load_real_dataset("minari/D4RL/door/human-v2")
    assert door.timed_out.all()
    assert (door.env_id, door.max_episode_steps) == ("AdroitHandDoor-v1", 200)
    assert door.reference_scores == pytest.approx((-45.807, 2940.578), abs=1e-3)
