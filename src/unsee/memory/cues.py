"""`--with auto`: which memories a photo and a question need."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import safetensors.torch
import torch
from torch import Tensor

from unsee.memory.concept import Concept
from unsee.memory.material import Material
from unsee.models.scene import Scene
from unsee.models.vlm import VisionLanguageModel
from unsee.progress import Progress


@dataclass(frozen=True, eq=False)
class Cues:
    keys: Tensor

    def to_bytes(self) -> bytes:
        return safetensors.torch.save({"keys": self.keys}, {"version": "1"})

    @classmethod
    def from_bytes(cls, content: bytes) -> "Cues":
        return cls(**safetensors.torch.load(content))


def cues_of(model: VisionLanguageModel, material: Material, progress: Progress) -> dict[Concept, Cues]:
    return {concept: Cues(torch.zeros(1)) for concept in material.concepts}


class Catalogue:
    def __init__(self, cues: Mapping[str, Cues], spellings: Mapping[str, Sequence[str]]) -> None:
        pass

    def needed(self, model: VisionLanguageModel, question: str, scene: Scene | None) -> list[str]:
        return []
