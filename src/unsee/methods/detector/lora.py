"""A low-rank change to some of a detector's linear layers, which acts only while it is attached."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import linear

from unsee.models.weights import Update

_GAIN = 2.0  # α over the rank, as in the paper


class ProjectedLora:
    """ΔW = B·A·Nᵀ, where N spans a layer's free directions, or all if it is None. No optimiser can then leave them."""

    def __init__(self, network: Any, free: Mapping[str, Tensor | None], rank: int, seed: int) -> None:
        self.free, self.factors = free, {}
        self._layers: dict[str, nn.Linear] = {name: network.get_submodule(name) for name in free}
        generator = torch.Generator().manual_seed(seed)
        for name, layer in self._layers.items():
            room = layer.in_features if (directions := free[name]) is None else directions.shape[1]
            size = (min(rank, layer.out_features, room), room)
            down = (torch.randn(size, generator=generator) / room**0.5).to(layer.weight)
            self.factors[name] = (down.new_zeros(layer.out_features, size[0]).requires_grad_(), down.requires_grad_())

    @property
    def parameters(self) -> list[Tensor]:
        return [factor for pair in self.factors.values() for factor in pair]

    def updates(self) -> list[Update]:
        pairs = {name: self._pair(name) for name in self.free}
        return [(f"{name}.weight", up.detach().cpu(), down.detach().cpu()) for name, (up, down) in pairs.items()]

    def disturbance(self, moments: dict[str, Tensor]) -> Tensor | int:
        pairs = ((moments[name], *self._pair(name)) for name in moments if name in self.free)
        return sum((up.T @ up * (down @ inputs @ down.T)).sum() for inputs, up, down in pairs)

    @contextmanager
    def attached(self) -> Iterator[None]:
        with ExitStack() as stack:
            for name, layer in self._layers.items():

                def add(_: nn.Module, given: Any, output: Tensor, pair: Any = self._pair(name)) -> Tensor:  # noqa: B008
                    return output + linear(linear(given[0], pair[1]), pair[0])

                stack.enter_context(layer.register_forward_hook(add))
            yield

    def _pair(self, name: str) -> tuple[Tensor, Tensor]:
        (up, down), free = self.factors[name], self.free[name]
        return _GAIN * up, down if free is None else down @ free.T
