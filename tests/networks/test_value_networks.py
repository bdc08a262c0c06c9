"""The networks and losses of the value-based algorithms."""

import numpy as np
import pytest
import torch

from rvs_fast.networks.ensembles import Ensemble, TargetNetwork
from rvs_fast.networks.expectile import ExpectileLearner, compute_expectile_loss
from rvs_fast.networks.implicit_q import ImplicitQ
from rvs_fast.networks.weighted_regression import compute_advantage_weights, compute_weighted_loss


def minimize_loss(network, compute_loss, steps=300):
    optimizer = torch.optim.Adam([p for p in network.parameters() if p.requires_grad], 0.05)
    for _ in range(steps):
        optimizer.zero_grad()
        compute_loss().backward()
        optimizer.step()


@pytest.mark.parametrize("expectile", [0.1, 0.5, 0.9])
def test_each_head_finds_the_expectile_of_its_own_target(expectile):
    """The τ-expectile of a fair choice between 0 and x is τ·x."""
    learner, inputs = ExpectileLearner((1, 2), expectile, members=2), torch.zeros(2, 1)
    targets = torch.tensor([[0.0, 0.0], [1.0, 2.0]])
    minimize_loss(learner, lambda: learner.compute_loss(learner(inputs, "auto"), targets))
    expected = torch.tensor([expectile, 2 * expectile]).expand(2, 2, 2)
    torch.testing.assert_close(learner(inputs, "auto"), expected, atol=0.01, rtol=0)


def test_signs_select_the_expectile_weight():
    error = torch.tensor([2.0])
    assert compute_expectile_loss(error, 0.7) == pytest.approx(2.8)
    assert compute_expectile_loss(error, 0.7, signs=-error) == pytest.approx(1.2)


def test_weights_are_capped_and_take_no_gradient():
    weights = compute_advantage_weights(torch.tensor([-1.0, 0.0, 1e6], requires_grad=True), 2.0)
    assert weights.tolist() == pytest.approx([np.exp(-2), 1, 100])
    assert not weights.requires_grad


def test_each_head_has_its_own_weighted_loss():
    log_probs, weights = torch.tensor([[-1.0, -1], [-3, -3]]), torch.tensor([[1.0, 0], [1, 9]])
    assert compute_weighted_loss(log_probs, weights).tolist() == [2, 3]


def test_target_network_changes_only_on_soft_update():
    source, inputs = Ensemble((2, 1), members=2), torch.zeros(1, 2)
    target, before = TargetNetwork(source), source(inputs, "auto").detach()
    for member in source.children():
        member.shift_output(torch.tensor(4.0))
    torch.testing.assert_close(target(inputs, "auto"), before)
    target.soft_update(source, 0.25)
    torch.testing.assert_close(target(inputs, "auto"), before + 1)


def test_critic_learns_separate_advantages_for_each_head():
    critic = ImplicitQ(1, 1, (16,), expectile=0.5, heads=2)
    states, actions = torch.zeros(2, 1), torch.tensor([[-1.0], [1.0]])
    batch = states, actions, torch.eye(2), states, torch.zeros(2, 1), "auto"

    def compute_loss():
        critic.update_target(0.5)
        return critic(*batch)[0]

    minimize_loss(critic, compute_loss)
    torch.testing.assert_close(critic(*batch)[1], torch.eye(2) - 0.5, atol=0.02, rtol=0)
