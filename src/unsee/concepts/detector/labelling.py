"""Boxes for photos that came without any: the original's own detections, which are called model-labelled."""

from collections.abc import Sequence

import numpy as np

from unsee.data.boxes.annotations import Annotated
from unsee.data.detections import IOU, Detections, overlaps
from unsee.data.photos import Photo
from unsee.models.detectors.base import Detector, Prediction
from unsee.models.detectors.inference import confident

Box = tuple[str, np.ndarray]
_DOUBTFUL = 0.5  # of the threshold


def model_labelled(
    detector: Detector, seen: Prediction, names: Sequence[str], photo: Photo, showing: Sequence[str] = ()
) -> Annotated:
    """The user has said that the photo is `showing` some of the names, so those come first, with a box at least.

    Other detections just under the threshold are crowds: a small change of their score is neither right nor wrong.
    """
    boxes, candidates, doubtful = seen.boxes.cpu().double().numpy(), list[Box](), list[Box]()
    for name in showing:
        scores, rows = seen.logits[:, names.index(name)].sigmoid().sort(descending=True)
        candidates += [(name, boxes[row]) for row in rows[: max(1, int((scores >= detector.threshold).sum()))]]
    if not detector.classifies:  # that would pick a name even where none fits
        found = confident(seen, names, _DOUBTFUL * detector.threshold, str(photo.path))
        for label, score, box in zip(found.labels, found.scores, found.boxes, strict=True):
            (candidates if score >= detector.threshold else doubtful).append((label, box))
    objects: list[Box] = []
    for label, box in candidates:  # one box an object
        taken = [its for other, its in objects if label not in showing or other == label]
        if not any(overlaps(box[None], its[None]) >= IOU for its in taken):
            objects.append((label, box))
    return Annotated(
        photo, _detections(photo, objects), _detections(photo, [b for b in doubtful if b[0] not in showing])
    )


def as_a_whole(annotated: Annotated) -> Annotated:
    """For a model that classifies: each label once, on the whole photo."""
    photo, whole = annotated.photo, np.array([0.0, 0.0, *annotated.photo.size])
    objects = _detections(photo, [(label, whole) for label in dict.fromkeys(annotated.objects.labels)])
    return Annotated(photo, objects, objects.only(()), annotated.caption)


def _detections(photo: Photo, boxes: Sequence[Box]) -> Detections:
    corners = np.array([box for _, box in boxes]).reshape(-1, 4)
    return Detections(str(photo.path), tuple(label for label, _ in boxes), np.ones(len(boxes)), corners)
