"""Every episode is trained on unless the caller asks for a split."""

import numpy as np
import pandas as pd
import pytest

from rvs_fast import load_policy
from rvs_fast.cli.main import main
from tests.support.synthetic_datasets import fit_quickly, have_equal_weights, make_small_model


@pytest.mark.parametrize(("flags", "learned_count"), [("", 5), ("--held-out 0.2", 4)])
def test_the_train_command_learns_all_five_episodes(flags, learned_count, tmp_path, monkeypatch):
    """Each episode has its own observation and action, so an excluded one cannot be inferred."""
    monkeypatch.chdir(tmp_path)
    episodes, actions = np.arange(100) // 20, np.array([0.9, -0.9, 0.5, -0.5, 0.7])
    frame = pd.DataFrame(np.eye(5)[episodes]).add_prefix("obs_")
    frame.assign(action=actions[episodes], episode=episodes).to_csv("dataset.csv", index=False)
    options = "--option width=32 --option components=1 --batch-size 32"
    assert main(f"train dataset.csv --algo bc --steps 500 --out run {options} {flags}".split()) == 0
    errors = abs(load_policy("run").act(np.eye(5))[:, 0] - actions)
    assert (errors < 0.03).sum() == learned_count


def test_eval_every_does_not_change_what_fit_learns():
    evaluated, expected = make_small_model("BC"), make_small_model("BC")
    history = fit_quickly(evaluated, eval_every=100)
    fit_quickly(expected)
    assert have_equal_weights(evaluated, expected)
    assert history.series("training_action_error")[0] == [100, 200]
