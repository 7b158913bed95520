"""What the training loop asks of a method whose memories are tokens."""

from collections.abc import Callable
from typing import Protocol

from torch import Tensor

from unsee.concepts.concept import Concept
from unsee.memory import Memory
from unsee.methods.settings import Settings
from unsee.methods.tokens.data import TrainingSet
from unsee.models.vlm import VisionLanguageModel
from unsee.models.weights import Update
from unsee.progress import Progress


class Trainer(Protocol):
    """Edits the model that it was given, in place."""

    first_round: int
    """-1 if it has a round of preparation, after which there is nothing to check yet."""

    def train_round(self, number: int, progress: Progress) -> None: ...

    def memories(self) -> dict[Concept, Memory]: ...

    def updates(self) -> list[Update]: ...

    def state(self) -> dict[str, Tensor]:
        """All that `load` needs to go on after the last round."""

    def load(self, state: dict[str, Tensor]) -> None: ...


TrainerClass = Callable[[VisionLanguageModel, TrainingSet, Settings, Progress], Trainer]
