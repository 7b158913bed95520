"""Low-rank adapters on some parts of a network, and nowhere else."""

from collections.abc import Sequence

import torch
from peft import LoraConfig, LoraModel
from peft.tuners.lora import LoraLayer
from torch import Tensor, nn

from unsee.models import distributed
from unsee.models.weights import Update

_ADAPTER = "default"


class Lora:
    """Adapts, in place, every linear layer in `parts`."""

    def __init__(self, network: nn.Module, parts: Sequence[nn.Module], rank: int) -> None:
        # Chosen by identity, since vision towers reuse names such as q_proj.
        linear = {module for part in parts for module in part.modules() if isinstance(module, nn.Linear)}
        # Given the network itself, PEFT looks for its input embeddings, which Grounding DINO does not name.
        holder = nn.Sequential(network)
        names = [name for name, module in holder.named_modules() if module in linear]
        self._tuner = LoraModel(holder, LoraConfig(r=rank, lora_alpha=2 * rank, target_modules=names), _ADAPTER)
        self._layers = {name: module for name, module in network.named_modules() if isinstance(module, LoraLayer)}
        self.parameters = [weight for weight in network.parameters() if weight.requires_grad]
        for weight in self.parameters:
            weight.data = weight.data.float()  # half precision would round small steps away

    def gradient(self) -> Tensor:
        distributed.average(self.parameters)
        return torch.cat([weight.grad.flatten() for weight in self.parameters if weight.grad is not None]).cpu()

    def updates(self) -> list[Update]:
        return [
            (
                f"{name}.weight",
                layer.lora_B[_ADAPTER].weight.detach().cpu() * layer.scaling[_ADAPTER],
                layer.lora_A[_ADAPTER].weight.detach().cpu(),
            )
            for name, layer in self._layers.items()
        ]

    def remove(self) -> None:
        self._tuner.unload()
