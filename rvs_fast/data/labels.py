"""The return label G of each step."""

import numpy as np
from numpy.typing import ArrayLike

from rvs_fast.data.array_checks import convert_to_column, convert_to_ends, convert_to_episode_flags
from rvs_fast.data.endings import AmbiguousEndingError, Ending, classify_endings, infer_endings
from rvs_fast.data.episodes import compute_ends_from_flags
from rvs_fast.data.returns import (
    cap_extrapolation,
    compute_average_returns,
    compute_discounted_returns,
    get_discount,
)
from rvs_fast.validation import OptionError

LABELS = ("discounted", "average")


def return_labels(
    rewards: ArrayLike,
    episode_ends: ArrayLike,
    *,
    terminated: ArrayLike | None = None,
    cut_off: ArrayLike | None = None,
    label: str = "discounted",
    discount: float | None = None,
) -> np.ndarray:
    """Label every step with its future reward, that step's included.

    Args:
        rewards: `[steps]`, with the episodes concatenated. Outliers are not clipped.
        episode_ends: A flag on each episode's last step, or each episode's exclusive end index.
        terminated: Per episode, whether the task itself ended, as opposed to a time limit or the
            recording. By default it is inferred from the rewards and lengths.
        cut_off: Per episode, whether the recording stopped early. Such an episode is assumed to
            continue no better than the best of the others does from the same step.
        label: "discounted" is Σ γᵏ r(t + k), where an episode that did not terminate continues at
            the mean reward of its second half. "average" is the D2D paper's Σ r(t + k) / (H − t).
            H is the longest episode's length.
        discount: γ, by default 1 − 1/H.

    Returns:
        float32 `[steps]`.

    Raises:
        ValueError: If an argument is invalid, or if `terminated` is None, the rewards do not show
            it and the ranking of episodes depends on it.
    """
    if label not in LABELS:
        raise OptionError(f"`label` must be one of {LABELS}, not {label!r}.")
    if discount is not None and (label != "discounted" or not 0 <= discount < 1):
        raise OptionError(
            f'`discount={discount}` needs `label="discounted"` and 0 <= discount < 1.'
        )
    reward = convert_to_column(rewards, "rewards")
    if not np.isfinite(reward).all():
        row = np.flatnonzero(~np.isfinite(reward))[0]
        raise ValueError(f"rewards[{row}] is {reward[row]}. Correct it, or remove that episode.")
    ends = _convert_boundaries(episode_ends, len(reward))
    if terminated is not None:
        terminated = convert_to_episode_flags(
            convert_to_column(terminated, "terminated") != 0, "terminated", ends
        )
    cut_off = np.zeros(len(ends), bool) if cut_off is None else cut_off
    cut_off = convert_to_episode_flags(cut_off, "cut_off", ends)
    if label == "average":
        return compute_average_returns(reward, ends)
    if terminated is None:
        terminated = _infer_terminated(reward, ends, cut_off)
    if (terminated & cut_off).any():
        raise ValueError(f"Episode {(terminated & cut_off).argmax()} is terminated and cut_off.")
    gamma = get_discount(ends, discount)
    labels = compute_discounted_returns(reward, ends, terminated, gamma)
    if cut_off.any():
        cap_extrapolation(labels, reward, ends, cut_off, gamma)
    return labels


def _infer_terminated(rewards: np.ndarray, ends: np.ndarray, cut_off: np.ndarray) -> np.ndarray:
    endings = classify_endings(ends)
    endings[cut_off] = Ending.CUT_OFF
    try:
        return infer_endings(None, rewards, ends, endings) == Ending.TERMINATED
    except AmbiguousEndingError as error:
        raise ValueError(
            f"The rewards do not show whether {error.episodes} terminated, and the ranking of "
            "episodes depends on it. Pass terminated=FLAGS, with one flag for each episode."
        ) from None


def _convert_boundaries(episode_ends: ArrayLike, step_count: int) -> np.ndarray:
    values = convert_to_column(episode_ends, "episode_ends")
    if len(values) == step_count and ((values == 0) | (values == 1)).all():
        return compute_ends_from_flags(values)
    return convert_to_ends(values, step_count)
