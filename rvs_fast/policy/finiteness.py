"""Detection of NaN and infinity in a model's inputs and outputs.

On a CPU, a check raises at once. On a GPU it would synchronize, so NaN propagates to the result,
integer results carry a marker instead, and the result is checked after its copy to the host.
"""

import math

import numpy as np
import torch
from torch import Tensor, nn

from rvs_fast.ops.gpu import is_gpu
from rvs_fast.ops.tensor_checks import NonFiniteError, check_finite, values_are_readable


def check_values(tensor: Tensor, name: str, model: nn.Module | None = None) -> None:
    """Check that `tensor` is finite, unless reading it would synchronize or break a trace.

    Args:
        tensor: The tensor to check.
        name: Its name in the error message.
        model: The module that computed it. A non-finite parameter is reported as the cause.

    Raises:
        NonFiniteError: If an element is NaN or infinite.
    """
    # A sum is finite only if its terms are, and takes a single operator.
    if values_are_readable(tensor) and not math.isfinite(tensor.detach().sum()):
        parameters = {} if model is None else dict(model.named_parameters())
        check_finite(**parameters | {name: tensor})


def mark_invalid(actions: Tensor, batch: Tensor, model: nn.Module) -> Tensor:
    """On a GPU, fill integer `actions` with their maximum if `batch` or a weight is not finite."""
    if actions.is_floating_point() or torch.compiler.is_compiling() or not is_gpu(actions.device):
        return actions
    values = [tensor.detach().flatten().float() for tensor in (batch, *model.parameters())]
    return actions.masked_fill(~torch.cat(values).sum().isfinite(), torch.iinfo(actions.dtype).max)


def has_invalid_values(array: np.ndarray) -> bool:
    """Check for NaN or infinity, or in an integer array for the marker of `mark_invalid`."""
    if array.dtype.kind == "f":
        return not np.isfinite(array).all()
    return bool(array.size) and array.min() == np.iinfo(array.dtype).max


def copy_to_host(result: Tensor, model: nn.Module) -> np.ndarray:
    """Convert a result of `model` to NumPy, and run the checks that a GPU deferred.

    Raises:
        NonFiniteError: If a GPU result is not finite, or carries the marker of `mark_invalid`.
    """
    array = result.detach().cpu().numpy()
    if is_gpu(result.device) and has_invalid_values(array):
        check_finite(**dict(model.named_parameters()), result=torch.from_numpy(array))
        if array.dtype == np.int64:  # A narrower dtype's maximum can be a valid action.
            raise NonFiniteError("The observation or a weight is NaN or infinite.")
    return array
