import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors import safe_open
from safetensors.torch import load_file, save_file

from rvs_fast import evaluate, load_policy
from rvs_fast.algorithms import ALGORITHMS, ONLINE_ALGORITHMS
from rvs_fast.policy.migrations import FORMAT_VERSION
from tests.support.synthetic_datasets import (
    BOTH_ACTION_TYPES,
    EVERY_ALGORITHM,
    have_equal_weights,
    make_random_dataset,
    make_small_model,
)

FORMATS = Path(__file__).parent / "formats"


@pytest.fixture
def policy_path(tmp_path):
    make_small_model().save(tmp_path / "policy.safetensors")
    return tmp_path / "policy.safetensors"


@EVERY_ALGORITHM
@BOTH_ACTION_TYPES
def test_save_and_load_round_trip(algorithm, discrete, tmp_path):
    data = make_random_dataset(discrete, env_id="Some-v0", max_episode_steps=20)
    model = make_small_model(algorithm, data, history=2, depth=3, mode_radius=0.1)
    model.save(tmp_path / "new" / "policy.safetensors")
    generator_state = torch.get_rng_state()
    loaded = load_policy(tmp_path / "new")
    assert torch.get_rng_state().equal(generator_state)
    assert type(loaded) is type(model)
    assert (loaded.config, loaded.spaces, loaded.task) == (model.config, model.spaces, model.task)
    assert have_equal_weights(loaded, model)
    batch = data.with_history(2)[np.arange(9)][0]
    assert np.array_equal(loaded.act(batch), model.act(batch))


@pytest.mark.parametrize(
    "path", sorted(FORMATS.glob("v*/*.json")), ids=lambda path: f"{path.parent.name}-{path.stem}"
)
def test_policies_saved_by_earlier_releases_act_as_they_did(path):
    expected = json.loads(path.read_text())
    model = load_policy(path.with_suffix(".safetensors"))
    # This UBER was never trained online, so `act` needs an explicit `candidate`.
    act_kwargs = {"candidate": -1} if path.stem == "uber-nested" else {}
    actions = model.act(expected["observations"], **act_kwargs)
    np.testing.assert_allclose(actions, expected["actions"], atol=2e-3)


@pytest.mark.parametrize("algorithm", ALGORITHMS | ONLINE_ALGORITHMS)
def test_each_algorithm_has_a_stored_example(algorithm):
    assert list(FORMATS.glob(f"v*/{algorithm}.json"))


def test_newest_format_has_a_stored_example():
    assert list(FORMATS.glob(f"v{FORMAT_VERSION}/*.json"))


def test_policy_inside_a_library_is_migrated_too():
    path = FORMATS / "v1" / "uber-nested.safetensors"
    inner = load_policy(path).members[0]
    assert inner.td3.is_initialized
    assert inner.leader == -1


def test_corrupt_file_is_rejected(policy_path):
    original, rng = policy_path.read_bytes(), np.random.default_rng(0)
    truncated = [original[:length] for length in (0, 5, 100, len(original) // 2, len(original) - 1)]
    flipped = [
        original[:i] + bytes([original[i] ^ 4]) + original[i + 1 :]
        for i in rng.integers(len(original), size=200)
    ]
    for corrupt in truncated + flipped:
        policy_path.write_bytes(corrupt)
        with pytest.raises(ValueError, match=r"damaged|not a policy|Upgrade"):
            load_policy(policy_path)


def test_newer_format_error_suggests_upgrade(policy_path):
    with safe_open(policy_path, "pt") as file:
        metadata = file.metadata()
    save_file(
        load_file(policy_path), policy_path.with_name("newer"), metadata | {"rvs_fast_format": "99"}
    )
    with pytest.raises(ValueError, match=r"has format 99.*Upgrade"):
        load_policy(policy_path.with_name("newer"))


def test_other_files_are_rejected_and_never_unpickled(tmp_path):
    class PickleProbe:
        def __reduce__(self):
            return Path.touch, (tmp_path / "ran",)

    torch.save(PickleProbe(), tmp_path / "pickle")
    save_file({"weight": torch.zeros(1)}, tmp_path / "plain")
    for name in "pickle", "plain":
        with pytest.raises(ValueError, match=r"not a (saved )?policy"):
            load_policy(tmp_path / name)
    assert not (tmp_path / "ran").exists()
    with pytest.raises(FileNotFoundError):
        load_policy(tmp_path / "absent")


def test_environment_id_in_a_file_imports_nothing(tmp_path, monkeypatch):
    (tmp_path / "trap.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    monkeypatch.syspath_prepend(tmp_path)
    model = make_small_model()
    model.task = replace(model.task, env_id="trap:Pendulum-v1")
    model.save(tmp_path / "policy.safetensors")
    with pytest.raises(ValueError, match="not registered"):
        evaluate(load_policy(tmp_path))
    assert not (tmp_path / "ran").exists()


def test_load_requires_matching_custom_encoder(policy_path):
    with pytest.raises(ValueError, match="has no custom encoder"):
        load_policy(policy_path, encoder=torch.nn.Linear(3, 8))
    make_small_model(encoder=torch.nn.Linear(3, 8)).save(policy_path)
    with pytest.raises(ValueError, match="has a custom encoder"):
        load_policy(policy_path)
    with pytest.raises(ValueError, match="do not fit"):
        load_policy(policy_path, encoder=torch.nn.Linear(3, 9))


def test_failed_save_leaves_the_old_file(policy_path):
    before, model = policy_path.read_bytes(), make_small_model()
    model.head.readout.data[0] = torch.nan
    with pytest.raises(ValueError, match=r"head.readout\[0\] is nan"):
        model.save(policy_path)
    assert policy_path.read_bytes() == before
    assert list(policy_path.parent.iterdir()) == [policy_path]
