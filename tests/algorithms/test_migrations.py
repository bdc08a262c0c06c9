"""A format 2 checkpoint resumes, and format 2 policies fine-tune."""

import shutil
from pathlib import Path

import numpy as np

from rvs_fast import load_policy
from tests.support.synthetic_datasets import fit_quickly, make_random_dataset, make_small_model

FORMAT_2 = Path(__file__).parent / "formats" / "v2"


def test_irvs_checkpoint_resumes_with_its_own_scalers(tmp_path):
    shutil.copy(FORMAT_2 / "irvs-checkpoint.safetensors", tmp_path / "checkpoint.safetensors")
    saved, model = (
        load_policy(tmp_path / "checkpoint.safetensors"),
        make_small_model(width=8, encoder=()),
    )
    logged_steps = []
    fit_quickly(
        model, out=tmp_path, resume=True, callback=lambda _, row: logged_steps.append(row["step"])
    )
    assert logged_steps == [200]
    assert model.preprocessor.observation_scaler.upper_limit.equal(
        saved.preprocessor.observation_scaler.upper_limit
    )
    assert not model.head.first.equal(saved.head.first)


def test_policy_fine_tunes_on_wider_actions():
    model = load_policy(FORMAT_2 / "bc.safetensors")
    data = make_random_dataset(actions=np.full((200, 1), 3.0))
    fit_quickly(model, data, 300, learning_rate=0.02)
    np.testing.assert_allclose(model.act(data.observations).mean(), 3, atol=0.1)
