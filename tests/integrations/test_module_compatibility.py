"""Each algorithm as an ordinary torch.nn.Module."""

import copy
import io
import pickle

import numpy as np
import pytest
import torch
from bandit_policies import (
    EVERY_POLICY_CASE,
    STEPS,
    compute_success_rate,
    get_bandit_dataset,
    get_trained_policy,
    load_example,
    make_batch,
    make_custom_encoder,
    make_tiny_policy,
    make_untrained_policy,
)
from torch.testing import assert_close
from torch.utils.data import DataLoader

import rvs_fast

COMPILERS = ["aot_eager", pytest.param("inductor", marks=pytest.mark.slow)]


@pytest.fixture(autouse=True)
def _reset_compiler():
    yield
    torch.compiler.reset()


def compute_loss_and_gradients(model, inputs, forward=None):
    torch.manual_seed(1)
    model.zero_grad()
    loss = (model if forward is None else forward)(*inputs)
    loss.backward()
    return loss.detach(), {name: parameter.grad for name, parameter in model.named_parameters()}


@EVERY_POLICY_CASE
def test_learns_in_a_plain_loop(policy_case):
    model = make_untrained_policy(policy_case)
    assert compute_success_rate(model, policy_case) < 0.7
    load_example("train_plain_loop")["train"](model, get_bandit_dataset(policy_case), STEPS)
    assert compute_success_rate(model, policy_case) > 0.9


@EVERY_POLICY_CASE
@pytest.mark.parametrize("backend", ["cpu", "reference"])
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_autocast_does_not_change_results(policy_case, backend, dtype):
    model, inputs = make_untrained_policy(policy_case, backend=backend), make_batch(policy_case)
    autocast = torch.autocast("cpu", dtype)
    expected = compute_loss_and_gradients(model, inputs)
    assert_close(
        compute_loss_and_gradients(model, inputs, autocast(model)), expected, rtol=0, atol=0
    )
    observations = inputs[0].numpy()
    np.testing.assert_array_equal(autocast(model.act)(observations), model.act(observations))


@EVERY_POLICY_CASE
def test_custom_encoder_follows_autocast(policy_case):
    model, dtypes = make_untrained_policy(policy_case, encoder=make_custom_encoder()), []
    model.encoder[0].register_forward_hook(lambda _, __, output: dtypes.append(output.dtype))
    loss, gradients = compute_loss_and_gradients(
        model, make_batch(policy_case), torch.autocast("cpu")(model)
    )
    assert dtypes == [torch.bfloat16]
    assert loss.dtype == torch.float32
    assert all(gradient.isfinite().all() for gradient in gradients.values())


@EVERY_POLICY_CASE
@pytest.mark.parametrize("backend", ["cpu", "reference"])
@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_acts_and_validates_without_gradients_then_trains(policy_case, backend, mode):
    model, clone = (
        make_untrained_policy(policy_case, backend=backend),
        make_untrained_policy(policy_case, backend=backend),
    )
    with mode():
        inputs = make_batch(policy_case)
        actions = model.act(inputs[0]), model.act(inputs[0], sample=True, seed=0)
        torch.manual_seed(1)
        loss = model(*inputs)
    inputs = make_batch(policy_case)
    assert_close(actions, (clone.act(inputs[0]), clone.act(inputs[0], sample=True, seed=0)))
    expected = compute_loss_and_gradients(clone, inputs)
    assert_close(loss, expected[0])
    assert_close(compute_loss_and_gradients(model, inputs), expected, rtol=0, atol=0)


@EVERY_POLICY_CASE
def test_action_has_no_gradient_history(policy_case):
    assert (
        not make_untrained_policy(policy_case)
        .act(make_batch(policy_case)[0].requires_grad_())
        .requires_grad
    )


@EVERY_POLICY_CASE
@pytest.mark.parametrize("compiler", COMPILERS)
def test_compiles_as_one_graph(policy_case, compiler):
    model, inputs = copy.deepcopy(get_trained_policy(policy_case)), make_batch(policy_case)
    settings = dict(fullgraph=True, backend=compiler)
    if compiler == "inductor":
        settings["options"] = {"fallback_random": True}  # The same noise as without it.
    compiled = compute_loss_and_gradients(model, inputs, torch.compile(model, **settings))
    assert_close(compiled, compute_loss_and_gradients(model, inputs), rtol=1e-2, atol=1e-3)
    actions = torch.compile(model.act, **settings)(inputs[0])
    assert_close(actions, model.act(inputs[0]), rtol=1e-3, atol=0)


@pytest.mark.slow
@EVERY_POLICY_CASE
def test_learns_under_inductor(policy_case):
    model = make_untrained_policy(policy_case)
    compiled = torch.compile(model, fullgraph=True)
    load_example("train_plain_loop")["train"](compiled, get_bandit_dataset(policy_case), STEPS)
    assert compute_success_rate(model, policy_case) > 0.9


@pytest.mark.parametrize("compiler", COMPILERS)
def test_compiled_acting_turns_off_dropout_in_any_batch(compiler):
    policy_case = ("irvs", False)
    model = make_untrained_policy(policy_case, encoder=make_custom_encoder())
    act = torch.compile(model.act, fullgraph=True, backend=compiler)
    observations = make_batch(policy_case)[0]
    for rows in observations, observations[:5], observations[0]:
        assert_close(act(rows), model.act(rows), rtol=1e-2, atol=0)
    assert all(module.training for module in model.modules())


def test_compiled_acting_takes_parts_and_a_history():
    parts = {"z": torch.randn(40, 2), "a": torch.randint(3, (40,))}
    layout = [
        {"path": ["z"], "shape": [2]},
        {"path": ["a"], "shape": [], "categories": 3, "start": 0},
    ]
    data = rvs_fast.Dataset.from_arrays(
        parts, torch.randn(40, 2), episode_ends=[40], observation_layout=layout
    )
    model = make_tiny_policy("bc", data, history=4)
    recent = {name: part.unflatten(0, (10, 4)) for name, part in parts.items()}
    act = torch.compile(model.act, fullgraph=True, backend="aot_eager")
    assert_close(act(recent), model.act(recent))


def copy_via_state_dict(model, policy_case):
    file = io.BytesIO()
    torch.save(model.state_dict(), file)
    file.seek(0)
    spaces = dict(num_actions=3) if policy_case[1] else dict(action_dim=2)
    restored = type(model)(3, **spaces, width=model.config.width, encoder=model.config.encoder)
    restored.load_state_dict(torch.load(file, weights_only=True))
    return restored


@EVERY_POLICY_CASE
@pytest.mark.parametrize("method", ["deepcopy", "pickle", "state_dict"])
def test_copy_matches_original_and_shares_no_storage(policy_case, method):
    model, inputs = get_trained_policy(policy_case), make_batch(policy_case)
    actions, expected = model.act(inputs[0]), compute_loss_and_gradients(model, inputs)
    if method == "state_dict":
        clone = copy_via_state_dict(model, policy_case)
    else:
        clone = copy.deepcopy(model) if method == "deepcopy" else pickle.loads(pickle.dumps(model))
    assert torch.equal(clone.act(inputs[0]), actions)
    assert_close(compute_loss_and_gradients(clone, inputs), expected, rtol=0, atol=0)
    clone.load_state_dict({name: torch.zeros_like(t) for name, t in clone.state_dict().items()})
    assert torch.equal(model.act(inputs[0]), actions)


@pytest.mark.parametrize(
    "start", ["fork", pytest.param("spawn", marks=pytest.mark.slow)], ids=str.title
)
@pytest.mark.parametrize("history", [1, 3])
@pytest.mark.filterwarnings("ignore:.*(fork|worker processes)")
def test_multiprocess_data_loader_yields_valid_batches(start, history):
    steps = np.arange(40.0)
    data = rvs_fast.Dataset.from_arrays(steps, steps, steps, episode_ends=[15, 40])
    items, model = (
        data.with_history(3) if history > 1 else data,
        make_tiny_policy("rcp", data, history=history),
    )
    batches = list(DataLoader(items, 13, num_workers=2, multiprocessing_context=start))
    assert all(model(*each).isfinite() for each in batches)
    for loaded, expected in zip(zip(*batches, strict=True), items[np.arange(40)], strict=True):
        np.testing.assert_array_equal(torch.cat(loaded), expected)
