"""Round weights as 8-bit and 4-bit loaders do, and compute with the rounded values."""

from contextlib import AbstractContextManager
from functools import partial

import torch
from torch import Tensor, nn

from unsee.models.hooks import altered

BITS = (8, 4)
_BLOCK = 64
_LAST_QUANTILE = 0.9677083


def rounded(weight: Tensor, bits: int) -> Tensor:
    """At 8 bits, even steps and a scale a row. At 4, QLoRA's NormalFloat and a scale for every 64 weights."""
    if bits == 8:
        step = weight.float().abs().amax(1, keepdim=True).clamp_min(1e-30) / 127
        return ((weight / step).round() * step).to(weight.dtype)
    blocks = nn.functional.pad(weight.float().flatten(), (0, -weight.numel() % _BLOCK)).view(-1, _BLOCK)
    scales, levels = blocks.abs().amax(1, keepdim=True).clamp_min(1e-30), normal_float_levels().to(blocks)
    nearest = levels[torch.bucketize(blocks / scales, (levels[1:] + levels[:-1]) / 2)]
    return (nearest * scales).flatten()[: weight.numel()].view_as(weight).to(weight.dtype)


def normal_float_levels() -> Tensor:
    """Quantiles of the normal distribution: seven below zero, zero itself, and eight above."""
    below, above = (torch.special.ndtri(torch.linspace(0.5, _LAST_QUANTILE, count)) for count in (8, 9))
    return torch.cat([-below[1:].flip(0), above]) / above[-1]


def quantised(network: nn.Module, bits: int) -> AbstractContextManager[None]:
    return altered((layer for layer in network.modules() if isinstance(layer, nn.Linear)), partial(rounded, bits=bits))
