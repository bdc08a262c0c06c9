import gymnasium as gym
import numpy as np
import pytest

from rvs_fast import evaluate
from tests.support.synthetic_datasets import fit_quickly, make_random_dataset, make_small_model


@pytest.mark.parametrize("history", [1, 3])
def test_episode_i_runs_to_completion_from_seed_plus_i(history):
    model, expected = (
        make_small_model("RCP", make_random_dataset(discrete=True), history=history),
        [],
    )
    for seed in range(5, 12):
        env, state, done = gym.make("CartPole-v1"), None, False
        observation, _ = env.reset(seed=seed)
        expected.append(0)
        while not done:
            action, state = model.predict(observation, state)
            observation, reward, terminated, truncated, _ = env.step(action)
            expected[-1] += reward
            done = terminated or truncated
    result = evaluate(model, "CartPole-v1", episodes=7, seed=5, num_envs=3)
    assert len(set(expected)) > 1
    assert result.returns.tolist() == result.lengths.tolist() == expected
    assert result.mean == pytest.approx(np.mean(expected))


@pytest.mark.parametrize("sample", [False, True])
def test_num_envs_does_not_change_the_returns(sample):
    settings = dict(episodes=5, max_episode_steps=15, sample=sample)
    one, many = (
        evaluate(make_small_model(), lambda: gym.make("Pendulum-v1"), num_envs=n, **settings)
        for n in (1, 4)
    )
    assert one.returns.tolist() == many.returns.tolist()
    assert set(one.lengths) == {15}


def test_dataset_env_kwargs_and_scores_apply_only_to_its_environment():
    metadata = dict(env_id="Pendulum-v1", env_kwargs={"g": 1.0}, max_episode_steps=9)
    model = make_small_model("BC", make_random_dataset(**metadata, reference_scores=(-100, 100)))
    dataset_env = evaluate(model, episodes=2)
    other = evaluate(model, lambda: gym.make("Pendulum-v1", g=1.0, max_episode_steps=9), episodes=2)
    assert dataset_env.returns.tolist() == other.returns.tolist()
    assert dataset_env.score == pytest.approx((dataset_env.mean + 100) / 2)
    assert other.score is None


def test_dataset_without_environment_or_scores_reports_raw_returns():
    model = make_small_model("BC")
    fit_quickly(model, steps=5)
    with pytest.raises(ValueError, match="named no environment"):
        evaluate(model)
    result = evaluate(model, "Pendulum-v1", episodes=2)
    assert result.score is None
    assert "score" not in str(result)


@pytest.mark.parametrize(
    ("env", "message"),
    [
        ("Nowhere-v0", "not registered"),
        ("CartPole-v1", r"actions are Discrete\(2\)"),
        ("MountainCarContinuous-v0", r"observations have shape \[2\]"),
        (gym.make("Pendulum-v1"), "or a function that makes one"),
        (lambda only=gym.make("Pendulum-v1"): only, "a new environment each call"),  # noqa: B008
    ],
)
def test_mismatched_environment_raises(env, message):
    with pytest.raises(ValueError, match=message):
        evaluate(make_small_model("BC"), env)
