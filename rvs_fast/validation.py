"""Argument validation, and errors that carry the names of the options they mention."""

import re
from collections.abc import Iterator, Mapping
from importlib.util import find_spec
from numbers import Integral

_OPTION_MARKUP = re.compile(r"`(?P<text>(?P<name>\w+)(?:=(?P<value>[^`]*))?)`")


class OptionMessage(Exception):
    """Base class of errors and warnings whose message mentions options.

    `str(error)` is the message in Python spelling, without the backticks.

    Args:
        template: The message, with each option in backticks, as `name` or `name=value`.

    Attributes:
        template: The message with its markup, for embedding in another `OptionMessage`.
        options: The names of the marked options, in order of appearance.
    """

    def __init__(self, template: str) -> None:
        self.template = template
        self.options = tuple(match["name"] for match in _OPTION_MARKUP.finditer(template))
        super().__init__(self.format_message({}))

    def format_message(self, flags: Mapping[str, str]) -> str:
        """Spell the marked options as command-line flags.

        Args:
            flags: The flag for an option name (`"held_out"`), or for a name and value that one
                flag stands for (`"resume=True"`). Other options keep their Python spelling.

        Returns:
            The message.
        """

        def format_option(match: re.Match[str]) -> str:
            if match["text"] not in flags and match["name"] in flags:
                return f"{flags[match['name']]} {match['value']}".rstrip()
            return flags.get(match["text"], match["text"])

        return _OPTION_MARKUP.sub(format_option, self.template)


class OptionError(OptionMessage, ValueError):
    """A `ValueError` that mentions options, which the command line prints as flags."""


def check_count(value: object, name: str, minimum: int = 1) -> int:
    """Validate an integer option.

    Args:
        value: The option's value.
        name: The option's name, for the error message.
        minimum: The smallest valid value.

    Returns:
        `value` as an `int`.

    Raises:
        OptionError: If `value` is a bool, is not an integer, or is below `minimum`.
    """
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < minimum:
        option = f"`{name}`" if name.isidentifier() else name
        raise OptionError(f"{option} must be an integer of at least {minimum}, not {value!r}.")
    return int(value)


def check_optional_counts(**counts: object) -> None:
    """Apply `check_count` to each keyword argument that is not None."""
    for name, count in counts.items():
        if count is not None:
            check_count(count, name)


def check_type(value: object, expected_type: type, loader: str) -> None:
    """Validate the type of an argument for which callers often pass a path by mistake.

    Args:
        value: The argument.
        expected_type: Its required type.
        loader: The name of the function that loads one, for the error message.

    Raises:
        ValueError: If `value` is not an `expected_type`.
    """
    if not isinstance(value, expected_type):
        raise ValueError(
            f"Expected a {expected_type.__name__}, not {type(value).__name__}. See {loader}."
        )


def check_installed(module: str, extra: str | None = None) -> None:
    """Check that an optional dependency is importable.

    Args:
        module: Its top-level module.
        extra: The extra of `rvs_fast` that installs it, if any.

    Raises:
        ValueError: If it is missing. The message gives the install command.
    """
    if find_spec(module) is None:
        requirement = f'"rvs_fast[{extra}]"' if extra else module
        raise ValueError(f"This needs the {module} package: pip install {requirement}")


def find_config_differences(
    saved: Mapping[str, object], requested: Mapping[str, object]
) -> Iterator[str]:
    """Compare the settings of a saved run with those that it is asked to resume with.

    Args:
        saved: The saved settings. A key that it lacks was added in a later format, and is skipped.
        requested: The requested settings.

    Yields:
        "name=saved, not requested" for each setting that differs.
    """
    for name, value in requested.items():
        if saved.get(name, value) != value:
            yield f"{name}={saved[name]!r}, not {value!r}"
