"""Train d3rlpy's IQL in d3rlpy's Python environment. Arguments: DATASET STEPS SEED POLICY."""

import sys

import numpy as np


def build_iql(data, steps, batch_size=256):
    """Build IQL with its paper's locomotion settings and standardized observations."""
    import d3rlpy
    from d3rlpy import optimizers, preprocessing

    cosine_schedule = optimizers.CosineAnnealingLRFactory(T_max=steps)
    model = d3rlpy.algos.IQLConfig(
        batch_size=batch_size,
        actor_optim_factory=optimizers.AdamFactory(lr_scheduler_factory=cosine_schedule),
        observation_scaler=preprocessing.StandardObservationScaler(),
        reward_scaler=preprocessing.ReturnBasedRewardScaler(multiplier=1000.0),
    ).create(device="cpu:0")
    d3rlpy.algos.utility.build_scalers_with_transition_picker(model, data)
    model.build_with_dataset(data)
    return model


def main(dataset_path, steps, seed, policy_path):
    import d3rlpy

    d3rlpy.seed(seed)
    with np.load(dataset_path) as arrays:
        data = d3rlpy.dataset.MDPDataset(**arrays)
    model = build_iql(data, steps)
    for _ in range(steps):
        model.update(data.sample_transition_batch(model.batch_size))
    model.save_policy(policy_path)


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]), int(sys.argv[3]), sys.argv[4])
