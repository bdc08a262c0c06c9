"""Fused operations for energy models. Nothing here knows about reinforcement learning."""

from rvs_fast.ops.head import EnergyHead
from rvs_fast.ops.infonce import infonce
from rvs_fast.ops.langevin import Samples, langevin, schedule

__all__ = ["EnergyHead", "Samples", "infonce", "langevin", "schedule"]
