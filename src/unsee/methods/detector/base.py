"""What a method for detectors is given, and what it gives back."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Literal, Self

from pydantic import Field, PositiveFloat, PositiveInt
from torch import nn

from unsee.concepts.detector.nouns import NounIndex
from unsee.concepts.detector.target import Target
from unsee.eval.goals import DetectorGoals
from unsee.memory import WeightMemory
from unsee.methods.detector.splits import Splits, SplitSettings
from unsee.models.detectors import Detector
from unsee.progress import Progress

Needs = Literal["name", "photos", "boxes"]
Resume = Callable[[Target, Callable[[], WeightMemory]], WeightMemory]
"""Gives a concept's memory from an earlier, unfinished run, or else makes it."""


class DetectorSettings(SplitSettings):
    """What every method takes. Each adds its own in a subclass."""

    synonyms: bool = True
    """Whether unsee finds other words for a concept, and forgets them too."""
    goals: DetectorGoals = DetectorGoals()


class LoraSettings(DetectorSettings):
    scope: int = Field(3, ge=1, le=5)
    """How far into the network the LoRA reaches, as SafeDetect numbers it."""
    steps: PositiveInt = 120
    """For each concept."""
    learning_rate: PositiveFloat = 0.003
    rank: int = Field(16, ge=1, le=1024)
    tau: PositiveFloat = 0.07


@dataclass(frozen=True)
class DetectorTask:
    targets: list[Target]
    """Those to fit now, of all that `splits` has."""
    splits: Splits
    nouns: NounIndex
    seed: int = 0
    earlier: Mapping[Target, WeightMemory] = field(default_factory=dict)
    resume: Resume = lambda _, make: make()

    def of(self, targets: list[Target]) -> Self:
        """For one method's share of a request, which trains on no other's boxes."""
        training = {target: own for target, own in self.splits.training.items() if target in targets}
        return replace(self, targets=targets, splits=replace(self.splits, training=training))


@dataclass(frozen=True)
class DetectorMethod(ABC):
    name: str
    settings: DetectorSettings

    defaults: ClassVar[dict[str, Any]] = {}
    """Values that differ from those of its settings' class."""
    needs: ClassVar[Needs]
    """A method that needs boxes trains on them, and is judged by detection alone. Any other moves the name's vector."""

    @property
    def protects_by(self) -> str:
        """For the report, before the names that it keeps."""
        return "Held"

    def with_retain_set(self, original: Detector, splits: Splits) -> Splits:
        """With the photos of other things that it will train on."""
        return splits

    @abstractmethod
    def forget(self, original: Detector, task: DetectorTask, progress: Progress) -> dict[Target, WeightMemory]:
        """Each target's memory. The release is the detector less these, and `original` is left as it was."""

    @abstractmethod
    def cost(self, photo_tokens: int) -> float:
        """For a dry run: of one concept, in tokens through the whole network."""


class LoraMethod(DetectorMethod):
    """It trains a LoRA for each concept, which is that concept's memory, negated."""

    settings: LoraSettings
    needs = "boxes"

    def cost(self, photo_tokens: int) -> float:
        return photo_tokens * self.settings.steps / 2  # a step runs a few layers, forwards and back


def trainable_layers(detector: Detector, scope: int) -> dict[str, nn.Linear]:
    """Those of the scopes up to this one, counted from 0. The text encoder's last MLP is left to `by-name`."""
    prefixes = tuple(f"{name}." for names in detector.scope_modules()[: scope + 1] for name in names)
    text, last = detector.text_layers, detector.last_text_layer
    reserved = (f"{last}.{text.mlp_input}", f"{last}.{text.mlp_output}")
    return {
        name: module
        for name, module in detector.network.named_modules()
        if isinstance(module, nn.Linear) and f"{name}.".startswith(prefixes) and name not in reserved
    }
