"""The chain uses int16 gradients only when the caller opts in."""

import pytest
import torch
from problems import make_random_problem

import rvs_fast
from rvs_fast import ops
from rvs_fast.ops import cpu
from tests.support.synthetic_datasets import fit_quickly, have_equal_weights, make_random_dataset

requires_simd = pytest.mark.skipif(
    cpu.INSTRUCTION_SETS[0] == "portable", reason="the portable build never selects int16"
)


def run_chain(problem, step_count, form=None, **options):
    with cpu.force(form=form):
        return ops.langevin(*problem, ops.schedule(step_count, 0.05), seed=0, **options).points


@pytest.mark.parametrize(("dim", "width", "step_count"), [(7, 128, 16), (3, 256, 100)])
def test_long_chains_are_float32_by_default(dim, width, step_count):
    problem = make_random_problem(8, 8, dim, width, 2)
    actual = run_chain(problem, step_count)
    assert torch.equal(actual, run_chain(problem, step_count, "incremental"))
    assert (actual - run_chain(problem, step_count, backend="reference")).abs().median() < 1e-6


@requires_simd
def test_int16_is_selected_by_precision_or_by_force():
    problem = make_random_problem(8, 8, 7, 128, 2)
    actual = run_chain(problem, 16, precision="int16")
    assert torch.equal(actual, run_chain(problem, 16, "fixed-point"))
    assert not torch.equal(actual, run_chain(problem, 16))
    assert torch.equal(
        run_chain(problem, 16, "incremental", precision="int16"), run_chain(problem, 16)
    )


def test_unknown_precision_raises():
    with pytest.raises(ValueError, match='precision must be "float32" or "int16", not \'fp16\''):
        run_chain(make_random_problem(1, 1, 2, 16, 2), 1, precision="fp16")


@pytest.mark.parametrize("form", ["incremental", "fixed-point"])
def test_sample_and_paper_preset_are_float32(form):
    data = make_random_dataset()

    def train_and_sample():
        model = rvs_fast.IRvS.from_dataset(data, seed=0, preset="paper", width=128, depth=2)
        untrained_samples = model.sample(data.observations[:4], seed=0)[0]
        fit_quickly(model, data, 2)
        return model, untrained_samples

    model, samples = train_and_sample()
    with cpu.force(form=form):
        forced_model, forced_samples = train_and_sample()
    is_float32 = form == "incremental"
    assert (samples == forced_samples).all() == is_float32
    assert have_equal_weights(model, forced_model) == is_float32
