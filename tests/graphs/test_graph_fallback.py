"""A failed or incorrect capture falls back to eager execution, on both CPU and GPU."""

import copy
import threading
from contextlib import contextmanager

import numpy as np
import pytest
import torch
from torch import nn

import rvs_fast
from rvs_fast import graphs
from rvs_fast.training.batches import BatchSampler
from rvs_fast.training.graphed_step import GraphedStep
from rvs_fast.training.step import TrainingStep
from tests.support.small_policies import make_small_dataset, make_small_policy

OBSERVATIONS = np.random.default_rng(0).normal(size=(5, 3))


@pytest.fixture(params=["cpu", "gpu"])
def policy(request):
    """A minimal network, since the GPU path may run in Triton's interpreter."""
    is_gpu = request.param == "gpu"
    device = request.getfixturevalue("triton_device") if is_gpu else "cpu"
    backend = "triton" if is_gpu else "cpu"
    return make_small_policy("bc", device, discrete=False, backend=backend, encoder=None, depth=1)


def run_training(policy, use_graph=True, step_count=2):
    step_class = GraphedStep if use_graph else TrainingStep
    step = step_class(policy, BatchSampler(policy, make_small_dataset(), 4).sample, 0.01, 20)
    torch.manual_seed(1)
    losses = [step(index).item() for index in range(step_count)]
    return losses, policy.state_dict(), torch.rand(1, device=policy.device)


def run_inference(policy, use_graph=True):
    return [policy.act(row, use_graph=use_graph) for row in OBSERVATIONS]


def assert_equals_eager(run, policy):
    eager_policy = copy.deepcopy(policy)
    torch.testing.assert_close(run(policy), run(eager_policy, use_graph=False), atol=0, rtol=0)


def raise_runtime_error(capture, function, *arguments):
    function()
    raise RuntimeError("operation not permitted when stream is capturing")


def freeze_result(capture, function, *arguments):
    replay = capture(function, *arguments)
    result = replay().clone()
    return lambda: result


def corrupt_result(capture, function, *arguments):
    replay = capture(function, *arguments)

    def replay_and_corrupt():
        result = replay()
        if torch.cuda.is_available():  # A pending copy to the host would overwrite the change.
            torch.cuda.synchronize()
        return result.mul_(1.5)

    return replay_and_corrupt


@pytest.mark.parametrize("run", [run_training, run_inference])
@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (raise_runtime_error, "RuntimeError: operation not permitted"),
        (freeze_result, "differs from eager execution"),
        (corrupt_result, "differs from eager execution"),
    ],
    ids=["error", "frozen", "corrupt"],
)
def test_faulty_graph_falls_back_to_eager(policy, monkeypatch, run, fault, message):
    capture = graphs.capture
    monkeypatch.setattr(graphs, "capture", lambda *arguments: fault(capture, *arguments))
    with pytest.warns(UserWarning, match=f"without a graph.*{message}") as caught:
        assert_equals_eager(run, policy)
    assert len(caught) == 1


def test_graph_with_a_correct_loss_but_a_wrong_update_is_rejected(policy, monkeypatch):
    capture, bias = graphs.capture, policy.actor.bias0.detach()
    monkeypatch.setattr(
        graphs,
        "capture",
        lambda function, *rest: capture(lambda: (function(), bias.add_(0.01))[0], *rest),
    )
    with pytest.warns(UserWarning, match=r"differs from eager execution in actor\.bias0"):
        assert_equals_eager(run_training, policy)


@pytest.mark.filterwarnings("error:.*without a graph")
@pytest.mark.parametrize("run", [run_training, run_inference])
def test_use_graph_selects_capture_and_changes_no_result(policy, captured_devices, run):
    assert_equals_eager(run, policy)
    assert len(captured_devices) == 1


@pytest.mark.parametrize("extension", ["hook", "global-hook", "subclass", "encoder"])
def test_user_code_runs_on_every_call(policy, captured_devices, request, extension):
    calls = []

    class CountingBC(rvs_fast.BC):
        def compute_features(self, *arguments):
            calls.append(None)
            return super().compute_features(*arguments)

    class CountingEncoder(nn.Module):
        def forward(self, observations):
            calls.append(None)
            return observations

    def count_call(module, arguments):
        if module is policy.actor:
            calls.append(None)

    if extension == "hook":
        policy.actor.register_forward_pre_hook(count_call)
    elif extension == "global-hook":
        request.addfinalizer(nn.modules.module.register_module_forward_pre_hook(count_call).remove)
    elif extension == "subclass":
        policy.__class__ = CountingBC
    else:
        policy.encoder = CountingEncoder()
    run_training(policy, step_count=3)
    run_inference(policy)
    assert len(calls) == 3 + len(OBSERVATIONS)
    assert not captured_devices


@contextmanager
def run_idle_thread(daemon):
    stop_event = threading.Event()
    thread = threading.Thread(target=stop_event.wait, name="worker", daemon=daemon)
    thread.start()
    try:
        yield
    finally:
        stop_event.set()
        thread.join()


@pytest.mark.parametrize("policy", ["gpu"], indirect=True)
def test_non_daemon_thread_blocks_gpu_capture(policy, captured_devices):
    with run_idle_thread(daemon=False):
        run_inference(policy)
        with pytest.warns(UserWarning, match="thread 'worker' is running"):
            run_training(policy, step_count=1)
    assert not captured_devices
    with run_idle_thread(daemon=True):
        run_inference(policy)
    assert len(captured_devices) == 1


@pytest.mark.filterwarnings("error:.*without a graph")
def test_lpd_has_a_graph_only_for_its_iql_stage(captured_devices):
    pytest.importorskip("zuko")
    data = make_small_dataset()
    model = rvs_fast.LPD.from_dataset(data, seed=0, width=16, chunk=2)
    rvs_fast.fit(model, data, 8, batch_size=4, progress=False)
    assert len(captured_devices) == 1
    run_inference(model)
    assert len(captured_devices) == 1


@pytest.mark.parametrize(
    "function",
    [lambda x: x.sum().item(), lambda x: x[x > 0], lambda x: x * x.new_tensor([1.0, 2.0])],
    ids=["host-read", "boolean-mask", "host-copy"],
)
def test_warm_up_rejects_a_function_that_synchronizes(triton_device, function):
    x = torch.ones(2, device=triton_device)
    graphs.warm_up(lambda: x * 2, x.device)
    with pytest.raises(graphs.CaptureError):
        graphs.warm_up(lambda: function(x), x.device)
