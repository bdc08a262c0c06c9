"""onnxruntime returns the same actions as `act`."""

import copy
import json
import math

import numpy as np
import pytest
import torch
from bandit_policies import (
    EVERY_POLICY_CASE,
    POLICY_CASES,
    TEST_DIRECTORY,
    get_bandit_dataset,
    get_trained_policy,
    make_custom_encoder,
    make_tiny_policy,
    make_untrained_policy,
)
from torch import nn

import rvs_fast
from rvs_fast.cli.main import main

onnx = pytest.importorskip("onnx")
onnxruntime = pytest.importorskip("onnxruntime")
pytest.importorskip("onnxscript")

IRVS, RCP, RBC, RWR = ((name, False) for name in ("irvs", "rcp", "rbc", "rwr"))
OBSERVATIONS = get_bandit_dataset(IRVS).observations[:600].astype(np.float32)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "policy.onnx"


def run_onnx(path, observations):
    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(path, settings, ["CPUExecutionProvider"])
    return session.run(["action"], {"observation": np.float32(observations)})[0]


def assert_same_actions(path, model, observations=OBSERVATIONS, **act_kwargs):
    actual, expected = run_onnx(path, observations), model.act(observations, **act_kwargs)
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
    if model.spaces.discrete:
        np.testing.assert_array_equal(actual, expected)
        return
    errors = (np.abs(actual - expected) / model.preprocessor.action_scaler.half_range.numpy()).max(
        1
    )
    # Rounding can put a chain on the other side of a ReLU's kink, and its path then differs.
    assert np.quantile(errors, 0.95) < 1e-4
    assert errors.max() < (0.05 if model.name == "irvs" else 1e-4)


def train_policy(model, data):
    rvs_fast.fit(model, data, 200, batch_size=64, learning_rate=1e-2, progress=False)
    return model


@EVERY_POLICY_CASE
def test_matches_in_a_batch_of_any_size(policy_case, path, capfd):
    model = get_trained_policy(policy_case)
    rvs_fast.export_onnx(model, path)
    assert_same_actions(path, model)
    single, batched = run_onnx(path, OBSERVATIONS[:1]), run_onnx(path, OBSERVATIONS)
    np.testing.assert_allclose(single, batched[:1], rtol=1e-3)

    graph = onnx.load(path)
    onnx.checker.check_model(graph, full_check=True)
    assert graph.graph.input[0].type.tensor_type.shape.dim[0].dim_param == "batch"
    assert len(graph.graph.node) < 200
    assert str(TEST_DIRECTORY.parents[1]).encode() not in path.read_bytes()
    assert capfd.readouterr() == ("", "")
    assert model.backend == "auto"
    assert model.training


@pytest.mark.parametrize(
    ("policy_case", "act_kwargs"),
    [
        pytest.param(IRVS, {"eta": math.inf}, marks=pytest.mark.slow),
        (RCP, {"eta": 20.0}),
        (RCP, {"target": 0.0}),
        (RBC, {"best": True}),
    ],
)
def test_act_kwargs_are_fixed_in_the_graph(policy_case, act_kwargs, path):
    model = get_trained_policy(policy_case)
    assert not np.allclose(
        model.act(OBSERVATIONS), model.act(OBSERVATIONS, **act_kwargs), rtol=1e-3
    )
    rvs_fast.export_onnx(model, path, **act_kwargs)
    assert_same_actions(path, model, **act_kwargs)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("policy_case", "options"),
    [
        (IRVS, {"preset": "paper", "encoder": ()}),
        (("irvs", True), {"preset": "paper", "encoder": ()}),
        (IRVS, {"with_returns": False}),
        (IRVS, {"depth": 1}),
        (IRVS, {"depth": 3}),
    ],
)
def test_irvs_variants_are_exported(policy_case, options, path):
    model = train_policy(
        make_untrained_policy(policy_case, **options), get_bandit_dataset(policy_case)
    )
    rvs_fast.export_onnx(model, path)
    assert_same_actions(path, model)


@pytest.mark.parametrize(
    "policy_case",
    [k if k == RCP else pytest.param(k, marks=pytest.mark.slow) for k in POLICY_CASES],
    ids=str,
)
def test_history_with_custom_encoder_is_exported(policy_case, path):
    encoder = nn.Sequential(nn.Flatten(), nn.Linear(12, 3), make_custom_encoder())
    model = train_policy(
        make_untrained_policy(policy_case, encoder=encoder, history=4),
        get_bandit_dataset(policy_case),
    )
    rvs_fast.export_onnx(model, path)
    assert_same_actions(path, model, OBSERVATIONS[:, None].repeat(4, 1) + np.arange(4)[:, None])


@pytest.mark.slow
def test_convolutional_encoder_is_exported(path):
    images = torch.randint(256, (64, 1, 16, 16), dtype=torch.uint8).numpy()
    data = rvs_fast.Dataset.from_arrays(images, np.float32(images[:, 0, 0]), episode_ends=[64])
    model = train_policy(
        make_tiny_policy("bc", data, encoder=nn.Sequential(nn.Conv2d(1, 2, 4, 4), nn.ReLU())), data
    )
    rvs_fast.export_onnx(model, path)
    assert_same_actions(path, model, images)


@pytest.mark.slow
def test_noise_of_a_large_chain_is_a_constant(path):
    model = rvs_fast.IRvS(3, 40, width=16, acting_chains=80, preset="paper")
    rvs_fast.export_onnx(model, path)
    assert not {"Cos", "BitwiseXor"} & {node.op_type for node in onnx.load(path).graph.node}
    assert_same_actions(path, model, torch.randn(20, 3).numpy())


@pytest.mark.parametrize("offset", [1e-9, 1.0])
def test_scaling_that_is_nearly_the_identity_is_kept(offset, path):
    """An optimizer may simplify x − 1e-9 to x."""
    values = np.float32(np.random.default_rng(0).uniform(1, 3, (256, 1)) * offset)
    data = rvs_fast.Dataset.from_arrays(values, values, episode_ends=[256])
    model = train_policy(make_tiny_policy("bc", data), data)
    rvs_fast.export_onnx(model, path)
    assert_same_actions(path, model, values)


def test_metadata_contains_observation_layout(path):
    parts = {"z": torch.randn(8, 2).numpy(), "a": torch.randn(8, 1).numpy()}
    model = make_tiny_policy(
        "bc", rvs_fast.Dataset.from_arrays(parts, parts["z"], episode_ends=[8])
    )
    rvs_fast.export_onnx(model, path)
    metadata = {entry.key: entry.value for entry in onnx.load(path).metadata_props}
    layout = json.loads(metadata["rvs_fast"])["task"]["observation_layout"]
    joined = np.hstack([parts[part["path"][0]] for part in layout])
    np.testing.assert_allclose(run_onnx(path, joined), model.act(parts), atol=1e-5)


def test_failed_export_keeps_existing_file(path):
    path.write_bytes(b"earlier")
    nan_model = copy.deepcopy(get_trained_policy(RCP))
    next(nan_model.parameters()).data.fill_(math.nan)
    for model, act_kwargs, message in [
        (nan_model, {}, "must be finite"),
        (get_trained_policy(RCP), {"sample": True}, "greedy"),
        (get_trained_policy(RCP), {"eta": -1}, "eta must be positive"),
        (get_trained_policy(RWR), {"eta": 0.5}, "fixes its tilt"),
        ("policy.safetensors", {}, "load_policy"),
        (make_untrained_policy(RCP, encoder=DataDependentEncoder()), {}, "encoder"),
    ]:
        with pytest.raises(ValueError, match=message):
            rvs_fast.export_onnx(model, path, **act_kwargs)
    assert {file: file.read_bytes() for file in path.parent.iterdir()} == {path: b"earlier"}


class DataDependentEncoder(nn.Module):
    def forward(self, x):
        return x if x.sum() > 0 else -x


def test_export_command_writes_default_or_given_path(path, capsys):
    model, directory = get_trained_policy(RCP), path.parent
    model.save(directory / "policy.safetensors")
    assert main(["export", str(directory)]) == 0
    assert capsys.readouterr() == (f"Wrote {path}\n", "")
    assert_same_actions(path, model)

    other = directory / "new" / "flat.onnx"
    assert main(["export", str(directory), "--out", str(other), "--eta", "inf"]) == 0
    assert_same_actions(other, model, eta=math.inf)
    assert list(other.parent.iterdir()) == [other]


def test_export_command_reports_invalid_paths(tmp_path, capsys):
    policy = tmp_path / "policy.safetensors"
    assert main(["export", str(policy)]) == 1
    assert "There is no policy" in capsys.readouterr().err
    get_trained_policy(RCP).save(policy)
    for out in policy, tmp_path:
        assert main(["export", str(policy), "--out", str(out)]) == 1
        assert "Pass another --out" in capsys.readouterr().err
    rvs_fast.load_policy(policy)


@pytest.mark.parametrize(
    ("offset", "half_span"), [(1.7e9 + 37, 5), pytest.param(5e7, 50, marks=pytest.mark.slow)]
)
def test_large_offset_is_exported_with_a_float64_input(offset, half_span, path):
    values = np.random.default_rng(0).uniform(-1, 1, (256, 1))
    observations = offset + half_span * values
    data = rvs_fast.Dataset.from_arrays(observations, values, episode_ends=[256])
    rvs_fast.export_onnx(model := train_policy(make_tiny_policy("bc", data), data), path)
    (actions,) = onnxruntime.InferenceSession(path).run(None, {"observation": observations})
    np.testing.assert_allclose(actions, model.act(observations), atol=1e-5)
    assert np.abs(actions - values).mean() < 0.03
