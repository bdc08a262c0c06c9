"""Evaluation rebuilds the wrappers that a Minari dataset was recorded through."""

import json
from pathlib import Path

import gymnasium as gym
import pytest
from gymnasium import wrappers

from rvs_fast import evaluate, load_policy
from tests.support.synthetic_datasets import make_random_dataset, make_small_model


def make_pendulum():
    return gym.make("Pendulum-v1", max_episode_steps=8)


def make_policy(wrapper_specs, env_id="Pendulum-v1"):
    env_kwargs = {"additional_wrappers": wrapper_specs}
    return make_small_model(
        "BC", make_random_dataset(env_id=env_id, env_kwargs=env_kwargs, max_episode_steps=8)
    )


def get_wrapper_specs(env):
    return json.loads(env.spec.to_json())["additional_wrappers"]


class DoubledReward(gym.RewardWrapper):
    def reward(self, reward):
        return 2 * reward


@pytest.mark.filterwarnings("ignore:.*precision lowered")
@pytest.mark.parametrize(
    "make_env",
    [
        lambda: wrappers.RescaleAction(make_pendulum(), -4.0, 4.0),
        lambda: wrappers.ClipReward(wrappers.DelayObservation(make_pendulum(), 2), -3.0, 0.0),
    ],
)
def test_gymnasiums_wrappers_are_rebuilt(make_env, tmp_path):
    make_policy(get_wrapper_specs(make_env())).save(tmp_path / "policy.safetensors")
    model = load_policy(tmp_path)
    rebuilt, expected, unwrapped = (
        evaluate(model, env, episodes=3).returns.tolist() for env in (None, make_env, make_pendulum)
    )
    assert rebuilt == expected != unwrapped


@pytest.mark.parametrize("wrapper", [DoubledReward, wrappers.NormalizeObservation])
def test_a_wrapper_that_its_spec_does_not_determine_asks_for_env(wrapper):
    model = make_policy(get_wrapper_specs(wrapper(make_pendulum())))
    with pytest.raises(ValueError, match=f"{wrapper.__name__}.*Pass env="):
        evaluate(model)
    assert evaluate(model, lambda: wrapper(make_pendulum()), episodes=1).lengths == [8]


def test_an_entry_point_is_not_imported_and_no_video_is_written(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    Path("custom_wrappers.py").write_text("open('imported', 'w')")
    video = {"name": "RecordVideo", "entry_point": "gymnasium.wrappers.rendering:RecordVideo"}
    custom = {"name": "ClipAction", "entry_point": "custom_wrappers:ClipAction", "kwargs": {}}
    with pytest.raises(ValueError, match="custom_wrappers:ClipAction is not one of Gymnasium's"):
        evaluate(make_policy([video | {"kwargs": {"video_folder": "videos"}}, custom]))
    assert [path.name for path in tmp_path.iterdir()] == ["custom_wrappers.py"]


def test_a_wrapper_that_the_entry_point_applies_is_not_applied_again(monkeypatch):
    def make_doubled():
        return DoubledReward(make_pendulum().unwrapped)

    spec = gym.envs.registration.EnvSpec("Doubled-v0", make_doubled, max_episode_steps=8)
    monkeypatch.setitem(gym.registry, spec.id, spec)
    model = make_policy(get_wrapper_specs(DoubledReward(make_pendulum())), spec.id)
    doubled, plain = (evaluate(model, env, episodes=1).mean for env in (None, make_pendulum))
    assert doubled == pytest.approx(2 * plain)
