"""Every algorithm learns under Lightning and Accelerate, in half precision too."""

import pickle

import pytest
from bandit_policies import (
    EVERY_POLICY_CASE,
    STEPS,
    compute_success_rate,
    get_bandit_dataset,
    load_example,
    make_untrained_policy,
)
from torch.utils.data import DataLoader

pytestmark = pytest.mark.slow


@EVERY_POLICY_CASE
@pytest.mark.parametrize("precision", ["32-true", "bf16-mixed"])
@pytest.mark.filterwarnings("ignore:.*(workers|LeafSpec)")
def test_lightning(policy_case, precision, tmp_path):
    pytest.importorskip("lightning")
    script, model, data = (
        load_example("train_lightning"),
        make_untrained_policy(policy_case),
        get_bandit_dataset(policy_case),
    )
    quiet = dict(enable_progress_bar=False, enable_model_summary=False)
    trainer = script["train"](model, data, STEPS, precision=precision, accelerator="cpu", **quiet)
    assert compute_success_rate(model, policy_case) > 0.9

    # `validate` runs under inference_mode, here on weights from Lightning's own checkpoint.
    trainer.save_checkpoint(tmp_path / "last.ckpt")
    restored = script["Learner"].load_from_checkpoint(
        tmp_path / "last.ckpt", policy=make_untrained_policy(policy_case, seed=1), weights_only=True
    )
    (before,), (after,) = (
        trainer.validate(learner, DataLoader(data, 256), verbose=False)
        for learner in (script["Learner"](make_untrained_policy(policy_case)), restored)
    )
    assert after["validation_loss"] < before["validation_loss"]
    assert (restored.policy.act(data.observations) == model.act(data.observations)).all()


@EVERY_POLICY_CASE
@pytest.mark.parametrize("precision", ["no", "bf16"])
def test_accelerate(policy_case, precision):
    accelerate = pytest.importorskip("accelerate")
    # Its state is global, and a process can otherwise have only one precision.
    accelerate.state.AcceleratorState._reset_state(reset_partial_state=True)
    accelerator = accelerate.Accelerator(mixed_precision=precision, cpu=True)
    model = load_example("train_accelerate")["train"](
        accelerator, make_untrained_policy(policy_case), get_bandit_dataset(policy_case), 20
    )
    assert compute_success_rate(model, policy_case) > 0.9
    assert compute_success_rate(
        pickle.loads(pickle.dumps(model)), policy_case
    ) == compute_success_rate(model, policy_case)
