"""What a baseline is given at each step: a photo to forget, a photo to retain, and what the detector makes of them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits, logsigmoid

from unsee.concepts.detector.target import Target
from unsee.data.boxes.annotations import Annotated
from unsee.data.detections import Detections
from unsee.errors import InputError
from unsee.methods.detector.splits import Splits, boxes_of
from unsee.models.detectors.base import Detector, Prediction, View
from unsee.models.detectors.inference import look
from unsee.progress import Progress, tracked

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


class TrainingData:
    """The photos, taken as far as the frozen layers, and one prompt for them all."""

    @torch.no_grad()
    def __init__(self, detector: Detector, splits: Splits, scope: int, progress: Progress) -> None:
        names = [target.name for target in splits.training]
        self.queries = detector.one_prompt([*names, *detector.fitting(splits.retained)])
        self._kept = self.queries[len(names) :]
        self.retained = [each for each in splits.spare if each.objects.only(self._kept)]
        if not self.retained:
            raise InputError("This method also trains on other classes. Give --data photos with boxes of those alone.")
        photos = list(dict.fromkeys([*(each for own in splits.training.values() for each in own), *self.retained]))
        self.views: dict[Annotated, View] = {
            each: look(detector, each.photo, scope) for each in tracked(photos, "Looking at the boxes", progress)
        }
        prompt = detector.read(self.queries)
        self.unedited = {each: detector.predict(view, prompt) for each, view in self.views.items()}

    def batch(
        self, target: Target, shown: Annotated, other: Annotated, seen: dict[Annotated, Prediction]
    ) -> TrainingBatch:
        own = boxes_of(target, shown)
        beside, retain = (each.objects.only(self._kept) for each in (shown, other))
        return TrainingBatch(
            self._labelled(seen[shown], shown, own, [target.name] * len(own), [target.name]),
            self._labelled(seen[shown], shown, beside, beside.labels, self._kept),
            self._labelled(seen[other], other, retain, retain.labels, self._kept),
        )

    def _labelled(
        self, seen: Prediction, each: Annotated, truth: Detections, labels: Sequence[str], asked: Sequence[str]
    ) -> LabelledPrediction:
        place = self.queries.index
        columns = seen.logits.new_tensor(list(map(place, labels)), dtype=torch.long)
        return LabelledPrediction(
            seen, list(map(place, asked)), seen.boxes.new_tensor(truth.boxes), columns, each.photo.size
        )
