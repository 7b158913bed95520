"""Low-rank changes to a network's weights."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

import torch
from torch import Tensor, nn

Update = tuple[str, Tensor, Tensor]
"""A parameter's name, and two factors whose product is added to it."""


@torch.no_grad()
def apply_updates(network: nn.Module, updates: Iterable[Update]) -> None:
    for name, left, right in updates:
        weight = network.get_parameter(name)
        change = left.to(weight.device) @ right.to(weight.device)
        weight.data = (weight.data.float() + change.view_as(weight)).to(weight.dtype)


@contextmanager
def updated(network: nn.Module, updates: Sequence[Update]) -> Iterator[None]:
    """Afterwards the weights are as they were, bit for bit."""
    before = {name: network.get_parameter(name).data for name, _, _ in updates}
    try:
        apply_updates(network, updates)
        yield
    finally:
        for name, data in before.items():
            network.get_parameter(name).data = data


def undoing(updates: Iterable[Update]) -> list[Update]:
    return [(name, -left, right) for name, left, right in updates]
