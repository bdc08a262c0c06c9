"""UBER's options."""

from dataclasses import dataclass

from rvs_fast.policy.online_policy import OnlineConfig
from rvs_fast.policy.option_types import (
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
)


@dataclass(frozen=True, kw_only=True)
class UBERConfig(OnlineConfig):
    """The options of `UBER`."""

    online_steps: PositiveInt = 50_000
    """The default length of `fit_online`, in environment steps."""
    behaviours: NonNegativeInt = 16
    """The number of behaviors to extract from the dataset, each for its own random reward."""
    temperature: PositiveFloat = 0.1
    """Exploration samples a candidate in proportion to exp(Q / temperature), in reward units."""
    noise: PositiveFloat = 0.1
    """The standard deviation of exploration noise, for actions scaled to [−1, 1]."""
    imitation: NonNegativeFloat = 0.4
    """The weight of the actor's loss for cloning buffer actions that the critic rates above its
    own. At 0, the actor exploits the errors of an untrained critic."""
