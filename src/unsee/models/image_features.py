"""A photo as the language model receives it. The vision tower is frozen, so each photo is encoded once."""

from dataclasses import dataclass

import safetensors.torch
import torch
from torch import Tensor


@dataclass(frozen=True, eq=False)
class ImageFeatures:
    ids: tuple[int, ...]
    """What the processor puts in place of the photo: image tokens and the marks around them."""
    offsets: Tensor  # (position axes, len(ids))
    features: Tensor  # (levels, image tokens, width)

    def to_bytes(self) -> bytes:
        tensors = {"ids": torch.tensor(self.ids), "offsets": self.offsets, "features": self.features}
        return safetensors.torch.save({name: value.contiguous() for name, value in tensors.items()}, {"version": "1"})

    @classmethod
    def from_bytes(cls, content: bytes) -> "ImageFeatures":
        tensors = safetensors.torch.load(content)
        return cls(tuple(tensors["ids"].tolist()), tensors["offsets"], tensors["features"])
