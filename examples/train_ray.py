"""Train on two Ray Train workers. `fit` joins the process group that Ray sets up."""

import os
import site
import tempfile
from pathlib import Path

import rvs_fast
from rvs_fast.tasks import record_two_targets

# Ray reads these on import. They keep it on the loopback address; remove them on a cluster.
os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"
os.environ["RAY_USAGE_STATS_ENABLED"] = "0"

import ray
import ray.train
import ray.train.torch


def train_on_worker(config: dict[str, rvs_fast.Dataset]) -> None:
    data = config["data"]
    model = rvs_fast.IRvS.from_dataset(data, seed=0).to(ray.train.torch.get_device())
    history = rvs_fast.fit(model, data, steps=400, batch_size=128, progress=False)
    with tempfile.TemporaryDirectory() as directory:
        checkpoint = None
        if ray.train.get_context().get_world_rank() == 0:
            model.save(Path(directory, "policy.safetensors"))
            checkpoint = ray.train.Checkpoint.from_directory(directory)
        # Every worker must report, so this cannot go in fit's callback, which runs only on rank 0.
        ray.train.report(history.rows[-1], checkpoint=checkpoint)


def start_local_cluster(directory: str) -> None:
    # Even with usage statistics off, Ray queries cloud metadata servers unless the home directory
    # contains a cluster configuration.
    Path(directory, "ray_bootstrap_config.yaml").write_text("{}")
    os.environ.update(PYTHONUSERBASE=site.getuserbase(), HOME=directory)
    ray.init("local", num_cpus=2, include_dashboard=False, object_store_memory=2**27)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory:
        start_local_cluster(directory)
        result = ray.train.torch.TorchTrainer(
            train_on_worker,
            train_loop_config={"data": record_two_targets()},
            scaling_config=ray.train.ScalingConfig(num_workers=2),
            run_config=ray.train.RunConfig(storage_path=directory),
        ).fit()
        with result.checkpoint.as_directory() as checkpoint_directory:
            model = rvs_fast.load_policy(checkpoint_directory)
        ray.shutdown()
    print(rvs_fast.evaluate(model))
