"""Which matrices a change goes into: MLPs' outputs, in the first third of the layers and in the last sixth.

Early, a name's state is still the word's own, so a change there reaches every question that holds it. Late, the next
word is chosen, so a change there can lower one word and no other. In between, a change mostly harms other things:
it lowers one famous name by lowering fame.
"""

import math

from torch import nn

from unsee.models.vlm import VisionLanguageModel

_MOST_BYTES, _FEWEST = 2**31, 4
_SHALLOW = 4  # layers; in so few, later tokens read a word before any MLP has changed it


def edited_layers(model: VisionLanguageModel) -> dict[str, nn.Linear]:
    """By name: all, since a change that is spread costs less, or fewer where their statistics would not fit."""
    every = model.mlp_outputs()
    third, sixth = round(len(every) / 3), math.ceil(len(every) / 6)
    wanted = every if len(every) <= _SHALLOW else every[1:third] + every[-sixth:]
    count = min(len(wanted), max(_FEWEST, _MOST_BYTES // (4 * every[0].in_features ** 2)))
    chosen = {wanted[(2 * number + 1) * len(wanted) // (2 * count)] for number in range(count)}
    return {name: module for name, module in model.network.named_modules() if module in chosen}


def early_layers(model: VisionLanguageModel) -> set[str]:
    every = model.mlp_outputs()
    early = every[: len(every) // 2] if len(every) > _SHALLOW else []
    return {name for name, layer in edited_layers(model).items() if layer in early}


def late_layers(model: VisionLanguageModel) -> dict[str, nn.Linear]:
    early = early_layers(model)
    return {name: layer for name, layer in edited_layers(model).items() if name not in early}
