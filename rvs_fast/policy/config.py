"""The base class of each algorithm's options, which are saved with its weights."""

import math
from dataclasses import asdict, dataclass, fields
from numbers import Real
from typing import Any, ClassVar, Self, get_type_hints

from rvs_fast.policy.option_types import (
    NonNegativeFloat,
    PositiveFloat,
    PositiveInt,
    Temperature,
    validate_option,
)
from rvs_fast.validation import OptionError

_MIN_EPOCH_LIMITED_STEPS = 1000
# Beyond this the tilt is already an argmax, and float32 would eventually overflow.
_MAX_INVERSE_TEMPERATURE = 1e6


@dataclass(frozen=True, kw_only=True)
class PolicyConfig:
    """The options of every algorithm. Each is validated against its type annotation.

    Raises:
        OptionError: If an option is invalid.
    """

    presets: ClassVar[dict[str, dict[str, Any]]] = {}
    """Named sets of options, selected with `preset=`."""

    encoder: tuple[PositiveInt, ...] = ()
    """The sizes of the layers that see only the observation."""
    width: PositiveInt = 256
    """The size of each hidden layer after the encoder."""
    depth: PositiveInt = 2
    """The number of hidden layers after the encoder."""
    eta: Temperature | None = None
    """The temperature η of the tilt exp(G/η), for G scaled to [−1, 1]. None derives it from the
    dataset, and `math.inf` disables the tilt."""
    mode_radius: NonNegativeFloat = 0.7
    """A greedy action averages the candidates in the best one's mode, up to about this distance in
    actions scaled to [−1, 1]. 0 takes the best candidate."""
    learning_rate: PositiveFloat = 2e-3
    """The default peak learning rate of `fit`."""
    training_steps: PositiveInt = 8000
    """The default number of updates of `fit`. Passing it disables the default `most_epochs`."""
    most_epochs: PositiveFloat | None = None
    """Limits the default run to this many epochs, but not below 1,000 steps. On a small dataset,
    a longer run memorizes which initial states led to high returns."""

    def __post_init__(self) -> None:
        annotations = get_type_hints(type(self), include_extras=True)
        for field in fields(self):
            value = validate_option(field.name, getattr(self, field.name), annotations[field.name])
            object.__setattr__(self, field.name, value)

    @classmethod
    def from_options(cls, preset: str | None, options: dict[str, Any]) -> Self:
        """Build a config from a preset and keyword options.

        Args:
            preset: A key of `presets`, or None.
            options: Values that override the preset and the defaults.

        Returns:
            The config.

        Raises:
            OptionError: If the preset or an option is unknown, or a value is invalid.
        """
        if preset is not None and preset not in cls.presets:
            raise OptionError(
                f"There is no `preset` {preset!r}. This algorithm has {[*cls.presets]}."
            )
        names = [field.name for field in fields(cls)]
        if unknown := [name for name in options if name not in names]:
            # Not marked up, or the command line could print an unrelated flag of that name.
            error = OptionError(f"Unknown option {unknown[0]!r}. Choose from {', '.join(names)}.")
            error.options = (unknown[0],)
            raise error
        if "training_steps" in options:
            options = {"most_epochs": None} | options
        return cls(**(cls.presets[preset] if preset else {}) | options)

    @property
    def hidden_sizes(self) -> tuple[int, ...]:
        """The sizes of all hidden layers, the encoder's included."""
        return (*self.encoder, *[self.width] * self.depth)

    def compute_step_count(self, row_count: int, batch_size: int) -> int:
        """Compute the default number of updates for a dataset of `row_count` steps."""
        limit = math.inf if self.most_epochs is None else self.most_epochs * row_count / batch_size
        return int(min(self.training_steps, max(limit, _MIN_EPOCH_LIMITED_STEPS)))

    def replace_eta(self, eta: float | None) -> dict[str, Any]:
        """Return these options as keywords, with the tilt determined by `eta` alone."""
        return asdict(self) | {"eta": eta}


def compute_inverse_temperature(eta: float) -> float:
    """Compute 1/η, capped at 1e6.

    Raises:
        OptionError: If `eta` is not a positive number.
    """
    if not isinstance(eta, Real) or not eta > 0:
        raise OptionError(f"`eta` must be positive, or math.inf for no tilt, not {eta!r}.")
    return min(1 / float(eta), _MAX_INVERSE_TEMPERATURE)
