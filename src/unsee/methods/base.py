"""What a method for generative models is given, and what it gives back."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Protocol

from unsee.concepts.concept import Concept
from unsee.concepts.samples import Sample
from unsee.data.questions import Turn
from unsee.memory import Memory
from unsee.methods.settings import Settings
from unsee.models.image_features import ImageFeatures
from unsee.models.vlm import VisionLanguageModel
from unsee.models.weights import Update
from unsee.progress import Progress

MOST_OTHERS = 4
"""Of the other memories, beside which one is edited."""


@dataclass(frozen=True)
class RetainSet:
    """What must stay as it is."""

    kept: dict[str, list[ImageFeatures]]
    """Each name to keep, with its held-back photos if it has any."""
    training_images: list[ImageFeatures]
    held_back_images: list[ImageFeatures]
    samples: list[Sample] = field(default_factory=list)
    everyday: list[ImageFeatures] = field(default_factory=list)
    """Those of the training scenes that are unsee's own."""


@dataclass(frozen=True)
class Task:
    concepts: list[Concept]
    given: Mapping[Concept, list[Sample]]
    """The user's own conversations on each."""
    protected: RetainSet
    original: str
    """The digest of its weights."""
    seed: int = 0
    earlier: Sequence[Concept] = ()
    """Forgotten before, and not trained again. Their memories must go on working."""
    inherited: Sequence[Update] = ()
    """An edit that holds erased concepts. It is applied once the original has answered."""
    saved: bytes | None = None
    """The last thing that an interrupted run of this task passed to `save`."""
    save: Callable[[bytes], None] = lambda _: None


@dataclass(frozen=True)
class Trained:
    updates: list[Update]
    """From the model as it was given to the release."""
    memories: dict[Concept, Memory]
    rounds: int


@dataclass(frozen=True)
class MemoryEdit:
    """All of a memory's edits together."""

    name: str | None
    facts: list[tuple[Turn, ...]]


class Method(Protocol):
    def forget(self, original: VisionLanguageModel, task: Task, settings: Settings, progress: Progress) -> Trained:
        """It may leave the model changed."""

    def edit(
        self,
        release: VisionLanguageModel,
        task: Task,
        wanted_edit: MemoryEdit,
        memories: Mapping[Concept, Memory],
        settings: Settings,
        progress: Progress,
    ) -> Memory:
        """The memory of the task's one concept, with the wish in it.

        `memories` holds that one as `forget` made it, and some others, in the workspace's order.
        """
