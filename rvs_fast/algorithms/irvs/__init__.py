"""Implicit RvS."""

from rvs_fast.algorithms.irvs.config import IRvSConfig
from rvs_fast.algorithms.irvs.model import IRvS

__all__ = ["IRvS", "IRvSConfig"]
