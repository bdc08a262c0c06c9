"""Run by torchrun. Each rank works in its own directory, as if on another machine, and saves
its results in the parent directory."""

import os
from pathlib import Path
from unittest.mock import patch

import torch
from bandit_policies import (
    POLICY_CASES,
    STEPS,
    compute_success_rate,
    get_bandit_dataset,
    load_example,
    make_custom_encoder,
    make_untrained_policy,
)

import rvs_fast
from rvs_fast.ops import cpu

RANK = int(os.environ["RANK"])
IRVS = ("irvs", False)
OPTION_CASES = [
    (IRVS, {"preset": "paper", "encoder": ()}),
    (("irvs", True), {"preset": "paper", "encoder": ()}),
    (IRVS, {"with_returns": False}),
    (("irvs", True), {"with_returns": False}),
    (IRVS, {"depth": 1}),
    (IRVS, {"backend": "reference"}),
    (IRVS, {"history": 2}),
    (IRVS, {"encoder": make_custom_encoder()}),
    (("rwr", False), {"eta": 0.5}),
    (("rwr", False), {"top_fraction": 0.01}),
    (("rbc", False), {"components": 1}),
]


def train_policy(policy_case, steps, options=None, **settings):
    # Ranks that start from different weights must still end with the same.
    model = make_untrained_policy(policy_case, seed=RANK, **options or {})
    settings |= dict(batch_size=32, learning_rate=1e-2, progress=False)
    return model, rvs_fast.fit(model, get_bandit_dataset(policy_case), steps, **settings)


def train_with_ddp_example(policy_case):
    model = make_untrained_policy(policy_case, seed=RANK)
    load_example("train_ddp")["train"](
        model, get_bandit_dataset(policy_case), STEPS if policy_case == IRVS else 5
    )
    return model


def record_random_draws():
    """Record the batches and the chains' seeds of a few steps."""
    model, batches, seeds, run_kernel = make_untrained_policy(IRVS), [], [], cpu.run_kernel

    def record_seed(kernel, **fields):
        if kernel == "langevin":
            seeds.append(int(fields["seed"]))
        return run_kernel(kernel, **fields)

    def record_training_batch(module, inputs):
        if module.training:
            batches.append(inputs[0].sum().item())

    model.register_forward_pre_hook(record_training_batch)
    model.register_forward_hook(lambda module, *_: None if module.training else seeds.clear())
    with patch.object(cpu, "run_kernel", record_seed):
        rvs_fast.fit(model, get_bandit_dataset(IRVS), 5, progress=False)
    return {"batches": batches, "seeds": seeds}


def interrupt_and_resume():
    calls = []

    def run_fit(**settings):
        torch.manual_seed(0)
        return train_policy(IRVS, 300, {"encoder": make_custom_encoder()}, **settings)

    uninterrupted, _ = run_fit()
    _, stopped = run_fit(out="run", callback=lambda *_: calls.append(1) or True)
    try:
        run_fit(out="run")
    except ValueError as error:
        error_message = str(error)
    model, history = run_fit(out="run", resume=True)
    return dict(
        uninterrupted=uninterrupted.state_dict(),
        resumed=model.state_dict(),
        steps=[stopped.steps, history.steps],
        callbacks=len(calls),
        error_message=error_message,
    )


if __name__ == "__main__":
    Path(f"rank{RANK}").mkdir()
    os.chdir(f"rank{RANK}")
    results = {"draws": record_random_draws(), "resume": interrupt_and_resume()}
    for policy_case in POLICY_CASES:
        for method, model in (
            ("fit", train_policy(policy_case, STEPS)[0]),
            ("loop", train_with_ddp_example(policy_case)),
        ):
            results[method, policy_case] = (
                model.state_dict(),
                float(compute_success_rate(model, policy_case)),
            )
    results["option_cases"] = [
        train_policy(policy_case, 3, options)[0].state_dict()
        for policy_case, options in OPTION_CASES
    ]
    torch.save(results, f"../results{RANK}.pt")
