"""Replace the language model's attention function, or record its inputs."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from torch import Tensor
from transformers import AttentionInterface
from transformers.integrations.sdpa_attention import sdpa_attention_forward


class AttentionInputs(NamedTuple):
    """One layer's attention over one pack, with positions applied."""

    queries: Tensor  # (key heads, heads to each, tokens, head size), scaled
    keys: Tensor  # (key heads, 1, tokens, head size)
    mask: Tensor  # (tokens, tokens)

    def shares(self) -> Tensor:
        """(heads, tokens, tokens)"""
        return ((self.queries @ self.keys.mT).float() + self.mask).softmax(-1).flatten(0, 1)


@contextmanager
def attending_by(network: Any, attend: Callable[..., tuple[Tensor, None]]) -> Iterator[None]:
    config, name = network.get_decoder().config, f"unsee_{attend.__name__}"
    AttentionInterface.register(name, attend)
    usual, config._attn_implementation = config._attn_implementation, name
    try:
        yield
    finally:
        config._attn_implementation = usual


@contextmanager
def recording_attention(network: Any) -> Iterator[list[AttentionInputs]]:
    """A list that grows by one with each layer that runs."""
    recorded: list[AttentionInputs] = []

    def recording(module: Any, query: Tensor, key: Tensor, value: Tensor, mask: Tensor, **options: Any) -> Any:
        queries = query[0].unflatten(0, (key.shape[1], -1)) * options["scaling"]
        recorded.append(AttentionInputs(queries, key[0, :, None], mask[0, 0]))
        return sdpa_attention_forward(module, query, key, value, mask, **options)

    try:
        with attending_by(network, recording):
            yield recorded
    finally:  # the registry outlives the model, and the closure holds its tensors
        AttentionInterface.register(f"unsee_{recording.__name__}", sdpa_attention_forward)
