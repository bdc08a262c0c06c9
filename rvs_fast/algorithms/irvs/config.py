"""The options of IRvS."""

from dataclasses import dataclass
from typing import Any, ClassVar

from rvs_fast.policy.config import PolicyConfig
from rvs_fast.policy.option_types import (
    Fraction,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
)
from rvs_fast.validation import OptionError


@dataclass(frozen=True, kw_only=True)
class IRvSConfig(PolicyConfig):
    """The options of `IRvS`."""

    presets: ClassVar[dict[str, dict[str, Any]]] = {
        "paper": dict(
            encoder=(),
            negatives=0,
            joint_negatives=8,
            joint_weight=1.0,
            focus=0.0,
            guidance=0.0,
            chain_steps=100,
            step_size=(0.1, 0.1),
            acting_steps=100,
            acting_step_size=(0.1, 0.1),
            mode_radius=0.0,
            ceiling=None,
            eta=1.0,
            learning_rate=1e-3,
        )
    }
    """The preset "paper" follows the paper's Algorithm 2."""

    encoder: tuple[PositiveInt, ...] = (256, 256)
    """The sizes of the layers that see only the observation, and run once per state."""
    width: PositiveInt = 128
    """The size of each hidden layer of the energy head, which runs at every chain step."""
    learning_rate: PositiveFloat = 4e-3
    """The default peak learning rate of `fit`."""
    with_returns: bool = True
    """False omits G, which gives implicit behavior cloning."""
    negatives: NonNegativeInt = 4
    """The number of negative chains over the action, with G fixed at its label."""
    joint_negatives: NonNegativeInt = 1
    """The number of negative chains over action and G, for a second InfoNCE term."""
    joint_weight: PositiveFloat = 0.3
    """The weight of that second term."""
    focus: NonNegativeFloat = 5.0
    """The first term samples steps in proportion to exp(focus·G). That leaves p(a | s, G)
    unchanged, and oversamples the high returns that inference conditions on."""
    guidance: NonNegativeFloat = 2.0
    """The weight of an auxiliary regression of the action on the encoder's features, which trains
    them much faster than InfoNCE does. Acting does not use its prediction."""
    chain_steps: PositiveInt = 10
    """The number of Langevin steps in a training chain."""
    step_size: tuple[PositiveFloat, PositiveFloat] = (1.0, 0.1)
    """The first and last step size α of a training or sampling chain."""
    acting_chains: PositiveInt = 32
    """The number of chains for a greedy action, in antithetic pairs."""
    acting_steps: PositiveInt = 20
    """The number of Langevin steps in a chain of `act`."""
    acting_step_size: tuple[PositiveFloat, PositiveFloat] = (0.8, 0.2)
    """The first and last step size α of a greedy chain."""
    ceiling: Fraction | None = 0.99
    """The tilt cannot raise G above this quantile of p(G | s)·exp(2.5·G). None sets no limit."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.negatives + self.joint_negatives == 0:
            raise OptionError("InfoNCE needs `negatives` or `joint_negatives` to be at least 1.")
