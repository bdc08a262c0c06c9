"""Whether the Triton kernels can be used on a device, and for a given configuration.

Import this module on first use only: `assume_constant_result` imports Dynamo, which takes seconds.
"""

import torch

from rvs_fast.ops import first_use, gpu

_unsupported_reasons: dict[tuple[object, ...], str | None] = {}


@torch.compiler.assume_constant_result
def get_unsupported_device_reason(device: torch.device) -> str | None:
    """Return why no Triton kernel can run on `device`, or None if they can."""
    if torch.version.hip or gpu.get_compute_capability(device) < 80:
        return "the Triton kernels need an NVIDIA GPU of compute capability 8.0 or later"
    return None


@torch.compiler.assume_constant_result
def get_unsupported_reason(
    op: str, sizes: tuple[int, ...], large_batch: bool, device: torch.device
) -> str | None:
    """Run the first-use check of `op` once for each configuration, and cache the outcome.

    The arguments are those of `first_use.measure_errors`.

    Returns:
        Why the kernels must not be used, or None if they match the reference.
    """
    key = (op, sizes, large_batch, device, gpu.get_precision())
    if key not in _unsupported_reasons:
        subject = f"the Triton {op} of sizes {sizes}"
        if device.type == "cuda" and torch.cuda.is_current_stream_capturing():
            return f"{subject} cannot be checked during stream capture; call it once before"
        try:
            errors = first_use.measure_errors(op, sizes, large_batch, device)
        except torch.OutOfMemoryError:
            raise  # Not a kernel defect, and the reference would need more memory.
        except Exception as error:  # Triton's compiler and the driver raise many types.
            _unsupported_reasons[key] = f"{subject} failed to run ({type(error).__name__}: {error})"
        else:
            mismatches = ", ".join(name for name, error in errors if not error <= 1)
            _unsupported_reasons[key] = f"{subject} gave wrong {mismatches}" if mismatches else None
    return _unsupported_reasons[key]
