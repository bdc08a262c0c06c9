"""Training steps through a graph, on a GPU or under Triton's interpreter."""

import contextlib
import copy

import pytest
import torch
import torch.distributed as dist
from torch import nn

import rvs_fast
from rvs_fast.training.batches import BatchSampler
from rvs_fast.training.graphed_step import GraphedStep
from rvs_fast.training.step import TrainingStep
from tests.support.small_policies import (
    both_action_types,
    every_algorithm,
    make_small_dataset,
    make_small_policy,
)
from tests.support.triton_interpreter import interpret_kernels


class EagerStep(TrainingStep):
    def get_learning_rate(self, step):
        """Round to float32, as on the device: Adam amplifies rounding in near-zero gradients."""
        return torch.tensor(super().get_learning_rate(step)).item()


def make_step(step_class, model, parallel=None):
    batches = BatchSampler(model, make_small_dataset(model.spaces.discrete), 4)
    return step_class(model, batches.sample, 0.01, 20, parallel)


def run_steps(step, step_indices, seed=1):
    torch.manual_seed(seed)
    return torch.stack([step(index).clone() for index in step_indices])


def assert_same_training(graphed, eager, step_indices, seed=1):
    actual, expected = (
        (run_steps(s, step_indices, seed), s.objective.state_dict()) for s in (graphed, eager)
    )
    torch.testing.assert_close(actual, expected, atol=1e-4, rtol=1e-4)


def make_graphed_and_eager_steps(model):
    return make_step(GraphedStep, model), make_step(EagerStep, copy.deepcopy(model))


@every_algorithm
@both_action_types
@pytest.mark.slow_when_interpreted("discrete|iql|vem")
def test_replay_matches_eager_training(triton_device, captured_devices, name, discrete):
    """Covers new batches and noise, the learning-rate schedule, and rollback of the warm-up."""
    assert_same_training(
        *make_graphed_and_eager_steps(make_small_policy(name, triton_device, discrete)), range(3)
    )
    assert len(captured_devices) == 1


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("irvs", dict(preset="paper", encoder=None)),
        ("irvs", dict(backend="auto", depth=1)),
        ("rwr", dict(eta=0.5)),
        ("rwr", dict(threshold=0.0)),
        ("rwr", dict(top_fraction=0.5)),
        ("bc", dict(history=3)),
    ],
    ids=str,
)
@pytest.mark.slow_when_interpreted
def test_replay_matches_eager_with_options(triton_device, captured_devices, name, options):
    assert_same_training(
        *make_graphed_and_eager_steps(make_small_policy(name, triton_device, **options)), range(2)
    )
    assert len(captured_devices) == 1


def test_new_seed_and_step_index_reuse_the_graph(triton_device, captured_devices):
    steps = make_graphed_and_eager_steps(make_small_policy("rcp", triton_device))
    assert_same_training(*steps, range(2))
    assert_same_training(*steps, [15, 16, 3], seed=2)
    assert len(captured_devices) == 1


def test_resumed_run_is_bitwise_equal(triton_device):
    uninterrupted = make_step(GraphedStep, make_small_policy("rcp", triton_device))
    run_steps(uninterrupted, range(3))
    resumed = make_step(GraphedStep, copy.deepcopy(uninterrupted.objective))
    resumed.load_state_dict(
        {name: tensor.cpu().clone() for name, tensor in uninterrupted.state_dict().items()}
    )
    results = [
        (run_steps(step, range(3, 6)), step.objective.state_dict())
        for step in (uninterrupted, resumed)
    ]
    torch.testing.assert_close(*results, atol=0, rtol=0)


def test_reallocated_weights_trigger_a_new_capture(triton_device, captured_devices):
    steps = make_graphed_and_eager_steps(make_small_policy("bc", triton_device))
    assert_same_training(*steps, range(2))
    steps[0].objective.double().float()
    assert_same_training(*steps, range(2, 4))
    assert len(captured_devices) == 2


def test_retained_autograd_graph_does_not_affect_capture(triton_device):
    graphed, eager = make_graphed_and_eager_steps(make_small_policy("bc", triton_device))
    retained_loss = graphed.objective(*graphed.sample_batch())
    assert_same_training(graphed, eager, range(2))
    assert retained_loss.requires_grad


class HostReadEncoder(nn.Linear):
    def forward(self, x):
        return super().forward(x) / x.abs().max().clamp(min=1).item()


class BooleanMaskEncoder(nn.Linear):
    def forward(self, x):
        return super().forward(x) + x[x > 0].sum()


class HostCopyEncoder(nn.Linear):
    def forward(self, x):
        return super().forward(x * x.new_tensor([1.0, 2.0, 3.0]))


@pytest.mark.parametrize("encoder", [HostReadEncoder, BooleanMaskEncoder, HostCopyEncoder])
def test_encoder_that_synchronizes_trains_eagerly(triton_device, mock_capture, encoder):
    steps = make_graphed_and_eager_steps(
        make_small_policy("bc", triton_device, encoder=encoder(3, 4))
    )
    assert_same_training(*steps, range(3))
    mock_capture.assert_not_called()


@pytest.mark.slow_when_interpreted
def test_fit_captures_once_and_is_reproducible(triton_device, captured_devices):
    models = [make_small_policy("rwr", triton_device) for _ in range(2)]
    for model in models:
        history = rvs_fast.fit(model, make_small_dataset(), 150, batch_size=16, progress=False)
        assert history.rows[-1]["loss"] < history.rows[0]["loss"]
    torch.testing.assert_close(*(model.state_dict() for model in models), atol=0, rtol=0)
    assert len(captured_devices) == 2


def test_fit_raises_on_a_non_finite_weight_at_the_next_logging_step(triton_device):
    model = make_small_policy("irvs", triton_device)
    model.head.first.data[0, 0] = torch.inf
    with pytest.raises(ValueError, match="Training stopped between steps 0 and 2"):
        rvs_fast.fit(model, make_small_dataset(), 2, batch_size=4, progress=False)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@every_algorithm
@pytest.mark.slow_when_interpreted("iql|vem")
def test_replay_does_not_synchronize(name):
    step = make_step(GraphedStep, make_small_policy(name, "cuda"))
    step(0)
    torch.cuda.set_sync_debug_mode("error")
    try:
        assert step(1).is_cuda
    finally:
        torch.cuda.set_sync_debug_mode("default")


def train_on_rank(rank, store_path, device, has_hook):
    dist.init_process_group("gloo", f"file://{store_path}", rank=rank, world_size=2)
    with interpret_kernels() if device == "cpu" else contextlib.nullcontext():
        steps = []
        for step_class in GraphedStep, EagerStep:
            model = make_small_policy("rcp", device)
            if has_hook and rank == 0:  # Rank 0 then runs eagerly, while rank 1 replays.
                model.register_forward_hook(lambda *_: None)
            steps.append(make_step(step_class, model, nn.parallel.DistributedDataParallel(model)))
        assert_same_training(*steps, range(4), seed=rank)
    dist.destroy_process_group()


@pytest.mark.parametrize("has_hook", [False, True], ids=["graphs", "one-eager-rank"])
@pytest.mark.slow_when_interpreted
def test_two_ranks_match_distributed_data_parallel(triton_device, tmp_path, has_hook):
    arguments = tmp_path / "store", triton_device, has_hook
    torch.multiprocessing.spawn(train_on_rank, arguments, 2)
