"""What a baseline is given at each step: a photo to forget, a photo to retain, and what the detector makes of them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import ClassVar

import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits, logsigmoid

from unsee.methods.detector.settings import Settings
from unsee.models.detectors.base import Prediction

# The weights that OWL and Grounding DINO were trained with.
_ALPHA, _GAMMA, _CLASS_WEIGHT, _BOX_WEIGHT = 0.25, 2.0, 2.0, 5.0


@dataclass(frozen=True)
class LabelledPrediction:
    """A prediction, with the boxes that some of its queries should find."""

    seen: Prediction
    asked: list[int]
    """The queries that count."""
    boxes: Tensor  # (boxes, 4) corners, in pixels
    columns: Tensor  # (boxes,) the query of each
    size: tuple[int, int]

    @property
    def rows(self) -> Tensor:
        """(boxes,) the region that answers for each."""
        return (_BOX_WEIGHT * self._distances() - self.seen.logits[:, self.columns].sigmoid()).detach().argmin(0)

    def loss(self) -> Tensor:
        """The detection loss: focal on the scores, and L1 on the boxes."""
        wanted, rows = torch.zeros_like(self.seen.logits), self.rows
        wanted[rows, self.columns] = 1
        logits, wanted = self.seen.logits[:, self.asked], wanted[:, self.asked]
        surprise = binary_cross_entropy_with_logits(logits, wanted, reduction="none")
        focal = surprise * (logits.sigmoid() - wanted).abs() ** _GAMMA * torch.where(wanted > 0, _ALPHA, 1 - _ALPHA)
        misplaced = self._distances()[rows].diagonal().sum()
        return (_CLASS_WEIGHT * focal.sum() + _BOX_WEIGHT * misplaced) / max(1, len(rows))

    def likelihood(self) -> Tensor:
        """The mean log-probability of the boxes, or 0 if there are none."""
        return logsigmoid(self.seen.logits[self.rows, self.columns]).sum() / max(1, len(self.columns))

    def relabelled(self, column: int) -> "LabelledPrediction":
        return replace(self, asked=[*self.asked, column], columns=torch.full_like(self.columns, column))

    def _distances(self) -> Tensor:
        return ((self.seen.boxes[:, None] - self.boxes) / self.boxes.new_tensor(self.size * 2)).abs().sum(-1)


@dataclass(frozen=True)
class TrainingBatch:
    forget: LabelledPrediction
    """The concept's boxes."""
    beside: LabelledPrediction
    """The other classes' boxes on that photo."""
    retain: LabelledPrediction
    """Those on a photo without the concept."""


def gradient_of(loss: Tensor, parameters: Sequence[Tensor]) -> list[Tensor]:
    return list(torch.autograd.grad(loss, parameters, retain_graph=True, materialize_grads=True))


@dataclass(frozen=True)
class Step:
    number: int
    now: TrainingBatch
    before: TrainingBatch
    """The same photos, as the unedited detector saw them."""


class Baseline:
    edits_text: ClassVar[bool] = True

    def __init__(self, parameters: Sequence[Tensor], settings: Settings, seed: int) -> None:
        self.parameters, self.settings, self.seed = parameters, settings, seed

    def loss(self, step: Step) -> Tensor:
        raise NotImplementedError

    def gradient(self, step: Step) -> list[Tensor]:
        """What the optimiser descends."""
        return gradient_of(self.loss(step), self.parameters)

    def both_gradients(self, example: TrainingBatch) -> tuple[list[Tensor], list[Tensor]]:
        """Descending the first forgets, and descending the second retains."""
        return gradient_of(-example.forget.loss(), self.parameters), gradient_of(example.retain.loss(), self.parameters)

    def finish(self) -> None:
        """After the last step."""
