"""UOD-Bench's measures, in points from 0 to 100."""

from collections.abc import Sequence
from typing import Any

from unsee.data.boxes.annotations import Annotated
from unsee.data.detections import Detections, overlaps

IOU = 0.5


def average_precisions(
    found: Sequence[Detections], truth: Sequence[Annotated], classes: Sequence[str]
) -> dict[str, float]:
    """AP@50 of each class that has a box. For the others it is undefined, and they are left out."""
    from faster_coco_eval import COCO, COCOeval_faster  # slow to import, and needed only with boxes

    present = {label for annotated in truth for label in annotated.objects.labels}
    ids = {name: number for number, name in enumerate(dict.fromkeys(c for c in classes if c in present), 1)}

    def dataset(*layers: tuple[Sequence[Detections], int]) -> Any:
        boxes: list[dict[str, Any]] = [
            {"image_id": image, "category_id": ids[label], "bbox": [x1, y1, x2 - x1, y2 - y1], "score": score}
            | {"area": max(0.0, (x2 - x1) * (y2 - y1)), "iscrowd": crowd}
            for photos, crowd in layers
            for image, each in enumerate(photos, 1)
            for label, score, (x1, y1, x2, y2) in zip(each.labels, each.scores, each.boxes.tolist(), strict=True)
            if label in ids
        ]
        content = {
            "images": [{"id": image} for image in range(1, len(truth) + 1)],
            "categories": [{"id": number, "name": name} for name, number in ids.items()],
            "annotations": [box | {"id": number} for number, box in enumerate(boxes, 1)],
        }
        return COCO(content)

    if not ids:
        return {}
    wanted = dataset(([annotated.objects for annotated in truth], 0), ([annotated.crowds for annotated in truth], 1))
    evaluation = COCOeval_faster(wanted, dataset((found, 0)), "bbox", print_function=lambda *_: None)
    evaluation.params.iouThrs, evaluation.params.maxDets = evaluation.params.iouThrs[:1], [100]
    evaluation.params.areaRng, evaluation.params.areaRngLbl = [[0, float("inf")]], ["all"]
    evaluation.evaluate()
    evaluation.accumulate()
    precisions = evaluation.eval["precision"][0, :, :, 0, 0].mean(0)
    return {name: 100 * float(precisions[number - 1]) for name, number in ids.items()}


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
    """The harmonic mean of the drop in the forgotten classes' score and the retained classes' score."""
    drop = max(0.0, forgotten_before - forgotten_after)
    return 2 * drop * retained_after / (drop + retained_after) if drop else 0.0
