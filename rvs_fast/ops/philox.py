"""The counter-based noise that every back end draws: Philox4x32-10, then Box-Muller.

The key is the seed and the counter is (chain, step, coordinate // 4, 0), so a number depends on
neither threads nor tiling. Words 0 and 1 give the first two coordinates of a block of four, as
radius and angle, cosine first; words 2 and 3 give the other two.
"""

import math

import torch
from torch import Tensor

_LOW_WORD_MASK = 0xFFFFFFFF


def sample_uniform(seed: Tensor, chains: Tensor, steps: Tensor, dim: int) -> Tensor:
    """Sample uniformly from (0, 1).

    Args:
        seed: The key, a scalar int64 tensor.
        chains: Chain indices, int64.
        steps: Step indices, int64, broadcastable with `chains`.
        dim: The number of coordinates.

    Returns:
        float32 [..., dim], where ... is the broadcast shape of `chains` and `steps`.
    """
    blocks = torch.arange((dim + 3) // 4, device=seed.device)
    c0, c1, c2 = torch.broadcast_tensors(chains[..., None], steps[..., None], blocks)
    c3 = torch.zeros_like(c0)
    k0, k1 = seed & _LOW_WORD_MASK, _get_high_word(seed)
    for _ in range(10):
        p0, p1 = c0 * 0xD2511F53, c2 * 0xCD9E8D57
        c0, c1 = _get_high_word(p1) ^ c1 ^ k0, p1 & _LOW_WORD_MASK
        c2, c3 = _get_high_word(p0) ^ c3 ^ k1, p0 & _LOW_WORD_MASK
        k0, k1 = (k0 + 0x9E3779B9) & _LOW_WORD_MASK, (k1 + 0xBB67AE85) & _LOW_WORD_MASK
    words = torch.stack([c0, c1, c2, c3], dim=-1).flatten(-2)[..., :dim]
    # 23 bits, so that adding a half is exact in float32.
    return ((words >> 9).float() + 0.5) * 2.0**-23


def sample_normal(seed: Tensor, chains: Tensor, steps: Tensor, dim: int) -> Tensor:
    """Sample from N(0, 1), with the arguments and shape of `sample_uniform`."""
    pairs = sample_uniform(seed, chains, steps, dim + dim % 2)
    radius, angle = (-2 * pairs[..., 0::2].log()).sqrt(), 2 * math.pi * pairs[..., 1::2]
    return torch.stack([radius * angle.cos(), radius * angle.sin()], dim=-1).flatten(-2)[..., :dim]


def sample_paired_normal(seed: Tensor, chains: Tensor, steps: Tensor, dim: int) -> Tensor:
    """Sample antithetic pairs: chains 2n and 2n + 1 get ± `sample_normal` of chain n."""
    return sample_normal(seed, chains >> 1, steps, dim) * (1 - 2 * (chains & 1))[..., None]


def _get_high_word(value: Tensor) -> Tensor:
    return (value >> 32) & _LOW_WORD_MASK
