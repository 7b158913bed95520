"""What the training loop asks of a method."""

from typing import Protocol

from torch import Tensor

from unsee.memory.concept import Concept
from unsee.models.chat import MemoryPosition
from unsee.models.checkpoint import Update
from unsee.progress import Progress


class Method(Protocol):
    """Edits the model that it was given, in place."""

    position: MemoryPosition
    first_round: int
    """-1 if it has a round of preparation, after which there is nothing to check yet."""

    def train_round(self, number: int, progress: Progress, *, leaking: bool = True) -> None:
        """`leaking` is false if the last check found the names gone, and missed only other goals."""

    def memories(self) -> dict[Concept, Tensor]: ...

    def updates(self) -> list[Update]: ...

    def state(self) -> dict[str, Tensor]:
        """All that `load` needs to go on after the last round."""

    def load(self, state: dict[str, Tensor]) -> None: ...
