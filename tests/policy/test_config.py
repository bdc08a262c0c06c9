"""Options are typed, validated, documented and visible to editors."""

import ast
import inspect
import math
import pydoc
from dataclasses import dataclass, fields
from itertools import pairwise
from typing import Annotated, Literal

import numpy as np
import pytest

import rvs_fast
from rvs_fast.algorithms import ALGORITHMS, ONLINE_ALGORITHMS
from rvs_fast.policy.option_types import Constraint, PositiveInt
from tests.support.generate_stub import STUB_PATH, generate_stub
from tests.support.synthetic_datasets import make_small_model

EVERY_CLASS_NAME = pytest.mark.parametrize("name", (ALGORITHMS | ONLINE_ALGORITHMS).values())


@dataclass(frozen=True, kw_only=True)
class ExternalConfig(rvs_fast.PolicyConfig):
    offset: float = 0.0
    pooling: Literal["mean", "max"] = "mean"
    tag: str | None = None
    size: "PositiveInt | Literal['auto']" = "auto"
    gain: Annotated[float, Constraint("at most 2", lambda x: x <= 2)] = 1.0


@EVERY_CLASS_NAME
def test_help_shows_every_option_with_its_default(name):
    config_class = getattr(rvs_fast, f"{name}Config")
    assert getattr(rvs_fast, name).config_class is config_class
    text = pydoc.render_doc(getattr(rvs_fast, name), renderer=pydoc.plaintext)
    for field in fields(config_class):
        assert f" {field.name}={field.default!r}\n" in text


@EVERY_CLASS_NAME
def test_every_field_has_an_attribute_docstring(name):
    for config_class in getattr(rvs_fast, f"{name}Config").__mro__[:-1]:
        statements = ast.parse(inspect.getsource(config_class)).body[0].body
        for statement, successor in pairwise([*statements, None]):
            if isinstance(statement, ast.AnnAssign):
                assert isinstance(successor, ast.Expr), (config_class, statement.target.id)


def test_stub_matches_exports_and_configs():
    assert STUB_PATH.read_text() == generate_stub(), "Run python -m tests.support.generate_stub."


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("widht", 3),
        ("width", 0),
        ("width", True),
        ("encoder", (8, -1)),
        ("step_size", (1, 2, 3)),
        ("focus", math.inf),
        ("eta", math.nan),
        ("with_returns", 1),
        ("learning_rate", None),
        ("preset", "unknown"),
    ],
)
def test_error_carries_the_option_name(name, value):
    with pytest.raises(rvs_fast.OptionError) as raised:
        make_small_model(**{name: value})
    assert raised.value.options == (name,)


def test_numpy_scalars_and_lists_are_converted():
    config = rvs_fast.IRvSConfig(width=np.int64(8), focus=np.float32(2), step_size=[1, 2])
    assert repr((config.width, config.focus, config.step_size)) == "(8, 2.0, (1.0, 2.0))"


def test_external_config_accepts_valid_values():
    options = dict(offset=-1.0, pooling="max", tag="baseline", size=3, gain=-5.0)
    config = ExternalConfig(**options)
    assert {name: getattr(config, name) for name in options} == options


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("offset", math.nan, "finite"),
        ("pooling", "sum", "one of"),
        ("tag", 1, "a str"),
        ("size", 0, "positive"),
        ("gain", 3, "at most 2"),
    ],
)
def test_external_config_rejects_invalid_values(name, value, message):
    with pytest.raises(rvs_fast.OptionError, match=f"{name} must be {message}"):
        ExternalConfig(**{name: value})
