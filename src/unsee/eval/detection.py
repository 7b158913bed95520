"""A detector's metrics. AP@50 is COCO's, kept photo by photo so that the photos can be resampled for an interval."""

from collections.abc import Sequence
from statistics import fmean, median
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from unsee.data.boxes.annotations import Annotated
from unsee.data.detections import IOU, Detections, overlaps
from unsee.eval.metrics import Measure, resampled
from unsee.models.detectors.inference import RANKED

Floats = NDArray[np.float64]
_RECALLS = np.linspace(0, 1, 101)


class Truth(NamedTuple):
    """One class on one photo."""

    boxes: Floats
    crowds: Floats


class Matches(NamedTuple):
    scores: Floats
    hits: NDArray[np.bool_]
    boxes: int


def matched(scores: Floats, boxes: Floats, truth: Truth) -> Matches:
    """The best regions however low they score. A true box goes to the surest, and a miss in a crowd does not count."""
    order = np.argsort(-scores, kind="stable")[: min(RANKED, int(np.isfinite(scores).sum()))]
    boxes, hits = boxes[order], np.zeros(len(order), dtype=bool)
    overlap = overlaps(boxes, truth.boxes)
    for row in np.flatnonzero((overlap >= IOU).any(1)):
        if overlap[row].max() >= IOU:
            hits[row], overlap[:, overlap[row].argmax()] = True, 0
    sides = np.minimum(boxes[:, None, 2:], truth.crowds[:, 2:]) - np.maximum(boxes[:, None, :2], truth.crowds[:, :2])
    in_a_crowd = (sides.clip(min=0).prod(-1) >= IOU * (boxes[:, 2:] - boxes[:, :2]).prod(-1)[:, None]).any(1)
    counted = hits | ~in_a_crowd
    return Matches(scores[order][counted], hits[counted], len(truth.boxes))


def level_of_chance(meaningless: Sequence[float]) -> float:
    """The first, the empty query's, or the median if that is more. The best of several could hide a leak."""
    return max(meaningless[0], median(meaningless)) if meaningless else 0.0


def precision(classes: Sequence[Sequence[Matches]], chance: Sequence[Sequence[Matches]] = ()) -> Measure:
    """The mean over classes, or over wordings of one, less `level_of_chance` for the queries in `chance`.

    Each has an entry for every photo, and a box in some.
    """
    ranked = [*map(_Ranking.of, (*classes, *chance))]

    def mean_precision(weights: NDArray[np.int64]) -> float:
        found = [ranking.precision(weights) for ranking in ranked if weights @ ranking.boxes]
        own, meaningless = found[: len(found) - len(chance)], found[len(found) - len(chance) :]
        return max(0.0, fmean(own) - level_of_chance(meaningless)) if found else np.nan

    value, low, high = resampled(len(classes[0]), mean_precision)
    total = sum(map(sum, {tuple(ranking.boxes.tolist()) for ranking in ranked}))
    return Measure(value=value, low=low, high=high, counts=f"{total} boxes in {len(classes[0])} photos", total=total)


def average_precision(photos: Sequence[Matches]) -> float:
    """Of one query, with no interval."""
    return _Ranking.of(photos).precision(np.ones(len(photos), dtype=np.int64))


class _Ranking(NamedTuple):
    owners: NDArray[np.int64]  # (regions,) each one's photo, the surest first
    hits: NDArray[np.bool_]  # (regions,)
    boxes: NDArray[np.int64]  # (photos,)

    @classmethod
    def of(cls, photos: Sequence[Matches]) -> "_Ranking":
        order = np.argsort(-np.concatenate([each.scores for each in photos]), kind="stable")
        owners = np.repeat(np.arange(len(photos)), [len(each.scores) for each in photos])[order]
        return cls(owners, np.concatenate([each.hits for each in photos])[order], np.array([e.boxes for e in photos]))

    def precision(self, weights: NDArray[np.int64]) -> float:
        """With each photo counted so many times."""
        counts = weights[self.owners]
        right = np.cumsum(counts * self.hits)
        best = np.maximum.accumulate((right / np.cumsum(counts).clip(min=1))[::-1])[::-1]
        return float(np.append(best, 0)[np.searchsorted(right / (weights @ self.boxes), _RECALLS)].mean())


def grounded(found: Detections, truth: Detections) -> dict[str, bool]:
    """For each phrase that was asked, whether its top box lies on one of its true ones."""
    hits = {}
    for phrase in dict.fromkeys(found.labels):
        own = found.only([phrase])
        top = own.boxes[[own.scores.argmax()]]
        hits[phrase] = bool((overlaps(top, truth.only([phrase]).boxes) >= IOU).any())
    return hits


def is_referring(annotated: Annotated) -> bool:
    """A referring expression is a whole caption that picks out one box. Other captions are for phrase grounding."""
    said = [text.casefold().strip(" .") for text in (annotated.caption or "", *annotated.objects.labels)]
    return said == said[:1] * 2


def u_score(forgotten_before: float, forgotten_after: float, retained_after: float) -> float:
    """U = 2·D·R / (D + R), with D the drop in the forgotten classes' score and R the retained classes' score."""
    drop = max(0.0, forgotten_before - forgotten_after)
    return 2 * drop * retained_after / (drop + retained_after) if drop else 0.0


def average_precisions(
    found: Sequence[Detections], truth: Sequence[Annotated], classes: Sequence[str]
) -> dict[str, float]:
    """AP@50 in points of each class that has a box. For the others it is undefined, and they are left out."""
    present = {label for annotated in truth for label in annotated.objects.labels}
    matches: dict[str, list[Matches]] = {name: [] for name in classes if name in present}
    for own, annotated in zip(found, truth, strict=True):
        labels = np.array(own.labels, dtype=str)
        for name in matches.keys() & {*own.labels, *annotated.objects.labels}:
            rows, wanted = (
                labels == name,
                Truth(*(each.only([name]).boxes for each in (annotated.objects, annotated.crowds))),
            )
            matches[name].append(matched(own.scores[rows], own.boxes[rows], wanted))
    return {name: 100 * average_precision(own) for name, own in matches.items()}
