"""The algorithms, and their registry. Importing this package loads neither them nor torch."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rvs_fast.policy.base import Policy

# Class names, by the name in saved files and on the command line, which is also the module's.
D2D_ALGORITHMS = {"bc": "BC", "rwr": "RWR", "rcp": "RCP", "rbc": "RBC", "irvs": "IRvS"}
ALGORITHMS = D2D_ALGORITHMS | {"iql": "IQL", "vem": "VEM", "lpd": "LPD"}
ONLINE_ALGORITHMS = {"uber": "UBER", "mscp": "MSCP"}


def get_algorithm_class(name: str) -> "type[Policy]":
    """Import the built-in algorithm `name`, such as "irvs".

    Raises:
        ValueError: If there is no such algorithm.
    """
    class_names = ALGORITHMS | ONLINE_ALGORITHMS
    if name not in class_names:
        raise ValueError(f"There is no algorithm {name!r}. Choose from {', '.join(class_names)}.")
    return getattr(import_module(f"{__name__}.{name}"), class_names[name])
