import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rvs_fast import Dataset, return_labels


def compute_first_labels(episodes, terminated, **options):
    """The label of each episode's first step, computed through a Dataset."""
    ends, terminated = np.cumsum([len(rewards) for rewards in episodes]), np.array(terminated)
    zeros = np.zeros((ends[-1], 1))
    data = Dataset.from_arrays(
        zeros,
        zeros,
        np.concatenate(episodes),
        terminated,
        ~terminated,
        episode_ends=ends,
        **options,
    )
    return data.returns[data.episode_starts]


@pytest.mark.parametrize("ends", [[4, 6, 8], [0, 0, 0, 1, 0, 1, 0, 1], [0, 0, 0, 1, 0, 1, 0, 0]])
def test_average_label_divides_by_remaining_horizon(ends):
    labels = return_labels([1, 1, 1, 1, 1.5, 1.5, -1, -1], ends, label="average")
    assert labels == pytest.approx([1, 1, 1, 1, 0.75, 0.5, -0.5, -1 / 3])


@settings(derandomize=True, deadline=None, database=None)
@given(
    st.lists(
        st.tuples(st.lists(st.floats(-9, 9), min_size=1, max_size=9), st.booleans()), min_size=1
    ),
    st.floats(0, 0.99),
)
def test_discounted_labels_obey_the_bellman_equation(episodes, discount):
    expected = []
    for rewards, terminated in reversed(episodes):
        future = 0 if terminated else np.mean(rewards[len(rewards) // 2 :]) / (1 - discount)
        for reward in reversed(rewards):
            expected.append(future := reward + discount * future)
    rewards, terminated = zip(*episodes, strict=True)
    ends = np.cumsum([len(episode) for episode in rewards])
    labels = return_labels(np.concatenate(rewards), ends, terminated=terminated, discount=discount)
    assert labels == pytest.approx(expected[::-1], abs=1e-4)


@pytest.mark.parametrize(
    ("better", "worse", "terminated"),
    [
        pytest.param([1] * 50, [1.5] * 10, [False, True], id="early-termination"),
        pytest.param([0] * 9 + [1], [0] * 29 + [1], [True, True], id="a-slower-success"),
        pytest.param([0] * 49 + [1], [0] * 50, [True, False], id="no-success"),
        pytest.param([-1] * 10, [-1] * 30, [True, True], id="a-cost-per-step"),
        pytest.param([-1] * 30, [-1] * 5, [True, False], id="cut-off-with-negative-rewards"),
        pytest.param([2] * 5, [1] * 50, [False, False], id="cut-off-with-higher-rewards"),
    ],
)
def test_default_label_ranks_better_episode_higher(better, worse, terminated):
    first, second = compute_first_labels([better, worse], terminated)
    assert first > second


@pytest.mark.parametrize("reward", [-1, 1])
def test_truncation_time_does_not_change_labels(reward):
    assert np.ptp(return_labels([reward] * 70, [50, 70], terminated=[False, False])) < 1e-4


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        (([1, np.nan], [2]), {}, r"rewards\[1\] is nan"),
        (([1, 2, 3], [2]), {}, "end indices that finish with 3"),
        (([[1, 2]], [1]), {}, "one value per row"),
        (([1, 2], [2]), {"terminated": [True, False]}, "2 flags for 1 episodes"),
        (([1, 2], [2]), {"label": "sum"}, "label must be one of"),
        (([1, 2], [2]), {"discount": 1}, "discount < 1"),
    ],
)
def test_invalid_input_raises(arguments, options, message):
    with pytest.raises(ValueError, match=message):
        return_labels(*arguments, **options)
