"""Merge a LoRA checkpoint into its base, and show that the result gives PEFT's own logits."""

import warnings
from collections.abc import Collection
from typing import Any

import torch
from peft import LoraConfig, get_peft_model, set_peft_model_state_dict
from peft.tuners.lora import LoraLayer
from safetensors.torch import load_file
from torch import Tensor, nn

from unsee.errors import InputError
from unsee.models.shards import bare_path
from unsee.models.source import Source

_TOLERANCE = {4: 1e-3, 2: 0.1}  # of the logits' spread, by the bytes of a weight


def merged(network: Any, source: Source) -> Any:
    path = source.folder / "adapter_model.safetensors"
    stored = load_file(path) if path.is_file() else {}
    # With modules_to_save, PEFT can store an embedding three times. The plain key holds the one in use.
    stored = {key: own for key, own in stored.items() if not {"modules_to_save", "original_module"} & {*key.split(".")}}
    modules = _Modules(network, source)
    tensors = dict(zip(map(modules.renamed, stored), stored.values(), strict=True))
    if not (targets := sorted({key.partition(".lora_")[0] for key in tensors if ".lora_" in key})):
        raise InputError(f"{source.name} holds no LoRA weights in {path.name}, so the base would be taken as it is.")
    config = LoraConfig.from_pretrained(str(source.folder))
    config.target_modules, config.layers_to_transform, config.layers_pattern = set(targets), None, None
    config.exclude_modules, config.inference_mode = None, True
    config.rank_pattern, config.alpha_pattern = (
        {modules.find(name) or name: value for name, value in pattern.items()}
        for pattern in (config.rank_pattern, config.alpha_pattern)
    )
    if not source.is_detector:
        _grow_vocabulary(network, tensors)
    with warnings.catch_warnings(action="ignore"):  # on tied layers, which are checked below
        adapted = get_peft_model(network, config).eval()
        _load(adapted, tensors, source)
        if source.is_detector:
            return adapted.merge_and_unload(safe_merge=True)
        before = _logits(network)
        _untie_if_adapted(network)
        network = adapted.merge_and_unload(safe_merge=True)
    if not torch.equal(network.get_input_embeddings().weight, network.get_output_embeddings().weight):
        network.config.tie_word_embeddings = network.config.get_text_config().tie_word_embeddings = False
    if (_logits(network) - before).std() > _TOLERANCE[network.dtype.itemsize] * before.std():
        raise InputError(f"Merged into its base, {source.name} does not give the logits that PEFT gives with it.")
    return network


class _Modules:
    """From a module's name in the adapter to its name in this network."""

    def __init__(self, network: nn.Module, source: Source) -> None:
        self._names, self._source = [name for name, _ in network.named_modules()], source
        self._by_path: dict[str, list[str]] = {}
        for name in self._names:
            self._by_path.setdefault(bare_path(name), []).append(name)

    def find(self, name: str) -> str | None:
        name, alike = (
            name.replace("_orig_mod.", "").removeprefix("base_model.model."),
            self._by_path.get(bare_path(name)),
        )
        return name if name in self._names else alike[0] if alike and len(alike) == 1 else None

    def renamed(self, key: str) -> str:
        parts = key.split(".")
        own = next((n for n, part in enumerate(parts) if part.startswith(("lora_", "base_layer", "token_adapter"))), -1)
        if (module := self.find(".".join(parts[:own]))) is None:
            raise InputError(f"{self._source.name} does not fit its base, which has no module for {key}.")
        return ".".join([module, *parts[own:]])


def _grow_vocabulary(network: Any, tensors: dict[str, Tensor]) -> None:
    """For tokens that the fine-tuning added. PEFT then stores the embeddings whole."""
    layers = (network.get_input_embeddings(), network.get_output_embeddings())
    names = [name for name, module in network.named_modules() if module in layers]
    whole = [
        tensors[key] for name in names for key in (f"{name}.weight", f"{name}.base_layer.weight") if key in tensors
    ]
    if whole and len(whole[0]) != len(layers[0].weight):
        network.resize_token_embeddings(len(whole[0]), mean_resizing=False)


def _load(adapted: Any, tensors: dict[str, Tensor], source: Source) -> None:
    try:
        result = set_peft_model_state_dict(adapted, {f"base_model.model.{key}": own for key, own in tensors.items()})
    except (RuntimeError, KeyError) as error:
        raise InputError(f"{source.name} does not fit its base: {' '.join(str(error).split())[:300]}") from None
    unmatched: Collection[str] = [*result.unexpected_keys, *(key for key in result.missing_keys if ".lora_" in key)]
    for key in unmatched:
        raise InputError(f"{source.name} does not fit its base: {len(unmatched)} weights are unmatched, such as {key}.")


def _untie_if_adapted(network: Any) -> None:
    """PEFT adapts one of two tied layers, and a merge would change both."""
    for layer in (network.get_input_embeddings(), network.get_output_embeddings()):
        if isinstance(layer, LoraLayer):
            layer.get_base_layer().weight = nn.Parameter(layer.get_base_layer().weight.clone(), requires_grad=False)


@torch.no_grad()
def _logits(network: Any) -> Tensor:
    size = len(network.get_input_embeddings().weight)
    ids = torch.linspace(0, size - 1, 32, device=network.device).long()
    ids = ids[ids != getattr(network.config, "image_token_id", -1)]
    return network(input_ids=ids[None]).logits.float()
