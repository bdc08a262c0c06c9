"""A dataset's action space, and the conversion of its actions to and from a model's encoding."""

import math
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from rvs_fast.validation import OptionError

# A model scores every discrete action in each training step, so its cost grows with this count.
MAX_DISCRETE_ACTIONS = 4096

_KINDS = ("Box", "Discrete", "MultiDiscrete", "MultiBinary")
_DTYPES = ("float32", "int8", "uint8", "int16", "int32", "int64")


@dataclass(frozen=True)
class ActionSpace:
    """A Gymnasium-style action space that `dataclasses.asdict` makes JSON-serializable.

    A model sees each action in one of two encodings. `Discrete` actions are an index from 0. So
    are `MultiDiscrete` and `MultiBinary` actions, in row-major order, if they have at most
    `MAX_DISCRETE_ACTIONS` combinations. All other actions are a flat float vector, which `decode`
    rounds if `dtype` is an integer type.

    Attributes:
        kind: "Box", "Discrete", "MultiDiscrete" or "MultiBinary".
        shape: The shape of one action in the environment; `()` for "Discrete".
        counts: The number of values of each flattened component; empty for "Box".
        starts: The smallest value of each flattened component; empty for "Box".
        dtype: The name of the dtype of decoded actions.
    """

    kind: str
    shape: tuple[int, ...]
    counts: tuple[int, ...] = ()
    starts: tuple[int, ...] = ()
    dtype: str = "float32"

    def __post_init__(self) -> None:
        component_count = 0 if self.kind == "Box" else math.prod(self.shape)
        if not (
            self.kind in _KINDS
            and self.dtype in _DTYPES
            and all(type(value) is int for value in (*self.shape, *self.counts, *self.starts))
            and min((*self.shape, *self.counts), default=1) >= 1
            and len(self.counts) == len(self.starts) == component_count
        ):
            raise ValueError(
                f"{self!r:.200} is invalid. kind must be one of {_KINDS} and dtype one of "
                f"{_DTYPES}; shape and counts must hold positive integers, with one count and "
                "one start for each discrete component."
            )

    @classmethod
    def box(cls, shape: Sequence[int], dtype: Any = "float32") -> Self:
        """Create a `Box` space. Actions are rounded on decoding if `dtype` is an integer type."""
        return cls("Box", _convert_to_integers(shape), dtype=_get_decoded_dtype(dtype))

    @classmethod
    def discrete(cls, count: int, start: int = 0) -> Self:
        """Create a `Discrete` space of the integers from `start` to `start + count - 1`."""
        if count > MAX_DISCRETE_ACTIONS:  # Not in `__post_init__`: a saved policy may have more.
            raise OptionError(
                f"`num_actions` is {count}, but at most {MAX_DISCRETE_ACTIONS} discrete actions "
                "are supported. Renumber the actions that occur, or pass `discrete=False`."
            )
        return cls("Discrete", (), (int(count),), (int(start),), "int64")

    @classmethod
    def multi_discrete(cls, counts: Any, starts: Any = 0, dtype: Any = "int64") -> Self:
        """Create a `MultiDiscrete` space whose actions have the shape of `counts`."""
        shape = np.shape(counts)
        flat_starts = _convert_to_integers(np.broadcast_to(starts, shape))
        flat_counts = _convert_to_integers(counts)
        return cls("MultiDiscrete", shape, flat_counts, flat_starts, _get_decoded_dtype(dtype))

    @classmethod
    def multi_binary(cls, shape: int | Sequence[int]) -> Self:
        """Create a `MultiBinary` space."""
        sizes = _convert_to_integers(shape)
        return cls("MultiBinary", sizes, (2,) * math.prod(sizes), (0,) * math.prod(sizes), "int8")

    @classmethod
    def from_dict(cls, fields: Mapping[str, Any]) -> Self:
        """Invert `dataclasses.asdict`, also after a round trip through JSON."""
        shape, counts, starts = (tuple(fields[name]) for name in ("shape", "counts", "starts"))
        return cls(fields["kind"], shape, counts, starts, fields["dtype"])

    @classmethod
    def from_gymnasium(cls, space: Any) -> Self:
        """Convert a Gymnasium space.

        Raises:
            ValueError: If `space` is not a Box, Discrete, MultiDiscrete or MultiBinary.
        """
        from gymnasium import spaces

        match space:
            case spaces.Box():
                return cls.box(space.shape, space.dtype)
            case spaces.Discrete():
                return cls.discrete(int(space.n), int(space.start))
            case spaces.MultiDiscrete():
                return cls.multi_discrete(space.nvec, space.start, space.dtype)
            case spaces.MultiBinary():
                return cls.multi_binary(space.shape)
        raise ValueError(
            f"action_space must be a Gymnasium {', '.join(_KINDS)} space, not {space!r:.80}."
        )

    @property
    def num_actions(self) -> int | None:
        """The number of indices, or None if actions are encoded as float vectors."""
        if self.kind == "Discrete":
            return self.counts[0]
        combination_count = 1
        for count in self.counts:
            combination_count *= count
            if combination_count > MAX_DISCRETE_ACTIONS:
                return None
        return combination_count if self.counts else None

    @property
    def action_dim(self) -> int | None:
        """The length of an encoded vector, or None if actions are encoded as indices."""
        return math.prod(self.shape) if self.num_actions is None else None

    @property
    def is_identity(self) -> bool:
        """Whether `decode` returns its input unchanged, so that a caller can skip it."""
        if self.kind == "Discrete":
            return self.starts == (0,)
        return len(self.shape) == 1 and self.dtype == "float32"

    def encode(self, actions: np.ndarray) -> np.ndarray:
        """Convert environment actions to the model's encoding.

        Args:
            actions: `[steps, *shape]`, or the same values flattened to `[steps, size]`.

        Returns:
            int64 `[steps]` if `num_actions` is set, and floats `[steps, action_dim]` otherwise.

        Raises:
            ValueError: If an action has the wrong size, or is outside a discrete space.
        """
        if math.prod(actions.shape[1:]) != math.prod(self.shape):
            raise ValueError(
                f"Each action has shape {actions.shape[1:]}, but the {self.kind} action space "
                f"has shape {self.shape}."
            )
        components = actions.reshape(len(actions), math.prod(self.shape))
        if self.counts:
            self._validate_components(components)
        if self.num_actions is None:
            return components if components.dtype.kind == "f" else components.astype(np.float32)
        if self.is_identity:
            return components[:, 0].astype(np.int64, copy=False)
        return (components.astype(np.int64) - self.starts) @ np.array(self._compute_strides())

    def decode(self, encoded: Any) -> Any:
        """Convert a model's output to environment actions.

        Every constant is a Python scalar, so graph capture and ONNX export can trace this.

        Args:
            encoded: A NumPy array or a tensor: int64 `[*batch]` if `num_actions` is set, and
                floats `[*batch, action_dim]` otherwise.

        Returns:
            The same type of array, `[*batch, *shape]`.
        """
        if self.is_identity:
            return encoded
        if self.kind == "Discrete":
            return encoded + self.starts[0]
        # A tensor implies that torch is loaded. Reading a dataset must not import it.
        library: Any = np if isinstance(encoded, np.ndarray | np.generic) else sys.modules["torch"]
        if self.num_actions is not None:
            terms = zip(self._compute_strides(), self.counts, self.starts, strict=True)
            components = [encoded // stride % count + start for stride, count, start in terms]
            encoded = library.stack(components, -1)
        elif self.counts:
            components = [
                encoded[..., index].round().clip(start, start + count - 1)
                for index, (count, start) in enumerate(zip(self.counts, self.starts, strict=True))
            ]
            encoded = library.stack(components, -1)
        elif self.dtype != "float32":
            encoded = encoded.round()
        actions = encoded.reshape((*encoded.shape[:-1], *self.shape))
        if self.dtype == "float32":
            return actions
        dtype = getattr(library, self.dtype)
        return actions.astype(dtype) if library is np else actions.to(dtype)

    def _compute_strides(self) -> list[int]:
        return [math.prod(self.counts[index + 1 :]) for index in range(len(self.counts))]

    def _validate_components(self, components: np.ndarray) -> None:
        low = np.array(self.starts)
        high = low + self.counts - 1
        invalid = (components < low) | (components > high)
        if components.dtype.kind == "f":
            invalid |= components != components.round()
        if invalid.any():
            row, column = np.argwhere(invalid)[0]
            index = f"{row}, {column}" if self.shape else row
            raise OptionError(
                f"actions[{index}] is {components[row, column]}, but discrete actions are whole "
                f"numbers from {low[column]} to {high[column]}. Give their count with "
                "`num_actions=N` or their range with `action_space=SPACE`, or pass "
                "`discrete=False`."
            )


def _convert_to_integers(values: Any) -> tuple[int, ...]:
    return tuple(int(value) for value in np.ravel(values))


def _get_decoded_dtype(dtype: Any) -> str:
    """Models compute in float32, and torch has no arithmetic for the wider unsigned types."""
    dtype = np.dtype(dtype)
    if dtype.kind == "f":
        return "float32"
    return dtype.name if dtype.name in _DTYPES else "int64"
