import math

import gymnasium as gym
import numpy as np
import pytest

import rvs_fast
from rvs_fast.tasks import record_two_targets
from rvs_fast.training.graphed_step import GraphedStep
from tests.support.synthetic_datasets import make_random_dataset, make_small_model

SMALL = dict(seed=0, width=32, learning_rate=0.01)


@pytest.mark.parametrize("algorithm", [rvs_fast.RCP, rvs_fast.RWR])
def test_tune_eta_selects_the_best_on_selection_seeds(algorithm, tmp_path):
    data, seeds = record_two_targets(good_share=0.2), []

    class SeedRecorder(gym.Wrapper):
        def reset(self, *, seed=None, options=None):
            seeds.append(seed)
            return super().reset(seed=seed)

    model, training = algorithm.from_dataset(data, **SMALL), dict(steps=400, progress=False)
    rvs_fast.fit(model, data, **training)
    retraining = {} if model.supports_inference_tilt else dict(data=data, **training)
    sweep = rvs_fast.tune_eta(
        model,
        lambda: SeedRecorder(gym.make(data.env_id)),
        etas=[math.inf, 0.1],
        episodes=2,
        **retraining,
    )
    assert {eta: result.mean for eta, result in sweep.results.items()} == {math.inf: -1, 0.1: 1}
    assert min(seeds) >= 2**30
    model.save(tmp_path / "policy.safetensors")
    loaded = rvs_fast.load_policy(tmp_path)
    assert loaded.eta == sweep.eta == 0.1
    assert np.array_equal(loaded.act(data.observations), model.act(data.observations, eta=0.1))


@pytest.mark.parametrize(("algorithm", "message"), [("BC", "no η to tune"), ("RWR", "Pass data=")])
def test_tune_eta_rejects_unsupported_calls(algorithm, message):
    with pytest.raises(ValueError, match=message):
        rvs_fast.tune_eta(make_small_model(algorithm), "Pendulum-v1")


def test_interrupted_comparison_resumes(tmp_path, monkeypatch):
    data, step_indices, run_step = (
        make_random_dataset(env_id="Pendulum-v1"),
        [],
        GraphedStep.__call__,
    )
    settings = dict(algorithms=["bc", "rcp"], seeds=2, steps=10, episodes=3, max_episode_steps=9)
    expected = rvs_fast.compare(data, out=tmp_path / "uninterrupted", **settings)

    def step_or_interrupt(self, index):
        step_indices.append(index)
        if len(step_indices) == 25:
            raise KeyboardInterrupt
        return run_step(self, index)

    monkeypatch.setattr(GraphedStep, "__call__", step_or_interrupt)
    with pytest.raises(KeyboardInterrupt):
        rvs_fast.compare(data, out=tmp_path, **settings)
    comparison = rvs_fast.compare(data, out=tmp_path, **settings)
    assert len(step_indices) == 25 + 20
    for name, result in comparison.results.items():
        means = [np.mean(trial.returns) for trial in expected.results[name].trials]
        assert result.mean == pytest.approx(np.mean(means))
        assert result.standard_error == pytest.approx(abs(means[0] - means[1]) / 2)
        assert f"{result.mean:.1f}" in (tmp_path / "comparison.md").read_text()
    assert (tmp_path / "comparison.png").exists()
    longer = rvs_fast.compare(data, out=tmp_path, **settings | {"episodes": 4})
    assert len(longer.results["bc"].trials[0].returns) == 4
