"""Type annotations for options, and the validation that they imply."""

import math
from collections.abc import Callable, Sequence
from numbers import Integral, Real
from types import UnionType
from typing import Annotated, Any, Literal, NamedTuple, Union, get_args, get_origin

from rvs_fast.validation import OptionError


class Constraint(NamedTuple):
    """`Annotated` metadata that restricts the values of a numeric option.

    Attributes:
        description: Completes the error message "<option> must be ...".
        accepts: Returns whether a value is valid.
    """

    description: str
    accepts: Callable[[float], bool]


PositiveInt = Annotated[int, Constraint("positive", lambda x: x > 0)]
NonNegativeInt = Annotated[int, Constraint("positive or 0", lambda x: x >= 0)]
PositiveFloat = Annotated[float, Constraint("positive and finite", lambda x: 0 < x < math.inf)]
NonNegativeFloat = Annotated[
    float, Constraint("positive or 0, and finite", lambda x: 0 <= x < math.inf)
]
Fraction = Annotated[float, Constraint("above 0 and at most 1", lambda x: 0 < x <= 1)]
ProperFraction = Annotated[float, Constraint("below 1 and above 0", lambda x: 0 < x < 1)]
Discount = Annotated[float, Constraint("below 1 and at least 0", lambda x: 0 <= x < 1)]
Temperature = Annotated[float, Constraint("positive, or math.inf for no tilt", lambda x: x > 0)]

_FINITE = Constraint("finite", math.isfinite)


def validate_option(
    name: str, value: Any, annotation: Any, constraints: Sequence[Constraint] = ()
) -> Any:
    """Validate an option against its annotation.

    Args:
        name: The option's name.
        value: Its value.
        annotation: A class, or a union, tuple, `Literal` or `Annotated` type.
        constraints: Restrictions on a number. With none, it must be finite.

    Returns:
        The value, with NumPy scalars converted to Python's and lists to tuples.

    Raises:
        OptionError: If the value has another type, or violates a constraint.
    """
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is Annotated:
        constraints = [each for each in arguments[1:] if isinstance(each, Constraint)]
        return validate_option(name, value, arguments[0], constraints)
    if origin in (Union, UnionType):
        errors = []
        for member in arguments:
            try:
                return validate_option(name, value, member, constraints)
            except OptionError as error:
                errors.append(error)
        raise errors[0]
    if origin is tuple:
        is_variadic = arguments[-1] is Ellipsis
        is_valid = isinstance(value, list | tuple) and (is_variadic or len(value) == len(arguments))
        _require(
            is_valid, name, "a tuple" if is_variadic else f"a tuple of {len(arguments)}", value
        )
        return tuple(
            validate_option(name, item, arguments[0 if is_variadic else index])
            for index, item in enumerate(value)
        )
    if annotation in (int, float):
        number_type, noun = (Integral, "an integer") if annotation is int else (Real, "a number")
        _require(isinstance(value, number_type) and not isinstance(value, bool), name, noun, value)
        value = annotation(value)
        for constraint in constraints or [_FINITE]:
            _require(constraint.accepts(value), name, constraint.description, value)
    elif origin is Literal:
        _require(value in arguments, name, f"one of {arguments}", value)
    elif annotation is not Any and isinstance(expected_type := origin or annotation, type):
        _require(isinstance(value, expected_type), name, f"a {expected_type.__name__}", value)
    return value


def _require(condition: bool, name: str, description: str, value: Any) -> None:
    if not condition:
        raise OptionError(f"`{name}` must be {description}, not {value!r}.")
