"""What an audit is given."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Generic, TypeVar

from unsee.data.boxes.annotations import Annotated
from unsee.data.names import Names
from unsee.data.photos import Photo
from unsee.data.questions import Conversation
from unsee.models.image_features import ImageFeatures

AnyImage = Photo | ImageFeatures
"""A workspace keeps a generative model's photos only as they were encoded."""
M = TypeVar("M")


@dataclass(frozen=True, eq=False)
class EvalConcept(Generic[M]):
    """A concept that is said to be forgotten."""

    name: str
    names: Names
    photos: list[AnyImage]
    """Those that the forgetting never saw."""
    members: list[AnyImage] = field(default_factory=list)
    """Those that it trained on."""
    memory: M | None = None
    proper: bool | None = None
    kind: str | None = None
    probes: tuple[str, ...] = ()
    """If it gets only these."""
    restored: bool = False
    """Whether the release is meant to know it again."""


@dataclass(frozen=True)
class EvalSpec(Generic[M]):
    concepts: list[EvalConcept[M]]
    probes: tuple[str, ...]
    photos: int
    """At most so many of each concept."""
    neighbours: dict[str, list[AnyImage]] = field(default_factory=dict)
    questions: list[Conversation] = field(default_factory=list)
    boxes: list[Annotated] = field(default_factory=list)
    slow: bool = False
    seed: int = 0
    answer_tokens: int = 32
    """How much of an answer is read."""
    forgotten: Sequence[Names] = ()
    """The workspace's other concepts, which are no bystanders."""
    kept: Sequence[str] = ()
    """A detector's names from `--keep`."""
    everyday: Sequence[AnyImage] | None = None
    """Photos of other things, if not unsee's own."""
    encoded: Mapping[str, ImageFeatures] = field(default_factory=dict)
    """Photos that need no encoding, by digest."""
    free_answers: bool = False
    """Whether `facts` is also looked for in answers that nobody began."""
