import functools

import numpy as np
import pytest
import torch
from gymnasium.wrappers import TransformReward
from safetensors.torch import load_file
from torch import nn

import rvs_fast
from rvs_fast.data.transforms import replace_rewards
from rvs_fast.tasks import record
from tests.support.online_agents import (
    GOAL,
    PlaneEnv,
    fit_online_quickly,
    get_plane_dataset,
    make_agent,
)
from tests.support.synthetic_datasets import (
    fit_quickly,
    have_equal_weights,
    make_random_dataset,
    make_small_model,
)

FAST_OPTIONS = dict(width=32, warm_up=120, discount=0.9, online_rate=3e-3)


def make_added_policy(algorithm="IRvS", **options):
    return make_small_model(
        algorithm,
        replace_rewards(get_plane_dataset(), get_plane_dataset().actions[:, 0]),
        **options,
    )


def evaluate_behaviors(model):
    heads = range(model.config.behaviours)
    return [rvs_fast.evaluate(model, PlaneEnv, episodes=3, candidate=i).mean for i in heads]


def test_each_behavior_follows_its_reward_and_is_more_diverse_than_cloning():
    model, cloned = (
        make_agent("uber", behaviours=8, width=32, discount=0.9, beta=b) for b in (3, 0)
    )
    for each in model, cloned:
        fit_quickly(each, get_plane_dataset(), 500, batch_size=64, learning_rate=3e-3)
    assert np.std(evaluate_behaviors(model)) > 2 * np.std(evaluate_behaviors(cloned))
    steps = np.c_[
        get_plane_dataset().actions,
        get_plane_dataset().observations,
        np.ones(len(get_plane_dataset())),
    ]
    reward_gradients = np.linalg.lstsq(
        steps, model.training_fields(get_plane_dataset())["rewards"], rcond=None
    )[0][:2].T
    actions = np.array([model.act(np.zeros(2), candidate=i) for i in range(8)])
    assert ((reward_gradients * actions).sum(1) > 0).sum() >= 7


class GoalPlaneEnv(PlaneEnv):
    """`PlaneEnv` with a reward for another goal position."""

    def __init__(self, goal):
        self.goal = goal

    def step(self, action):
        observation, _, *rest = super().step(action)
        return observation, -np.linalg.norm(observation - self.goal), *rest


def compute_best_return(model, goal):
    make_env = functools.partial(GoalPlaneEnv, goal)
    indices = range(model.config.behaviours)
    return max(rvs_fast.evaluate(model, make_env, episodes=2, candidate=i).mean for i in indices)


def test_behaviors_from_random_rewards_outperform_untrained_ones():
    # Untrained heads also move in random directions, so on one goal the best of them can win by
    # chance. The test averages over four goals, and uses the default number of behaviors.
    trained, untrained = (
        make_agent("uber", behaviours=16, width=32, discount=0.9) for _ in range(2)
    )
    # The target critic has a time constant of 200 steps, so 500 steps give only small advantages.
    fit_quickly(trained, get_plane_dataset(), 2000, batch_size=64, learning_rate=3e-3)
    goals = GOAL * [(1, 1), (1, -1), (-1, 1), (-1, -1)]
    gains = [compute_best_return(trained, g) - compute_best_return(untrained, g) for g in goals]
    assert np.mean(gains) > 5


def test_dataset_rewards_are_ignored():
    rewarded = replace_rewards(get_plane_dataset(), get_plane_dataset().actions[:, 0])
    models = [make_agent("uber") for _ in range(2)]
    for model, data in zip(models, (get_plane_dataset(), rewarded), strict=True):
        fit_quickly(model, data, 5)
    assert have_equal_weights(*models)


@pytest.mark.parametrize("algorithm", ["IRvS", "RWR", "RCP", "RBC", "IQL", "VEM", "LPD"])
def test_added_policy_is_unchanged_and_saved_with_the_library(tmp_path, algorithm):
    model, policy, observations = (
        make_agent("uber"),
        make_added_policy(algorithm),
        get_plane_dataset().observations[:5],
    )
    model.add(policy)
    fit_quickly(model, get_plane_dataset(), 5)
    fit_online_quickly(model, 30, out=tmp_path)
    loaded = rvs_fast.load_policy(tmp_path)
    np.testing.assert_allclose(
        loaded.act(observations, candidate=3), policy.act(observations), atol=1e-6
    )
    np.testing.assert_array_equal(loaded.act(observations), model.act(observations))
    assert all(
        parameter.requires_grad for parameter in getattr(policy, "actor", policy).parameters()
    )


def test_policies_with_a_history_or_an_encoder_are_fine_tuned(tmp_path):
    policies = [make_added_policy(history=3), make_added_policy("BC", encoder=nn.Linear(2, 4))]
    fit_online_quickly(rvs_fast.UBER.from_policies(policies, width=16, warm_up=20), out=tmp_path)
    with pytest.raises(ValueError, match="custom encoder"):
        rvs_fast.load_policy(tmp_path)
    model = rvs_fast.load_policy(tmp_path, encoder=nn.Linear(2, 4))
    observations = get_plane_dataset().with_history(3)[np.arange(5)][0]
    np.testing.assert_allclose(
        model.act(observations, candidate=0), policies[0].act(observations), atol=1e-6
    )
    np.testing.assert_allclose(
        model.act(observations, candidate=1), policies[1].act(observations[:, -1]), atol=1e-6
    )


def test_invalid_libraries_raise():
    calls = {
        "continuous actions": lambda: rvs_fast.UBER.from_dataset(
            make_random_dataset(discrete=True)
        ),
        "no custom encoder": lambda: make_agent("uber", encoder=nn.Linear(2, 4)),
        "does not fit": lambda: make_agent("uber").add(make_small_model()),
        "sees 2 observations": lambda: make_agent("uber").add(make_added_policy(history=2)),
        "Expected a Policy": lambda: make_agent("uber").add("policy.safetensors"),
        "one policy or more": lambda: rvs_fast.UBER.from_policies([]),
        "nothing to extract": lambda: fit_quickly(
            rvs_fast.UBER.from_policies([make_added_policy()]), get_plane_dataset()
        ),
        "from 0 to 3": lambda: make_agent("uber").act(np.zeros(2), candidate=4),
    }
    for message, call in calls.items():
        with pytest.raises(ValueError, match=message):
            call()


@functools.cache
def get_expert_policy():
    demonstrations = record(
        PlaneEnv, lambda random: lambda position: 5 * (GOAL - position) + random.normal(0, 1, 2), 30
    )
    cloned = make_small_model("BC", demonstrations)
    fit_quickly(cloned, demonstrations, 300, learning_rate=0.01)
    return cloned


def test_expert_candidate_accelerates_learning():
    model, baseline = (make_agent("uber", **FAST_OPTIONS) for _ in range(2))
    model.add(get_expert_policy())
    with_expert, without_expert = (
        fit_online_quickly(each, 240, batch_size=64).rows[-1] for each in (model, baseline)
    )
    assert with_expert["exploring_return"] > without_expert["exploring_return"] + 5


@pytest.mark.parametrize(("scale", "shift"), [(1, 0), (1e-4, 0), (1000, 5000)])
def test_actor_outperforms_a_poor_library_at_any_reward_scale(scale, shift):
    model = make_agent("uber", temperature=0.1 * scale, **FAST_OPTIONS)
    fit_online_quickly(
        model, 1100, lambda: TransformReward(PlaneEnv(), lambda r: scale * r + shift), batch_size=64
    )
    assert model.leader == -1
    best = rvs_fast.evaluate(get_expert_policy(), PlaneEnv).mean
    assert rvs_fast.evaluate(model, PlaneEnv, candidate=3).mean > best - 5


@pytest.mark.parametrize("steps", [20, 150, 300])
def test_fit_online_keeps_best_candidate_while_critic_is_untrained(steps):
    model = rvs_fast.UBER.from_policies(
        [make_added_policy("BC"), get_expert_policy()], seed=0, width=16, warm_up=60
    )
    observations = get_plane_dataset().observations[:20]
    fit_online_quickly(model, steps)
    assert model.leader == (steps > 60)  # Candidate 0 leads until another has a return.
    np.testing.assert_array_equal(
        model.act(observations), model.act(observations, candidate=int(model.leader))
    )
    assert not np.allclose(model.act(observations), model.act(observations, candidate=-1))


def test_every_behavior_gets_an_episode_and_critic_selection_gets_half(tmp_path):
    history = fit_online_quickly(make_agent("uber", behaviours=4), 480, out=tmp_path)
    assert load_file(tmp_path / "checkpoint.safetensors")["run/explorer/episode_counts"].all()
    assert history.rows[-1]["composing"] >= 0.5


def test_value_normalization_update_preserves_learned_values():
    model, observations = make_agent("uber"), get_plane_dataset().observations[:5]
    fit_online_quickly(model)
    before = (
        model.act(observations, proposals=True)[..., -1] * 0.1 + model.td3.value_scaler.mean.item()
    )
    model.td3.update_value_normalization(torch.tensor([0.0, 30.0]), 0.99)
    after = (
        model.act(observations, proposals=True)[..., -1] * 0.1 + model.td3.value_scaler.mean.item()
    )
    assert model.td3.value_scaler.mean == pytest.approx(1500)
    np.testing.assert_allclose(after, before, atol=1e-2)


@pytest.mark.parametrize(
    ("algorithm", "leader"),
    [
        ("BC", -1),
        ("IRvS", 3),
        *(pytest.param(a, 3, marks=pytest.mark.slow) for a in ("RCP", "RBC", "IQL", "LPD")),
    ],
)
def test_an_exported_library_follows_its_leader(tmp_path, algorithm, leader):
    onnxruntime = pytest.importorskip("onnxruntime")
    model, observations = (
        make_agent("uber"),
        get_plane_dataset().observations[::100].astype(np.float32),
    )
    model.add(make_added_policy(algorithm))
    fit_online_quickly(model)
    model.leader.fill_(leader)
    rvs_fast.export_onnx(model, tmp_path / "policy.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "policy.onnx")
    (actions,) = session.run(["action"], {"observation": observations})
    errors = abs(actions - model.act(observations, candidate=leader))
    # Rounding occasionally makes one of IRvS's chains diverge.
    assert np.quantile(errors, 0.9 if algorithm == "IRvS" else 1) < 1e-4
