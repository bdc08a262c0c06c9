"""Only `rvs_fast.graphs` may use torch's private API."""

import ast
import re
from pathlib import Path

import pytest
import torch

PACKAGE_DIRECTORY = Path(__file__).parents[1] / "rvs_fast"
TORCH_PATH = re.compile(r"(from |import )?torch\b[\w., ]*")
TORCH_MEMBERS = {*dir(torch.Tensor), *dir(torch.nn.Module())}


def is_private(name):
    return name.startswith("_") and not name.endswith("__")


def find_private_torch_names(source):
    """Return each private name that is imported from torch or is a member of its core classes."""
    names = set()
    for node in ast.walk(ast.parse(source)):
        is_import_or_attribute = isinstance(node, ast.Import | ast.ImportFrom | ast.Attribute)
        if is_import_or_attribute and TORCH_PATH.fullmatch(text := ast.unparse(node)):
            names.update(re.findall(r"\w+", text))
        if isinstance(node, ast.Attribute | ast.FunctionDef):
            name = node.attr if isinstance(node, ast.Attribute) else node.name
            names.update({name} & TORCH_MEMBERS)
    return sorted(filter(is_private, names))


def test_private_torch_names_occur_only_in_graphs():
    violations = {
        str(path.relative_to(PACKAGE_DIRECTORY)): names
        for path in PACKAGE_DIRECTORY.rglob("*.py")
        if not path.is_relative_to(PACKAGE_DIRECTORY / "graphs")
        and (names := find_private_torch_names(path.read_text()))
    }
    assert violations == {}


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("from torch.utils._pytree import tree_leaves", ["_pytree"]),
        ("import torch._dynamo", ["_dynamo"]),
        ("torch._foreach_lerp_(a, b, 0.1)", ["_foreach_lerp_"]),
        ("module._parameters", ["_parameters"]),
        ("class A:\n    def _apply(self): ...", ["_apply"]),
        ("torch.relu(self._own_helper(x)).__class__", []),
    ],
)
def test_detector_finds_each_kind_of_use(source, expected):
    assert find_private_torch_names(source) == expected
