"""Labelled boxes on one photo: what a detector found, or what an annotation says is there."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

IOU = 0.5


@dataclass(frozen=True, eq=False)
class Detections:
    image: str
    labels: tuple[str, ...]
    scores: NDArray[np.float64]
    """From 0 to 1. An annotation's are 1."""
    boxes: NDArray[np.float64]
    """(boxes, 4): x1, y1, x2, y2, in pixels of the upright photo."""

    def __len__(self) -> int:
        return len(self.labels)

    def only(self, labels: Collection[str]) -> "Detections":
        rows = [row for row, label in enumerate(self.labels) if label in labels]
        return Detections(self.image, tuple(self.labels[row] for row in rows), self.scores[rows], self.boxes[rows])

    def rows(self) -> list[dict[str, Any]]:
        """One plain dict a box, with `image`, `label`, `score` and `box`."""
        return [
            {"image": self.image, "label": label, "score": round(float(score), 4), "box": box.round(1).tolist()}
            for label, score, box in zip(self.labels, self.scores, self.boxes, strict=True)
        ]


def overlaps(first: NDArray[np.float64], second: NDArray[np.float64]) -> NDArray[np.float64]:
    """(first, second): intersection over union."""
    sides = np.minimum(first[:, None, 2:], second[:, 2:]) - np.maximum(first[:, None, :2], second[:, :2])
    shared = sides.clip(min=0).prod(-1)
    areas = [(boxes[:, 2:] - boxes[:, :2]).prod(-1) for boxes in (first, second)]
    return shared / np.maximum(areas[0][:, None] + areas[1] - shared, 1e-12)
