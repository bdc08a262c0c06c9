"""Corrupt cells, sensor noise and large offsets do not change what a policy learns."""

import numpy as np
import pytest
import torch

import rvs_fast
from rvs_fast.data.outliers import find_outliers
from tests.support.synthetic_datasets import fit_quickly, make_random_dataset, make_small_model

ROW_COUNT, BAD_ROW, MAX_ERROR = 2000, 777, 0.03
TEST_OBSERVATIONS = np.random.default_rng(1).uniform(-1, 1, (200, 3))
SLOW = pytest.mark.slow


def make_arrays():
    """The best action is 0.8·observation[0]. Odd episodes take 0.8 less."""
    rng = np.random.default_rng(0)
    observations = rng.uniform(-1, 1, (ROW_COUNT, 3))
    errors = rng.normal(0, 0.02, ROW_COUNT) - 0.8 * (np.arange(ROW_COUNT) // 50 % 2)
    return dict(
        observations=observations,
        actions=(0.8 * observations[:, 0] + errors)[:, None],
        rewards=-np.abs(errors),
        truncations=np.arange(ROW_COUNT) % 50 == 49,
    )


def train_policy(algorithm, arrays):
    data = rvs_fast.Dataset.from_arrays(**arrays)
    model = getattr(rvs_fast, algorithm).from_dataset(data, seed=0)
    rvs_fast.fit(model, data, 300, progress=False)
    return model


def compute_error(model, observations=TEST_OBSERVATIONS):
    return np.abs(model.act(observations)[:, 0] - 0.8 * TEST_OBSERVATIONS[:, 0]).mean()


@SLOW
@pytest.mark.parametrize("algorithm", ["IRvS", "RCP", "RBC", "RWR"])
@pytest.mark.parametrize(
    ("field", "value"),
    [
        *(("actions", value) for value in (3, 10, 100, 1e6)),
        *(("observations", value) for value in (1e6, -9999)),
        ("rewards", -1e6),
    ],
)
def test_one_corrupt_cell_leaves_the_action_error_low(algorithm, field, value):
    arrays = make_arrays()
    arrays[field].reshape(ROW_COUNT, -1)[BAD_ROW, 0] = value
    assert compute_error(train_policy(algorithm, arrays)) < MAX_ERROR


@pytest.mark.parametrize(
    "algorithm", ["RWR", *(pytest.param(name, marks=SLOW) for name in ("IRvS", "RCP", "RBC"))]
)
def test_several_corrupt_cells_leave_the_action_error_low(algorithm):
    arrays = make_arrays()
    arrays["observations"][3::25, 0] = -9999
    arrays["observations"][40, 1] = 3e37
    arrays["actions"][[5, 910, 1500], 0] = -50, 1e4, 1e9
    assert compute_error(train_policy(algorithm, arrays)) < MAX_ERROR


@pytest.mark.parametrize("seed", range(20))
def test_one_outlier_has_bounded_effect_on_scalers(seed):
    rng = np.random.default_rng(seed)
    row_count = int(rng.integers(200, 3000))
    sample = [rng.normal, rng.uniform, rng.laplace][seed % 3]
    clean = sample(size=(row_count, 4)) * 10.0 ** rng.integers(-3, 4) + rng.normal()
    corrupt = clean.copy()
    for column in corrupt.T:
        magnitude = np.ptp(column) * 10 ** rng.uniform(0, 12)
        column[rng.integers(row_count)] += rng.choice([-1, 1]) * magnitude
    before, after = (rvs_fast.RCP(2, 1, width=4) for _ in range(2))
    for model, values in (before, clean), (after, corrupt):
        model.calibrate(values[:, :2], values[:, 2], values[:, 3])
    old, new = before.preprocessor.observation_scaler, after.preprocessor.observation_scaler
    assert ((new.mean - old.mean).abs() < 0.5 * old.std).all()
    assert (new.std / old.std).log().abs().max() < np.log(4)
    for name in "action_scaler", "return_scaler":
        ratio = (
            getattr(after.preprocessor, name).half_range
            / getattr(before.preprocessor, name).half_range
        )
        assert 0.5 < ratio.item() <= 5


def test_data_without_outliers_uses_unfiltered_statistics():
    rng = np.random.default_rng(0)
    columns = rng.normal(size=200), rng.exponential(size=200), np.arange(200) == 7
    data = make_random_dataset(observations=np.stack(columns, 1))
    assert not find_outliers(data.observations).any()
    model = make_small_model(data=data)
    mean, std = (np.float32(reduce(data.observations, 0)) for reduce in (np.mean, np.std))
    scaled = model.preprocessor.observation_scaler(torch.tensor(data.observations))
    np.testing.assert_array_equal(scaled, np.float32(data.observations - mean) / std)
    assert model.preprocessor.action_scaler.high == np.float32(data.actions.max())
    assert model.preprocessor.return_scaler.low == data.returns.min()


@pytest.mark.parametrize("evidence", ["observation", "bounds", None])
def test_rare_large_action_counts_only_with_evidence(evidence):
    arrays = make_arrays()
    order = arrays["observations"][:, 1].argsort()
    rows = order[-12:] if evidence == "observation" else order[::170]
    arrays["actions"][rows] = 50
    bounds = (-60, 60) if evidence == "bounds" else None
    model = make_small_model("BC", rvs_fast.Dataset.from_arrays(**arrays, action_bounds=bounds))
    assert model.preprocessor.action_scaler.high.item() == pytest.approx(
        50 if evidence else 0.8, abs=0.1
    )


def test_sparse_action_coordinate_keeps_its_maximum():
    actions = np.random.default_rng(0).uniform(-1, 1, (200, 2)) * [1, 0.05]
    actions[50, 1] = 0.25
    model = make_small_model("BC", make_random_dataset(actions=actions))
    assert model.preprocessor.action_scaler.high[1] == 0.25


def test_constant_action_ignores_one_corrupt_cell():
    actions = np.full((200, 1), 0.25)
    actions[50] = 1e6
    data = make_random_dataset(actions=actions)
    assert (make_small_model("BC", data).act(data.observations) == 0.25).all()


@pytest.mark.parametrize("shift", [1000.0, -1000.0])
def test_one_episode_with_extreme_labels_stays_in_range(shift):
    data = rvs_fast.Dataset.from_arrays(**make_arrays())
    labels = data.returns + shift * (np.arange(ROW_COUNT) < 10)
    scaler = make_small_model("RCP", data.relabel(returns=labels)).preprocessor.return_scaler
    assert (scaler.low, scaler.high) == (np.float32(labels.min()), np.float32(labels.max()))


@pytest.mark.parametrize(
    "algorithm", ["RWR", *(pytest.param(name, marks=SLOW) for name in ("IRvS", "RCP", "RBC"))]
)
def test_noise_columns_that_drift_at_deployment_are_ignored(algorithm):
    """The informative column is itself only ±1e-7."""
    arrays, rng = make_arrays(), np.random.default_rng(2)
    noise = rng.normal([0, 5], [1e-7, 1e-3], (ROW_COUNT, 2))
    arrays["observations"] = np.hstack([arrays["observations"] * [1e-7, 1, 1], noise])
    model = train_policy(algorithm, arrays)
    for reading in (1e-5, 5), (0, 4.9):
        deployed = np.hstack([TEST_OBSERVATIONS * [1e-7, 1, 1], np.tile(reading, (200, 1))])
        assert compute_error(model, deployed) < MAX_ERROR


def test_trajectory_column_extrapolates_beyond_its_range():
    scaler = make_small_model(
        "BC", make_random_dataset(observations=np.linspace(0, 1, 200))
    ).preprocessor.observation_scaler
    scaled = scaler(torch.tensor([[0.0], [1.0], [3.0]]))[:, 0]
    assert (scaled[2] - scaled[0]) / (scaled[1] - scaled[0]) == pytest.approx(3)


@pytest.mark.parametrize(
    ("offset", "half_span", "dtype"),
    [
        (1.7e9 + 37, 5, np.float64),
        (1.7e9 + 37, 50, np.int64),
        (1.7e9, 0.01, np.float64),
        (1.7e18, 1e9, np.int64),
    ],
)
def test_unix_times_keep_their_precision(offset, half_span, dtype, tmp_path):
    def convert_to_times(values):
        times = offset + half_span * values[:, :1]
        return (times if dtype == np.float64 else times.round()).astype(dtype)

    values = make_arrays()["observations"]
    data = rvs_fast.Dataset.from_arrays(
        convert_to_times(values), 0.8 * values[:, :1], episode_ends=[ROW_COUNT]
    )
    model = make_small_model("BC", data, components=1)
    fit_quickly(model, data, 300, batch_size=64, learning_rate=0.01)
    model.save(tmp_path / "policy.safetensors")
    loaded, times = rvs_fast.load_policy(tmp_path), convert_to_times(TEST_OBSERVATIONS)
    assert compute_error(loaded, times) < MAX_ERROR
    with pytest.raises(ValueError, match="Pass float64"):
        loaded.act(np.float32(times))
