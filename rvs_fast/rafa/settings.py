"""Search parameters and per-task budgets."""

from dataclasses import asdict, dataclass, replace
from typing import Any, Self

from rvs_fast.validation import check_count


@dataclass(frozen=True)
class Settings:
    """Search parameters and budgets of one task.

    Args:
        proposals: Maximum number of actions expanded from each search state.
        beam: Beam width B, the number of paths kept at each depth.
        depth: Search depth U, in actions.
        discount: Factor in (0, 1] applied to a state's value for each level of depth.
        steps: Maximum number of steps per trial. A search that finds no action counts as one.
        trials: Maximum number of trials.
        max_calls: Maximum number of model calls over all trials.

    Raises:
        ValueError: If a count is not a positive integer or `discount` is out of range.
    """

    proposals: int = 2
    beam: int = 4
    depth: int = 2
    discount: float = 0.9
    steps: int = 20
    trials: int = 1
    max_calls: int = 2000

    def __post_init__(self) -> None:
        for name, value in asdict(self).items():
            if name != "discount":
                object.__setattr__(self, name, check_count(value, name))
        if not isinstance(self.discount, int | float) or not 0 < self.discount <= 1:
            raise ValueError(f"discount must be in (0, 1], not {self.discount!r}.")

    def replace(self, **overrides: Any) -> Self:
        """Copy the settings with some fields replaced.

        Args:
            **overrides: New values, by field name.

        Returns:
            The validated copy.

        Raises:
            ValueError: If a name is unknown or a value is invalid.
        """
        if unknown := overrides.keys() - asdict(self).keys():
            raise ValueError(f"Unknown setting {min(unknown)}. Expected {', '.join(asdict(self))}.")
        return replace(self, **overrides)
