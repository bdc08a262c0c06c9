"""The timed cases, each with its target speedup over the faster baseline on an H100."""

from typing import NamedTuple


class BenchmarkCase(NamedTuple):
    """A workload and its targets. The four sizes apply only to the "chain" workload."""

    workload: str  # "chain", "step" or "act"
    target_speedup: float
    max_ms: float = float("inf")
    chain_count: int = 2048
    width: int = 128
    depth: int = 2
    step_count: int = 100


CASES = {
    "chain 128": BenchmarkCase("chain", 5, 0.5),
    "chain 256": BenchmarkCase("chain", 5, 0.5, width=256),
    "training step": BenchmarkCase("step", 3),
    "act": BenchmarkCase("act", 5),
    "chain 512x8": BenchmarkCase("chain", 1, width=512, depth=8),
    "65,536 chains 256": BenchmarkCase("chain", 1, chain_count=65536, width=256),
    "65,536 chains 512x8": BenchmarkCase("chain", 1, chain_count=65536, width=512, depth=8),
}
CHAINS_PER_STATE, BATCH_SIZE = 8, 256
# Without a GPU, every case runs at these sizes, which are small enough for Triton's interpreter.
DRY_RUN_CHAIN_SIZES = dict(chain_count=16, width=16, depth=2, step_count=2)
DRY_RUN_MODEL_OPTIONS = dict(encoder=(16,), width=16, chain_steps=2, acting_steps=2)
