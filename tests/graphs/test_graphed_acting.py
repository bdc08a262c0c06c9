"""Greedy `act` through a graph, on a GPU or under Triton's interpreter."""

import copy
import gc
import pickle
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from torch import nn

from rvs_fast.graphs import module as graph_module
from rvs_fast.ops import gpu
from tests.support.small_policies import both_action_types, every_algorithm, make_small_policy


@pytest.fixture(autouse=True)
def _capture_on_first_call(monkeypatch):
    monkeypatch.setattr(graph_module, "CALLS_BEFORE_CAPTURE", 1)


def assert_actions_match_eager(policy, call_count=2, row_count=2, eta=None, **act_kwargs):
    batches = torch.randn(call_count, row_count, 3, device=policy.device)
    actual = [policy.act(batch, eta=eta, **act_kwargs) for batch in batches]
    expected = [
        policy.compute_encoded_actions(b, policy.get_inverse_temperature(eta), None, **act_kwargs)
        for b in batches
    ]
    torch.testing.assert_close(actual, expected, atol=0, rtol=0)


@every_algorithm
@both_action_types
@pytest.mark.slow_when_interpreted("iql|vem")
def test_replay_matches_eager_on_new_observations(triton_device, captured_devices, name, discrete):
    assert_actions_match_eager(
        make_small_policy(name, triton_device, discrete), call_count=3, row_count=1
    )
    assert len(captured_devices) == 1


def test_each_shape_and_option_has_its_own_graph(triton_device, captured_devices):
    policy = make_small_policy("rcp", triton_device)
    calls = [{}, dict(row_count=3), dict(eta=0.5), dict(target=1.0), dict(target="best")]
    for options in calls + calls:
        assert_actions_match_eager(policy, **options)
    assert len(captured_devices) == len(calls)


def test_full_cache_evicts_the_oldest_graph(triton_device, captured_devices, monkeypatch):
    monkeypatch.setattr(graph_module, "MAX_CACHED_GRAPHS", 2)
    policy = make_small_policy("bc", triton_device)
    for row_count in 1, 2, 3, 1:
        assert_actions_match_eager(policy, row_count=row_count)
    assert len(captured_devices) == 4


@pytest.mark.parametrize(
    ("change", "expected_captures"),
    [
        (lambda policy, other: policy.load_state_dict(other.state_dict()), 1),
        (lambda policy, other: policy.load_state_dict(other.state_dict(), assign=True), 2),
        (lambda policy, other: setattr(policy, "actor", other.actor), 2),
        (lambda policy, other: policy.cpu().to(other.device), 2),
        (lambda policy, other: nn.Sequential(policy).double().float(), 2),
    ],
    ids=["load", "assign", "replace", "move", "parent"],
)
def test_replay_uses_the_current_weights(
    triton_device, captured_devices, change, expected_captures
):
    policy, other = (make_small_policy("bc", triton_device, seed=seed) for seed in (0, 1))
    assert_actions_match_eager(policy)
    change(policy, other)
    assert_actions_match_eager(policy)
    assert len(captured_devices) == expected_captures


def test_policy_with_graphs_can_be_copied_pickled_and_freed(triton_device, captured_devices):
    policy, observation = make_small_policy("bc", triton_device), np.ones(3)
    action = [policy.act(observation) for _ in range(2)][-1]
    assert captured_devices
    for policy_copy in copy.deepcopy(policy), pickle.loads(pickle.dumps(policy)):
        assert np.array_equal(policy_copy.act(observation), action)
    reference = weakref.ref(policy)
    del policy
    gc.collect()
    assert reference() is None


def test_graph_captured_in_inference_mode_replays_outside_it(triton_device, captured_devices):
    policy = make_small_policy("bc", triton_device)
    with torch.inference_mode():
        assert_actions_match_eager(policy)
    assert_actions_match_eager(policy)
    assert len(captured_devices) == 1


def test_concurrent_calls_return_their_own_actions(triton_device):
    policy = make_small_policy("bc", triton_device)
    observations = np.random.default_rng(0).random((12, 3))
    expected = [policy.act(observation) for observation in observations]
    with ThreadPoolExecutor(4) as pool:
        assert np.array_equal(list(pool.map(policy.act, observations)), expected)


def test_encoder_that_synchronizes_acts_eagerly(triton_device, mock_capture):
    encoder = nn.Linear(3, 4)
    encoder.register_forward_hook(lambda module, x, y: y * float(y.sum() > 0))
    assert_actions_match_eager(make_small_policy("bc", triton_device, encoder=encoder))
    mock_capture.assert_not_called()


def test_seed_determines_the_sampled_action(triton_device):
    policy = make_small_policy("irvs", triton_device)
    first, repeated, other = (policy.act(np.ones(3), sample=True, seed=seed) for seed in (1, 1, 2))
    assert np.array_equal(first, repeated)
    assert not np.array_equal(first, other)


def test_non_finite_weight_raises_for_numpy_input(triton_device):
    policy = make_small_policy("irvs", triton_device)
    policy.head.hidden.data[0, 0, 0] = -torch.inf
    with pytest.raises(ValueError, match="must be finite"):
        policy.act(np.ones(3))


@every_algorithm
@pytest.mark.slow_when_interpreted("iql|vem")
def test_actions_match_across_devices_and_batch_sizes(request, name):
    policy = make_small_policy(name, "cpu", backend="auto")
    observations = np.random.default_rng(0).normal(size=(3, 3))
    cpu_actions = policy.act(observations)
    policy.to(request.getfixturevalue("triton_device")).backend = "triton"
    with gpu.precision("fp32"):
        np.testing.assert_allclose(policy.act(observations), cpu_actions, atol=1e-3)
    np.testing.assert_allclose(policy.act(observations[2]), policy.act(observations)[2], atol=1e-6)
