"""What the training loop asks of a method."""

from collections.abc import Collection
from typing import Protocol

from torch import Tensor

from unsee.memory.concept import Concept
from unsee.memory.residue import Residue
from unsee.memory.tokens import Memory
from unsee.models.weights import Update
from unsee.progress import Progress


class Method(Protocol):
    """Edits the model that it was given, in place."""

    first_round: int
    """-1 if it has a round of preparation, after which there is nothing to check yet."""
    converges: bool
    """Whether a round trains to the end. Then, with no name left, one that gained little is the last."""

    def train_round(self, number: int, progress: Progress, leaking: Collection[Concept] = ()) -> None:
        """`leaking` holds the concepts that the last check found still named. A method need not heed it."""

    def memories(self) -> dict[Concept, Memory]: ...

    def updates(self) -> list[Update]: ...

    def residues(self) -> dict[Concept, Residue]: ...

    def state(self) -> dict[str, Tensor]:
        """All that `load` needs to go on after the last round."""

    def load(self, state: dict[str, Tensor]) -> None: ...
