import numpy as np
import pytest

from rvs_fast import Dataset
from rvs_fast.data.array_checks import DataWarning
from rvs_fast.data.endings import Ending

TERMINATED, TIME_LIMIT, CUT_OFF = Ending.TERMINATED, Ending.TIME_LIMIT, Ending.CUT_OFF


def split_into_episodes(step_count, **options):
    data = Dataset.from_arrays(np.arange(step_count), **options)
    return list(zip(data.episode_lengths.tolist(), data.endings.tolist(), strict=True))


@pytest.mark.parametrize("seed", range(30))
def test_flags_round_trip_to_episodes(seed):
    rng = np.random.default_rng(seed)
    lengths = np.minimum(rng.integers(1, 9, 12), 6)
    terminated = (lengths < 6) | (rng.random(12) < 0.2)
    flags = np.zeros((2, lengths.sum()))
    flags[:, lengths.cumsum() - 1] = terminated, lengths == 6
    actual = split_into_episodes(lengths.sum(), terminations=flags[0], truncations=flags[1])
    assert actual == list(zip(lengths, np.where(terminated, TERMINATED, TIME_LIMIT), strict=True))


@pytest.mark.parametrize(
    ("limit", "endings"),
    [
        (None, [TERMINATED, TIME_LIMIT, TIME_LIMIT]),
        (5, [TERMINATED, TIME_LIMIT, TIME_LIMIT]),
        (6, [TERMINATED, TIME_LIMIT, TIME_LIMIT]),
        (9, [TERMINATED, TERMINATED, TERMINATED]),
    ],
    ids=["unknown", "reached", "last step lost", "never reached"],
)
@pytest.mark.parametrize(
    "boundaries", [{"episode_ends": [2, 7, 12]}, {"dones": np.isin(np.arange(12), [1, 6, 11])}]
)
def test_length_classifies_ending_without_cause_flag(boundaries, limit, endings):
    assert split_into_episodes(12, **boundaries, max_episode_steps=limit) == list(
        zip([2, 5, 5], endings, strict=True)
    )


def test_truncation_before_the_limit_is_a_cut_off_recording():
    assert split_into_episodes(
        6, truncations=[0, 1, 0, 0, 0, 1], terminations=[0] * 6, max_episode_steps=4
    ) == [
        (2, CUT_OFF),
        (4, TIME_LIMIT),
    ]
    assert split_into_episodes(8, truncations=[0, 0, 1, 0, 0, 1, 0, 1]) == [
        (3, TIME_LIMIT),
        (3, TIME_LIMIT),
        (2, CUT_OFF),
    ]


def test_limit_counts_from_each_episodes_start():
    actual = split_into_episodes(10, terminations=np.arange(10) == 1, max_episode_steps=3)
    assert actual == [(2, TERMINATED), (3, TIME_LIMIT), (3, TIME_LIMIT), (2, CUT_OFF)]


def test_limit_does_not_split_truncation_flagged_episodes():
    assert split_into_episodes(4, truncations=[0, 0, 0, 1], max_episode_steps=3) == [
        (4, TIME_LIMIT)
    ]


def test_shuffled_transitions_are_rejected():
    with pytest.raises(ValueError, match="shuffled"):
        split_into_episodes(
            6, next_observations=[3, 5, 1, 0, 2, 4], terminations=[0, 0, 1, 0, 0, 0]
        )


def test_success_flag_does_not_split_periodic_episodes():
    goal = np.isin(np.arange(16), [1, 9])
    with pytest.warns(DataWarning, match="truncations alone"):
        actual = split_into_episodes(
            16, rewards=goal, terminations=goal, truncations=np.arange(16) % 4 == 3
        )
    assert actual == [(4, TIME_LIMIT)] * 4


def test_ambiguous_consecutive_terminations_raise():
    flags = {"terminations": [0, 0, 1, 1, 0, 0, 0, 0], "truncations": [0, 0, 0, 0, 1, 0, 0, 1]}
    with pytest.raises(ValueError, match='split_on="either"'):
        split_into_episodes(8, **flags)
    assert len(split_into_episodes(8, **flags, split_on="either")) == 4
    assert len(split_into_episodes(8, **flags, split_on="truncations")) == 2
