"""GPU selection, on a mock of CUDA, and the wait for rank 0, on two real Gloo processes."""

import time
from datetime import timedelta
from types import SimpleNamespace
from unittest.mock import Mock

import pytest
import torch
import torch.distributed as dist

from rvs_fast.training import distributed
from rvs_fast.training.distributed import DistributedContext


@pytest.fixture
def mock_cluster(monkeypatch):
    """Makes this process rank 1 of 2 in an existing group. Returns the mock of `set_device`."""

    def configure(rank_zero_gpu, gpu_count=2, backend="nccl"):
        def all_gather_object(output, value, group):
            output[:] = [f"uuid-{rank_zero_gpu}", value]

        group = Mock(all_gather_object=all_gather_object)
        group.get_rank.return_value, group.get_world_size.return_value = 1, 2
        group.get_backend.return_value = backend
        monkeypatch.setattr(distributed, "dist", group)
        monkeypatch.setenv("LOCAL_RANK", "1")
        monkeypatch.setattr(torch.cuda, "device_count", lambda: gpu_count)
        monkeypatch.setattr(
            torch.cuda, "get_device_properties", lambda d: SimpleNamespace(uuid=f"uuid-{d.index}")
        )
        monkeypatch.setattr(torch.cuda, "set_device", Mock())
        monkeypatch.setattr(torch.nn.parallel, "DistributedDataParallel", Mock())
        return torch.cuda.set_device

    return configure


@pytest.mark.parametrize(
    ("rank_zero_gpu", "model_gpu", "expected_gpu"),
    [(0, 0, 1), (0, 1, 1), (1, 0, 0)],
    ids=["all-on-gpu-0", "local-rank", "reversed"],
)
def test_each_rank_gets_its_own_gpu(mock_cluster, rank_zero_gpu, model_gpu, expected_gpu):
    set_device, expected = mock_cluster(rank_zero_gpu), torch.device("cuda", expected_gpu)
    model = Mock(device=torch.device("cuda", model_gpu))
    model.to = lambda device: setattr(model, "device", device)
    DistributedContext(model.device).wrap(model)
    set_device.assert_called_once_with(expected)
    assert model.device == expected


def test_more_nccl_ranks_than_gpus_raises(mock_cluster):
    mock_cluster(0, gpu_count=1)
    with pytest.raises(ValueError, match="one GPU for each of the 2 processes"):
        DistributedContext(torch.device("cuda", 0))


def test_gloo_ranks_may_share_a_gpu(mock_cluster):
    mock_cluster(0, gpu_count=1, backend="gloo")
    assert DistributedContext(torch.device("cuda", 0)).device == torch.device("cuda", 0)


def wait_for_slow_rank_zero(rank, store_path):
    dist.init_process_group("gloo", f"file://{store_path}", rank=rank, world_size=2)
    dist.barrier()
    dist.distributed_c10d._set_pg_timeout(timedelta(seconds=1))
    assert (
        DistributedContext(torch.device("cpu")).run_on_rank_zero(lambda: time.sleep(3) or "result")
        == "result"
    )
    dist.destroy_process_group()


@pytest.mark.slow
def test_rank_zero_may_run_longer_than_the_default_group_timeout(tmp_path):
    torch.multiprocessing.spawn(wait_for_slow_rank_zero, (tmp_path / "store",), 2)
