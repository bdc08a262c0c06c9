"""Small versions of the experiments in docs/values.md, each with a control."""

import numpy as np
import pytest

import rvs_fast
from benchmarks.learning.expectiles import compute_mean_errors
from rvs_fast.tasks import record_fork

START = [-1.0, 0.0]


@pytest.fixture(scope="module")
def fork():
    return record_fork(60)


@pytest.fixture(scope="module")
def learner(fork):
    # The default β times reward_scale is 300 here, so an advantage error of 0.015 gives the maximum
    # weight. After 2,500 steps the error on the zero-reward route is still close to that.
    return train_policy("IQL", fork, 5000, expectile=0.9, target_rate=0.05)


def train_policy(algorithm, data, steps, **options):
    model = getattr(rvs_fast, algorithm).from_dataset(data, seed=0, width=96, **options)
    rvs_fast.fit(model, data, steps, batch_size=128, learning_rate=4e-3, progress=False)
    return model


def evaluate_return(model):
    return rvs_fast.evaluate(model, episodes=1).mean


def test_iql_stitches_two_trajectories(learner):
    assert evaluate_return(learner) == 1
    assert learner.value(START) > 0.65  # More than the route that needs no stitching is worth.


@pytest.mark.parametrize(
    ("algorithm", "options"),
    [("RWR", {}), ("RCP", {}), ("RBC", {}), ("IRvS", {"encoder": (96, 96)})],
    ids=["RWR", "RCP", "RBC", "IRvS"],
)
def test_value_labels_enable_stitching_and_returns_do_not(fork, learner, algorithm, options):
    assert (
        evaluate_return(
            train_policy(algorithm, rvs_fast.value_labels(fork, learner), 800, **options)
        )
        == 1
    )
    assert evaluate_return(train_policy(algorithm, fork, 800, **options)) == pytest.approx(0.6)


def test_episodic_memory_propagates_reward_faster_than_one_step_targets(fork):
    with_memory, one_step = (
        train_policy("VEM", fork, 800, expectile=0.9, refresh_every=200, memory=memory)
        for memory in (True, False)
    )
    assert evaluate_return(with_memory) == 1
    assert with_memory.value(START) > 0.7 > 0.6 > one_step.value(START)


def test_noise_lowers_the_optimal_expectile():
    noisy, exact = compute_mean_errors(0.23, mdp_count=30), compute_mean_errors(0, mdp_count=30)
    np.testing.assert_allclose(noisy, [3.83, 3.14, 2.45, 1.65, 0.66, 1.07, 2.08], atol=0.25)
    assert (np.diff(exact) < 0).all()


def test_q_advantage_and_blend_labels_are_consistent(fork, learner):
    q, advantage, blend = (
        rvs_fast.value_labels(fork, learner, kind=kind).returns
        for kind in ("q", "advantage", "blend")
    )
    exact = q - learner.value(fork.observations)
    assert np.mean(np.isclose(advantage, exact, atol=1e-5)) > 0.97
    is_unpenalized = exact > np.quantile(exact, 0.51)
    assert np.corrcoef(blend[is_unpenalized], fork.returns[is_unpenalized])[0, 1] > 0.999
    assert blend[exact < np.quantile(exact, 0.04)].max() < blend[is_unpenalized].min()


def test_td_labels_estimate_the_behavior_policy_value(fork, learner):
    settings = dict(kind="q", steps=1500, width=48, target_rate=0.05, progress=False)
    first_steps = fork.episode_starts[:60]
    on_policy = rvs_fast.value_labels(fork, "td", **settings).returns[first_steps].mean()
    assert on_policy < 0.55 < learner.compute_action_values(fork)[first_steps].mean()
