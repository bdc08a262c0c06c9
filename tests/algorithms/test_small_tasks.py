"""With its default options, each algorithm learns the high-return behavior."""

import math

import numpy as np
import pytest
from torch import nn

import rvs_fast
from rvs_fast import BC, RBC, RCP, RWR, IRvS
from rvs_fast.tasks import record_two_targets
from tests.support.reach_env import compute_success_rate, record_reach

EVERY_TILTED_ALGORITHM = pytest.mark.parametrize("algorithm", [IRvS, RWR, RCP, RBC])


def train_policy(algorithm, data, steps=800, **options):
    model = algorithm.from_dataset(data, seed=0, **options)
    rvs_fast.fit(model, data, steps, progress=False)
    return model


def compute_mode_fractions(model, **act_kwargs):
    """Compute how much of the first action's mass is near +π/4, and near −π/4."""
    angles = model.act(np.zeros((1000, 2)), sample=True, seed=0, **act_kwargs)
    return [np.mean(abs(angles - mode) < 0.3) for mode in (math.pi / 4, -math.pi / 4)]


@EVERY_TILTED_ALGORITHM
def test_tilt_moves_probability_to_the_high_return_mode(algorithm):
    data, etas = record_two_targets(), (math.inf, 2.0, 0.05)
    if algorithm is RWR:
        fractions = [compute_mode_fractions(train_policy(RWR, data, eta=eta)) for eta in etas]
    else:
        model = train_policy(algorithm, data, 1500)
        fractions = [compute_mode_fractions(model, eta=eta) for eta in etas]
    assert min(fractions[0]) >= 0.25
    assert fractions[0][0] < fractions[1][0] < fractions[2][0]
    assert fractions[2][0] > 0.95


@pytest.mark.parametrize("algorithm", [BC, IRvS, RCP, RBC])
def test_untilted_greedy_action_is_a_mode_and_not_their_mean(algorithm):
    model = train_policy(algorithm, record_two_targets())
    assert abs(model.act(np.zeros(2), eta=math.inf)[0]) == pytest.approx(math.pi / 4, abs=0.15)


@EVERY_TILTED_ALGORITHM
@pytest.mark.parametrize(
    ("expert_fraction", "variant", "steps"),
    [
        pytest.param(0.05, {}, None, id="rare", marks=pytest.mark.slow),
        pytest.param(0.2, {"reward": "success"}, 800, id="success-only"),
        pytest.param(0.2, {"reward": "cost", "discrete": True}, 800, id="discrete-cost"),
    ],
)
def test_defaults_learn_from_a_minority_of_successful_episodes(
    algorithm, expert_fraction, variant, steps
):
    model = train_policy(algorithm, record_reach(expert_fraction, **variant), steps)
    assert compute_success_rate(model, **variant) >= 0.9


@EVERY_TILTED_ALGORITHM
@pytest.mark.slow
def test_defaults_succeed_from_low_and_high_return_initial_states(algorithm):
    model = train_policy(algorithm, record_reach(0.3, 1500, reward="start"), None)
    for levels in (0.02, 0.23), (0.27, 0.48), (0.77, 0.98):
        assert compute_success_rate(model, reward="start", levels=levels) >= 0.9


def test_bc_imitates_the_majority_behavior():
    assert compute_success_rate(train_policy(BC, record_reach(0.2))) <= 0.1


@pytest.mark.parametrize("algorithm", [BC, IRvS])
@pytest.mark.parametrize("discrete", [False, True])
def test_dataset_without_rewards_is_cloned(algorithm, discrete):
    source = record_reach(1.0, 200, discrete=discrete)
    data = rvs_fast.Dataset.from_arrays(
        source.observations, source.actions, episode_ends=source.episode_ends
    )
    assert compute_success_rate(train_policy(algorithm, data, 400), discrete=discrete) >= 0.9


@EVERY_TILTED_ALGORITHM
def test_convolutional_encoder_learns_from_images_and_reloads(algorithm, tmp_path):
    def make_encoder():
        return nn.Sequential(nn.Conv2d(1, 8, 4, stride=4), nn.ReLU(), nn.Flatten())

    train_policy(algorithm, record_reach(0.3, 300, image=True), encoder=make_encoder()).save(
        tmp_path / "p"
    )
    model = rvs_fast.load_policy(tmp_path / "p", encoder=make_encoder())
    assert compute_success_rate(model, image=True) >= 0.9


@pytest.mark.parametrize("algorithm", [BC, IRvS])
def test_history_resolves_partial_observability(algorithm):
    """The action is the last observation but one, or the first at an episode's start."""
    observations = np.random.default_rng(0).uniform(-1, 1, (200, 10))
    actions = np.hstack([observations[:, :1], observations[:, :-1]]).ravel()
    data = rvs_fast.Dataset.from_arrays(
        observations.ravel(), actions, episode_ends=range(10, 2001, 10)
    )
    model, state, predicted = train_policy(algorithm, data, 500, history=2), None, []
    for observation, starts in (0.5, True), (-0.5, False), (0.1, False), (-0.8, True):
        action, state = model.predict(np.array([[observation]]), state, np.array([starts]))
        predicted.append(action.item())
    assert predicted == pytest.approx([0.5, 0.5, -0.5, -0.8], abs=0.15)


def test_rcp_conditions_on_target_return():
    data = record_two_targets()
    model, start = train_policy(RCP, data), np.zeros(2)
    from_start = data.returns[data.episode_starts]
    for target, angle in (from_start.max(), math.pi / 4), (from_start.min(), -math.pi / 4):
        assert model.act(start, target=float(target))[0] == pytest.approx(angle, abs=0.15)
    # The dataset's best label is an episode's last, which the start cannot attain.
    assert model.act(start, target="best") == model.act(start, target=float(data.returns.max())) > 0


def test_rbc_can_take_the_best_candidate():
    model = train_policy(RBC, record_two_targets(good_share=0.2))
    assert model.act(np.zeros(2), eta=math.inf)[0] < -0.3  # The majority's action.
    assert model.act(np.zeros(2), eta=math.inf, best=True)[0] > 0.3


@pytest.mark.parametrize("options", [{"threshold": 0.0}, {"top_fraction": 0.15}], ids=str)
def test_rwr_can_filter_instead_of_weighting(options):
    assert (
        compute_mode_fractions(train_policy(RWR, record_two_targets(good_share=0.3), **options))[1]
        < 0.02
    )


def test_papers_preset_responds_to_the_tilt():
    model = train_policy(IRvS, record_two_targets(), 600, preset="paper")
    angles = [model.sample(np.zeros(2), 500, eta=eta, seed=0)[0] for eta in (math.inf, 0.3)]
    assert 0.35 < np.mean(angles[0] > 0) < 0.65
    assert np.mean(angles[1] > 0) > 0.75


def test_uncalibrated_model_learns_and_tilts_on_scaled_data():
    source = record_two_targets()
    data = rvs_fast.Dataset.from_arrays(
        source.observations / 5, source.actions / 2, episode_ends=source.episode_ends
    ).relabel(returns=source.returns)
    model = IRvS(obs_dim=2, action_dim=1)
    rvs_fast.fit(model, data, 600, progress=False)
    assert model.act(np.zeros(2))[0] == pytest.approx(math.pi / 8, abs=0.1)
