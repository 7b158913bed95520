"""A LoRA to train, on PEFT. It adapts the network in place until it is removed."""

from collections.abc import Collection, Mapping
from itertools import count
from typing import Any, Self

import torch
from peft import LoraConfig, LoraModel
from torch import Tensor, nn
from torch.nn.utils import parametrize

from unsee.models import distributed
from unsee.models.weights import Update

_NUMBERS = count()


class Lora:
    """ΔW = 2·B·A in each layer. Several can adapt one network at a time, and then add up."""

    def __init__(self, network: nn.Module, layers: Collection[str], rank: int) -> None:
        self._name = f"adapter{next(_NUMBERS)}"
        config = LoraConfig(r=rank, lora_alpha=2 * rank, target_modules=[f"0.{name}" for name in layers])
        # Given the network itself, PEFT looks for its input embeddings, which Grounding DINO does not name.
        self._tuner = LoraModel(nn.Sequential(network), config, self._name)
        self._layers: dict[str, Any] = {name: network.get_submodule(name) for name in layers}
        for layer in self._layers.values():
            layer.set_adapter(list(layer.lora_A))
        for weight in self.parameters:
            weight.data = weight.data.float()  # half precision would round small steps away

    @classmethod
    def on(cls, network: nn.Module, part: nn.Module, rank: int) -> Self:
        """On every linear layer of `part`, chosen by identity, since vision towers reuse names such as q_proj."""
        linear = {module for module in part.modules() if isinstance(module, nn.Linear)}
        return cls(network, [name for name, module in network.named_modules() if module in linear], rank)

    def start(self, seed: int, bases: Mapping[str, Tensor] | None = None) -> None:
        """Draw A anew, with rows of about unit length. Given a layer's basis N, A = A′·Nᵀ, and only A′ is trained."""
        generator = torch.Generator().manual_seed(seed)
        for name, layer in self._layers.items():
            down, basis = layer.lora_A[self._name], (bases or {}).get(name)
            width = down.in_features if basis is None else basis.shape[1]
            drawn = torch.randn(down.out_features, width, generator=generator) / width**0.5
            down.weight = nn.Parameter(drawn.to(down.weight))
            if basis is not None:
                parametrize.register_parametrization(down, "weight", _Spanned(basis), unsafe=True)

    @property
    def parameters(self) -> list[Tensor]:
        return [weight for name in self._layers for weight in self.parameters_of(name)]

    def parameters_of(self, name: str) -> list[Tensor]:
        layer = self._layers[name]
        return [*layer.lora_A[self._name].parameters(), *layer.lora_B[self._name].parameters()]

    def factors(self) -> dict[str, tuple[Tensor, Tensor]]:
        """By layer, two whose product is ΔW."""
        own = self._name
        return {
            name: (layer.lora_B[own].weight * layer.scaling[own], layer.lora_A[own].weight)
            for name, layer in self._layers.items()
        }

    def gradient(self) -> Tensor:
        distributed.average(self.parameters)
        return torch.cat([weight.grad.flatten() for weight in self.parameters if weight.grad is not None]).cpu()

    def updates(self) -> list[Update]:
        return [
            (f"{name}.weight", up.detach().cpu(), down.detach().cpu()) for name, (up, down) in self.factors().items()
        ]

    def remove(self) -> None:
        """With any other that adapts the network."""
        self._tuner.unload()


class _Spanned(nn.Module):
    def __init__(self, basis: Tensor) -> None:
        super().__init__()
        self.basis = basis

    def forward(self, coordinates: Tensor) -> Tensor:
        return coordinates @ self.basis.T
