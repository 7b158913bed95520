"""What a method for generative models is given, and what it gives back."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple

from pydantic import Field, PositiveFloat, PositiveInt

from unsee.concepts.concept import Concept, MemoryEdit
from unsee.concepts.samples import Sample
from unsee.eval.goals import Goals
from unsee.memory import Memory
from unsee.models.image_features import ImageFeatures
from unsee.models.vlm import VisionLanguageModel
from unsee.models.weights import Update
from unsee.progress import Progress
from unsee.settings import Strict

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
    """Those of the training images that are unsee's own."""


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
    """Some that were forgotten before, and are not trained again. Their memories must go on working."""
    other_names: Sequence[str] = ()
    """Of the earlier concepts that `earlier` leaves out."""
    base: str | None = None
    """Stands for the model that is given, where that is no longer the original."""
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


class Settings(Strict):
    """What every method takes. Each adds its own in a subclass."""

    learning_rate: PositiveFloat
    steps: PositiveInt
    """In one round, for each concept."""
    rounds: PositiveInt
    rank: int = Field(ge=1, le=1024)
    edit_steps: PositiveInt
    edit_learning_rate: PositiveFloat
    gradient_checkpointing: bool | None = None
    answer_tokens: int = Field(32, ge=1, le=1024)
    everyday_photos: int = Field(10, ge=4, le=10)
    general_words: dict[str, str] = {}
    goals: Goals = Goals()


class Workload(NamedTuple):
    """The size of a request, for a dry run."""

    concepts: int
    photos: int
    photo_tokens: int
    """Of one photo, or in a text-only model of one passage."""
    sees: bool
    given_tokens: int
    """Of the user's own conversations."""
    is_first: bool
    mlp_widths: list[int]


class Cost(NamedTuple):
    """In tokens through the language model. A backward pass counts as a second forward one."""

    preparing: float
    each_round: float
    likely_rounds: int
    held_bytes: int = 0
    """Beside the weights and the activations."""


@dataclass(frozen=True)
class Method(ABC):
    name: str
    settings: Settings

    defaults: ClassVar[dict[str, Any]] = {}
    """Values for the settings that have none, or that differ from those of the class that it extends."""
    is_additive: ClassVar[bool]
    """Whether each concept has a change of its own. Otherwise every request trains all concepts again, into one."""
    needs_photos: ClassVar[bool]
    """If so, a text-only model is shown passages in their place."""

    @property
    def memory_tokens(self) -> int:
        """How many of a prompt's tokens one memory takes."""
        return 0

    @abstractmethod
    def forget(self, original: VisionLanguageModel, task: Task, progress: Progress) -> Trained:
        """It may leave the model changed."""

    @abstractmethod
    def edit(
        self,
        release: VisionLanguageModel,
        task: Task,
        wanted: MemoryEdit,
        memories: Mapping[Concept, Memory],
        progress: Progress,
    ) -> Memory:
        """The edited memory of the task's one concept.

        `memories` holds that one as `forget` made it, and some others, in the workspace's order.
        """

    @abstractmethod
    def cost(self, workload: Workload) -> Cost: ...
