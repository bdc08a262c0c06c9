"""A policy file's description is checked against its tensors before memory is allocated."""

import json
import tracemalloc
from pathlib import Path

import pytest
from safetensors import safe_open
from safetensors.torch import load_file, save_file
from torch import Tensor
from torch.overrides import TorchFunctionMode

import rvs_fast
from rvs_fast.policy.serialization import compute_checksum
from tests.support.synthetic_datasets import make_small_model

FORMATS = Path(__file__).parent / "formats"


class AllocationCounter(TorchFunctionMode):
    byte_count = 0

    def __torch_function__(self, func, types, args=(), kwargs=None):
        result = func(*args, **kwargs or {})
        self.byte_count += result.nbytes if isinstance(result, Tensor) else 0
        return result


def rewrite_description(source, target, modify):
    with safe_open(source, "pt") as file:
        metadata = file.metadata()
    description, tensors = json.loads(metadata["description"]), load_file(source)
    modify(description)
    text = json.dumps(description)
    save_file(
        tensors, target, metadata | {"description": text, "sha256": compute_checksum(text, tensors)}
    )


def assert_rejected_within_memory_budget(path, message):
    tracemalloc.start()
    try:
        with AllocationCounter() as counter, pytest.raises(ValueError, match=message):
            rvs_fast.load_policy(path)
        assert counter.byte_count + tracemalloc.get_traced_memory()[1] < 100e6
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    ("algorithm", "section", "name", "value"),
    [
        ("bc", "options", "width", 50_000),
        ("bc", "options", "depth", 10**7),
        ("bc", "options", "encoder", [50_000, 50_000]),
        ("bc", "options", "components", 10**9),
        ("bc", "spaces", "obs_shape", [10**5, 10**5]),
        ("bc", "spaces", "history", 10**9),
        ("bc", "spaces", "action_dim", 10**9),
        ("irvs", "options", "acting_chains", 10**9),
        ("irvs", "options", "acting_steps", 10**9),
        ("irvs", "options", "chain_steps", 10**9),
        ("rbc", "options", "candidates", 10**9),
        ("lpd", "options", "couplings", 10**7),
        ("lpd", "options", "chunk", 10**9),
        ("uber", "options", "behaviours", 10**12),
    ],
)
def test_inflated_size_is_rejected_by_name(algorithm, section, name, value, tmp_path):
    source, path = FORMATS / "v1" / f"{algorithm}.safetensors", tmp_path / "policy.safetensors"
    rewrite_description(
        source, path, lambda description: description[section].update({name: value})
    )
    assert_rejected_within_memory_budget(path, f"declares .*{name}")


@pytest.mark.parametrize(
    "options", [{"width": 50_000}, {"width": 2000, "depth": 2000}, {"encoder": [300] * 10**4}]
)
def test_sizes_that_are_plausible_one_at_a_time_are_rejected(options, tmp_path):
    source, path = tmp_path / "source.safetensors", tmp_path / "policy.safetensors"
    make_small_model("BC", width=256).save(source)
    rewrite_description(source, path, lambda description: description["options"].update(options))
    assert_rejected_within_memory_budget(path, "larger than the")


@pytest.mark.parametrize(
    ("modify", "message"),
    [
        (
            lambda description: description["members"][0]["options"].update(width=50_000),
            "declares width",
        ),
        (
            lambda description: description.update(members=description["members"] * 1000),
            "more members",
        ),
        (lambda description: description["options"].update(width="8"), "do not fit"),
        (lambda description: description.pop("spaces"), "do not fit"),
    ],
)
def test_librarys_description_is_checked(modify, message, tmp_path):
    path = tmp_path / "policy.safetensors"
    rewrite_description(FORMATS / "v1" / "uber-nested.safetensors", path, modify)
    assert_rejected_within_memory_budget(path, message)


@pytest.mark.parametrize("options", [{"width": 2500}, {"width": 2, "depth": 300}])
def test_large_policy_that_holds_its_tensors_loads(options, tmp_path):
    make_small_model("BC", **options).save(tmp_path / "policy.safetensors")
    assert rvs_fast.load_policy(tmp_path).config.width == options["width"]


def test_policy_that_would_not_load_is_not_saved(tmp_path):
    with pytest.raises(ValueError, match="acting_steps = 100001"):
        make_small_model(acting_steps=100_001).save(tmp_path / "policy.safetensors")
