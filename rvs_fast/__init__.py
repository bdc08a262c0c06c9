"""Offline reinforcement learning via supervised learning.

Public names are imported on first use, so importing this package does not load torch.
`__init__.pyi` declares them for editors and type checkers.
"""

from importlib import import_module
from typing import Any

_EXPORTS = {
    "algorithms.bc": ("BC", "BCConfig"),
    "algorithms.iql": ("IQL", "IQLConfig"),
    "algorithms.irvs": ("IRvS", "IRvSConfig"),
    "algorithms.loading": ("load_policy",),
    "algorithms.lpd": ("LPD", "LPDConfig"),
    "algorithms.mscp": ("MSCP", "MSCPConfig"),
    "algorithms.rbc": ("RBC", "RBCConfig"),
    "algorithms.rcp": ("RCP", "RCPConfig"),
    "algorithms.rwr": ("RWR", "RWRConfig"),
    "algorithms.uber": ("UBER", "UBERConfig"),
    "algorithms.vem": ("VEM", "VEMConfig"),
    "data.dataset": ("Dataset",),
    "data.labels": ("return_labels",),
    "data.load": ("load_dataset",),
    "evaluation.evaluate": ("evaluate",),
    "experiments.compare": ("compare",),
    "experiments.tune_eta": ("tune_eta",),
    "integrations.onnx": ("export_onnx",),
    "policy.base": ("Policy",),
    "policy.config": ("PolicyConfig",),
    "relabeling.share_data": ("share_data",),
    "relabeling.value_labels": ("value_labels",),
    "training.offline": ("fit",),
    "training.online": ("fit_online",),
    "validation": ("OptionError",),
}
_LAZY_IMPORTS = {name: module for module, names in _EXPORTS.items() for name in names}
_SUBPACKAGES = ("ops", "rafa")
__all__ = list(_LAZY_IMPORTS)


def __getattr__(name: str) -> Any:
    if name in _SUBPACKAGES:
        return import_module(f"rvs_fast.{name}")
    if name in _LAZY_IMPORTS:
        return getattr(import_module(f"rvs_fast.{_LAZY_IMPORTS[name]}"), name)
    raise AttributeError(f"module 'rvs_fast' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, *_SUBPACKAGES]
