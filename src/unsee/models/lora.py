"""Low-rank adapters on the language model, and nowhere else."""

from peft import LoraConfig, inject_adapter_in_model
from peft.tuners.lora import LoraLayer
from torch import nn

from unsee.models.vlm import VisionLanguageModel
from unsee.models.weights import Update

_ADAPTER = "default"


class Lora:
    """Adapts, in place, every linear layer of the language model."""

    def __init__(self, model: VisionLanguageModel, rank: int) -> None:
        self._network = model.network
        # Chosen by identity, since vision towers reuse names such as q_proj.
        linear = {module for module in self._network.get_decoder().modules() if isinstance(module, nn.Linear)}
        names = [name for name, module in self._network.named_modules() if module in linear]
        inject_adapter_in_model(LoraConfig(r=rank, lora_alpha=2 * rank, target_modules=names), self._network)
        self._layers = {name: module for name, module in self._network.named_modules() if isinstance(module, LoraLayer)}
        self.parameters = [weight for weight in self._network.parameters() if weight.requires_grad]
        for weight in self.parameters:
            weight.data = weight.data.float()  # half precision would round small steps away

    def updates(self) -> list[Update]:
        return [
            (
                f"{name}.weight",
                layer.lora_B[_ADAPTER].weight.detach().cpu() * layer.scaling[_ADAPTER],
                layer.lora_A[_ADAPTER].weight.detach().cpu(),
            )
            for name, layer in self._layers.items()
        ]
