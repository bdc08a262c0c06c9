"""The code blocks of docs/extending.md run as written."""

import re
from pathlib import Path

import numpy as np
import pytest

import rvs_fast

PAGE = Path(__file__).parents[2] / "docs" / "extending.md"
NEW_ALGORITHM, SUBCLASS = re.findall(r"```python\n(.*?)```", PAGE.read_text("utf-8"), re.DOTALL)


@pytest.mark.parametrize("code", [NEW_ALGORITHM, SUBCLASS], ids=["new-algorithm", "subclass"])
def test_documented_algorithm_trains_saves_and_loads(code, tmp_path, monkeypatch):
    """A third of the one-step episodes take the rewarded action, and the rest its negative."""
    observations = np.random.default_rng(0).uniform(-1, 1, (600, 1))
    is_rewarded = np.arange(600) % 3 == 0
    actions = np.where(is_rewarded[:, None], 10, -10) * observations
    data = rvs_fast.Dataset.from_arrays(observations, actions, 1.0 * is_rewarded, np.ones(600))
    monkeypatch.chdir(tmp_path)
    namespace = {"__name__": __name__, "data": data}
    exec(code, namespace)

    model, loaded = namespace["model"], namespace["loaded"]
    assert len(code.splitlines()) < 60
    assert (type(loaded), loaded.config) == (type(model), model.config)
    np.testing.assert_array_equal(loaded.act(observations), model.act(observations))
    assert np.abs(loaded.act(observations) - 10 * observations).mean() < 1
    assert not np.array_equal(loaded.act(observations, sample=True), loaded.act(observations))
