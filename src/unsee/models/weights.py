"""Low-rank changes to a network's weights."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import groupby
from operator import itemgetter

import torch
from torch import Tensor, nn

Update = tuple[str, Tensor, Tensor]
"""A parameter's name, and two factors whose product is added to it."""


@torch.no_grad()
def edited(weight_of: Callable[[str], Tensor], updates: Iterable[Update]) -> Iterator[tuple[str, Tensor]]:
    """Each weight with its updates. They are summed first, so that it is rounded once."""
    for name, own in groupby(sorted(updates, key=itemgetter(0)), key=itemgetter(0)):
        weight = weight_of(name)
        change = sum((left.to(weight.device) @ right.to(weight.device)).view_as(weight) for _, left, right in own)
        yield name, (weight.data.float() + change).to(weight.dtype)


def apply_updates(network: nn.Module, updates: Iterable[Update]) -> None:
    for name, weight in edited(network.get_parameter, updates):
        network.get_parameter(name).data = weight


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


def flattened(updates: Iterable[Update]) -> dict[str, Tensor]:
    """For storing."""
    return {f"{name}.{side}": pair[side] for name, *pair in concatenated(updates) for side in (0, 1)}


def concatenated(updates: Iterable[Update]) -> list[Update]:
    """Several updates of one weight become one."""
    pairs: dict[str, list[tuple[Tensor, Tensor]]] = {}
    for name, left, right in updates:
        pairs.setdefault(name, []).append((left, right))
    return [
        (name, torch.cat([left for left, _ in own], dim=1), torch.cat([right for _, right in own]))
        for name, own in pairs.items()
    ]


def unflattened(tensors: dict[str, Tensor]) -> list[Update]:
    return [(name, tensors[f"{name}.0"], tensors[f"{name}.1"]) for name in sorted({key[:-2] for key in tensors})]


def scaled(updates: Iterable[Update], factor: float) -> list[Update]:
    return [(name, factor * left, right) for name, left, right in updates]


def undoing(updates: Iterable[Update]) -> list[Update]:
    return scaled(updates, -1)
