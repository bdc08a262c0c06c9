"""The Langevin chain, including noise generation."""

import math
from functools import partial
from importlib.util import find_spec

import numpy as np
import pytest
import torch

from benchmarks.workloads import HeadSpec
from rvs_fast import ops
from rvs_fast.ops import cpu

# (chain_count, step_count, spec)
HEADLINE_CASE = (2048, 100, HeadSpec())
CASES = [
    (2048, 100, HeadSpec(width=256)),
    (2048, 20, HeadSpec()),
    (16, 100, HeadSpec()),
    (2048, 20, HeadSpec(dim=29)),
    (1000, 20, HeadSpec(dim=5, width=100, depth=4)),
]
WIDE_CASES = [
    (1, 100, HeadSpec()),
    (65536, 20, HeadSpec()),
    (2048, 100, HeadSpec(trained=False)),
    (2048, 20, HeadSpec(width=256)),
    (2048, 20, HeadSpec(dim=2, width=64)),
    (2048, 20, HeadSpec(dim=64, trained=False)),
    (2048, 20, HeadSpec(depth=3)),
    (1000, 20, HeadSpec(width=512, trained=False)),
    (1000, 20, HeadSpec(depth=8, trained=False)),
    (200, 20, HeadSpec(dim=13, width=500, depth=5, trained=False)),
]


def build_chain(chain_count, step_count, spec):
    """Bind `ops.langevin` to its inputs, with up to 8 chains per state."""
    inputs = spec.build_inputs(math.ceil(chain_count / 8), min(chain_count, 8))
    return partial(ops.langevin, *inputs, ops.schedule(step_count, (1.0, 0.1)), backend="cpu")


def build_variants(title, chain):
    """Return the callables to time, by title: float32, and int16 if these shapes would use it."""
    _, context, init, schedule = chain.args
    form = cpu.select_chain_form(context.shape, init.shape, len(schedule), False, allow_int16=True)
    precisions = ["float32", "int16"] if form == "fixed-point" else ["float32"]
    return {f"{title}, {name}": partial(chain, precision=name) for name in precisions}


def compare_chains(run_comparison, title, chain, baselines):
    # Each library generates its own noise, so agreement is checked on the mean final energy.
    head, context, init, schedule = chain.args
    chain_count = init.shape[:2].numel()

    def sample_final_energies(function):
        call_count = math.ceil(100 / chain_count)
        return np.concatenate([np.ravel(function()[1]) for _ in range(call_count)])

    expected = sample_final_energies(chain)
    energy_decrease = head(context, init).mean().item() - expected.mean()
    tolerance = 0.05 * abs(energy_decrease) + 4 * expected.std() / math.sqrt(expected.size / 2)
    variants = build_variants(title, chain)
    for name, function in (variants | baselines).items():
        assert abs(sample_final_energies(function).mean() - expected.mean()) < tolerance, name
    run_comparison(variants, baselines, (chain_count * len(schedule), "chain steps"))


@pytest.mark.parametrize(
    "case",
    [
        pytest.param(HEADLINE_CASE, marks=pytest.mark.headline),
        *CASES,
        *(pytest.param(case, marks=pytest.mark.wide) for case in WIDE_CASES),
    ],
    ids=str,
)
def test_langevin(run_comparison, build_baselines, case):
    chain_count, step_count, spec = case
    chain = build_chain(*case)
    title = f"Chain: {chain_count:,} × {step_count} steps, {spec}"
    compare_chains(run_comparison, title, chain, build_baselines("build_langevin", *chain.args))


def test_unclipped_langevin(run_comparison, missing_baselines):
    if not find_spec("torchebm"):
        missing_baselines["torchebm"] = "install the extra 'bench'"
        pytest.skip("torchebm is not installed")
    from benchmarks.baselines import torchebm_baseline

    inputs, step_count, step_size = HeadSpec().build_inputs(256, 8), 100, 0.05
    schedule = ops.schedule(step_count, step_size)
    chain = partial(ops.langevin, *inputs, schedule, clip=math.inf, backend="cpu")
    baselines = {"torchebm": torchebm_baseline.build_langevin(*inputs, step_count, step_size)}
    title = f"Unclipped chain: 2,048 × {step_count} steps, {HeadSpec()}"
    compare_chains(run_comparison, title, chain, baselines)


@pytest.mark.parametrize("precision", ["float32", "int16"])
def test_thread_scaling(run_comparison, precision):
    chain, original_thread_count = build_chain(*HEADLINE_CASE), torch.get_num_threads()

    def run_chain(thread_count):
        torch.set_num_threads(thread_count)
        chain(precision=precision)
        torch.set_num_threads(original_thread_count)

    variants = {f"Chain on 2 threads, {precision}": partial(run_chain, 2)}
    baselines = {"1 thread": partial(run_chain, 1)}
    run_comparison(variants, baselines, (2048 * 100, "chain steps"), repetitions=15)


@pytest.mark.parametrize("step_count", [20, 2000])
def test_peak_memory(run_comparison, step_count):
    chain = build_chain(2048, step_count, HeadSpec())
    variants = build_variants(f"Chain of {step_count:,} steps", chain)
    run_comparison(variants, {}, (2048 * step_count, "chain steps"), repetitions=3)
