"""UBER: unsupervised behavior extraction (Hu et al., 2023)."""

from rvs_fast.algorithms.uber.config import UBERConfig
from rvs_fast.algorithms.uber.model import UBER

__all__ = ["UBER", "UBERConfig"]
