"""One step of decoding for many prompts, which share the weights' matrix products and keep their caches apart.

A step costs little more for a hundred tokens than for one, since most of its time goes into reading the weights.
"""

from collections.abc import Sequence
from itertools import accumulate
from typing import Any, NamedTuple

import torch
from torch import Tensor
from transformers.integrations.sdpa_attention import sdpa_attention_forward

from unsee.models.adapter import Adapter, adapted
from unsee.models.attention import attending_by


class CacheGroup(NamedTuple):
    """Tokens in a row that attend within one cache."""

    cache: Any
    size: int = 1
    mask: Tensor | None = None  # (1, 1, size, cached tokens + size)
    adapter: Adapter | None = None


def step(network: Any, tokens: Sequence[int], positions: Tensor, parts: Sequence[CacheGroup]) -> Tensor:
    """(tokens, width) hidden states, from (tokens, axes) positions. Tokens past the last part attend to nothing."""
    decoder, by_axis = network.get_decoder(), positions.T[..., None].to(network.device)
    ends = accumulate(part.size for part in parts)
    adapters = [(slice(end - part.size, end), part.adapter) for part, end in zip(parts, ends, strict=True)]
    with attending_by(network, _attend_by_part), adapted(network, adapters):
        output = decoder(
            input_ids=torch.tensor(tokens, device=network.device)[:, None],
            position_ids=by_axis[0] if len(by_axis) == 1 else by_axis,
            use_cache=False,
            parts=parts,
        )
    return output.last_hidden_state[:, 0]


def _attend_by_part(
    module: Any,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    _: None,
    *,
    parts: Sequence[CacheGroup],
    scaling: float,
    **__: Any,
) -> tuple[Tensor, None]:
    """The first three are (tokens, heads, 1, head size)."""
    recorded, start = torch.zeros_like(query).transpose(1, 2), 0
    for cache, size, mask, _adapter in parts:
        own = [each[start : start + size].transpose(0, 2) for each in (query, key, value)]
        keys, values = cache.update(own[1], own[2], module.layer_idx)
        attended, _weights = sdpa_attention_forward(module, own[0], keys, values, mask, scaling=scaling)
        recorded[start : start + size], start = attended.transpose(0, 1), start + size
    return recorded, None
