"""The defaults on public and locomotion datasets, which are not shipped. See docs/results.md."""

from pathlib import Path

import pytest

import rvs_fast

pytestmark = pytest.mark.slow
PUBLIC_DATASETS = Path(__file__).resolve().parents[3] / "shared" / "data" / "real"


def train_irvs(source):
    try:
        data = rvs_fast.load_dataset(source)
    except FileNotFoundError:
        pytest.skip(f"{source} is not on this machine")
    model = rvs_fast.IRvS.from_dataset(data, seed=0, backend="cpu")
    rvs_fast.fit(model, data, progress=False)
    return model


def test_irvs_reaches_expert_score_on_medium_expert():
    assert rvs_fast.evaluate(train_irvs("local/halfcheetah/medium-expert-v0")).score >= 85


def test_irvs_solves_cartpole_from_mostly_short_episodes():
    model = train_irvs(PUBLIC_DATASETS / "d3rlpy" / "cartpole_v1.1.0.h5")
    assert rvs_fast.evaluate(model, "CartPole-v1", max_episode_steps=200).mean >= 190
