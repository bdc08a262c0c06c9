"""Saving and loading policies whose classes are defined outside the package."""

import numpy as np
import pytest
import torch

import rvs_fast
from rvs_fast import load_policy
from tests.support.synthetic_datasets import fit_quickly, make_random_dataset, make_small_model

OBSERVATIONS = make_random_dataset().observations[:5]


class NegatedBC(rvs_fast.BC):
    def compute_actions(self, features, tilt, generator):
        return -super().compute_actions(features, tilt, generator)


class LinearPolicy(rvs_fast.Policy):
    name, config_class = "linear", rvs_fast.PolicyConfig

    def build_networks(self, feature_dim):
        self.layer = torch.nn.Linear(feature_dim, self.spaces.action_size)

    def compute_loss(self, features, actions, returns):
        return (self.layer(features) - actions).square().mean()

    def compute_actions(self, features, tilt, generator):
        return self.layer(features)


@pytest.mark.parametrize("policy_class", [NegatedBC, LinearPolicy])
def test_external_class_is_restored_or_loading_raises(policy_class, tmp_path):
    model = policy_class.from_dataset(make_random_dataset(), seed=0, width=8)
    model.save(tmp_path / "policy.safetensors")
    with pytest.raises(ValueError, match=f"policy_class={policy_class.__name__}"):
        load_policy(tmp_path)
    loaded = load_policy(tmp_path, policy_class=policy_class)
    assert type(loaded) is policy_class
    np.testing.assert_array_equal(loaded.act(OBSERVATIONS), model.act(OBSERVATIONS))


def test_each_member_of_a_library_gets_its_own_class(tmp_path):
    classes = [NegatedBC, rvs_fast.BC, LinearPolicy]
    members = [each.from_dataset(make_random_dataset(), width=8) for each in classes]
    rvs_fast.UBER.from_policies(members, width=8).save(tmp_path / "policy.safetensors")
    with pytest.raises(ValueError, match="class LinearPolicy"):
        load_policy(tmp_path, policy_class=NegatedBC)
    loaded = load_policy(tmp_path, policy_class=[LinearPolicy, NegatedBC])
    assert [type(member) for member in loaded.members] == classes


@pytest.mark.parametrize(
    ("policy_class", "message"), [(NegatedBC, "implements 'bc'"), (dict, "subclasses of Policy")]
)
def test_class_of_another_algorithm_is_rejected(policy_class, message, tmp_path):
    make_small_model("RCP").save(tmp_path / "policy.safetensors")
    with pytest.raises(ValueError, match=message):
        load_policy(tmp_path, policy_class=policy_class)


def test_subclass_run_does_not_resume_as_base_class(tmp_path):
    fit_quickly(NegatedBC.from_dataset(make_random_dataset(), width=8), steps=3, out=tmp_path)
    with pytest.raises(ValueError, match="class='NegatedBC', not None"):
        fit_quickly(
            rvs_fast.BC.from_dataset(make_random_dataset(), width=8),
            steps=3,
            out=tmp_path,
            resume=True,
        )
