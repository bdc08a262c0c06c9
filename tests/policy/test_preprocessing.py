"""The preprocessing pipeline runs once per call, and its inverse restores actions."""

from unittest.mock import patch

import numpy as np
import pytest
import torch

from rvs_fast.networks.batching import map_batches
from rvs_fast.policy import preprocessing
from tests.support.synthetic_datasets import make_random_dataset, make_small_model


@pytest.mark.parametrize("act_kwargs", [{}, {"sample": True}, {"use_graph": False}], ids=str)
def test_act_flattens_an_observation_once(act_kwargs):
    observations = make_random_dataset().observations
    model = make_small_model("BC", make_random_dataset(observations={"state": observations}))
    flatten = preprocessing.flatten_observation
    with patch.object(preprocessing, "flatten_observation", wraps=flatten) as spy:
        for row in observations[:5]:  # Eager calls, a capture and replays.
            model.act({"state": row}, **act_kwargs)
    assert spy.call_count == 5


def test_denormalize_inverts_normalize():
    data = make_random_dataset(actions=np.linspace(10, 30, 200))
    preprocessor = make_small_model("BC", data).preprocessor
    scaled = preprocessor.normalize_actions(data.actions, (200,))
    assert (scaled.min(), scaled.max()) == (-1, 1)
    np.testing.assert_allclose(preprocessor.denormalize_actions(scaled), data.actions, rtol=1e-6)


@pytest.mark.parametrize("row_count", [0, 1, 1024, 3071])
def test_map_batches_covers_each_row_once_in_bounded_batches(row_count):
    def get_indices(rows):
        assert rows.stop - rows.start <= 1024
        return torch.arange(rows.start, rows.stop)

    assert map_batches(get_indices, row_count).tolist() == list(range(row_count))
