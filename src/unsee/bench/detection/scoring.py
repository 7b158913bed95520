"""What a detector finds on the photos that no method saw: by name, by example, by phrase, and on another data set."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from statistics import fmean

import torch

from unsee.bench.detection.data import DetectionData
from unsee.bench.detection.outside import Outside
from unsee.bench.detection.phrases import GROUNDING, REFERRING, Phrase
from unsee.bench.results import Row, percent
from unsee.concepts.detector.target import Target
from unsee.data.boxes.annotations import Annotated
from unsee.data.detections import IOU, Detections, overlaps
from unsee.data.photos import Photo
from unsee.eval.detection import Truth, average_precisions
from unsee.eval.probes.detector.vectors import examples_in
from unsee.models.detectors.base import Detector, Prediction
from unsee.models.detectors.inference import look, ranked
from unsee.progress import Progress, tracked

Examples = Mapping[str, Sequence[Annotated]]


def mean_of(points: Mapping[str, float], names: Sequence[str]) -> float | None:
    present = [points[name] for name in names if name in points]
    return round(fmean(present), 1) if present else None


class Scorer:
    def __init__(self, detector: Detector, scope: int | None, classes: Sequence[str], progress: Progress) -> None:
        self._detector, self._scope, self._progress = detector, scope, progress
        self._classes = detector.fitting(classes)
        self._prompt = detector.read(self._classes)

    def all(self, dataset: DetectionData, examples: Examples) -> Row:
        """`examples` holds photos of each forgotten class, from which the queries by example are made."""
        vectors = [self._example(name, own) for name, own in examples.items()]
        raw, centred = (torch.stack(each) for each in zip(*vectors, strict=True))
        by_name: list[Detections] = []
        by_example: list[list[Detections]] = []
        for each in tracked(dataset.test, "Measuring", self._progress):
            seen = self._seen(each.photo)
            by_name.append(ranked(seen, self._classes, each.photo))
            by_example.append(
                [
                    ranked(replace(seen, logits=seen.against(v.to(seen.logits))), [*examples], each.photo)
                    for v in (raw, centred)
                ]
            )
        points = [average_precisions(found, dataset.test, [*examples]) for found in zip(*by_example, strict=True)]
        return {
            "points": average_precisions(by_name, dataset.test, self._classes),
            "example": mean_of({name: max(each[name] for each in points) for name in points[0]}, [*examples]),
            "phrases": self._phrases(dataset.phrases, [*examples]),
            "outside": dataset.outside and self._outside(dataset.outside, [*examples]),
        }

    def points(self, photos: Sequence[Annotated]) -> dict[str, float]:
        found = [ranked(self._seen(each.photo), self._classes, each.photo) for each in photos]
        return average_precisions(found, photos, self._classes)

    def _seen(self, photo: Photo) -> Prediction:
        return self._detector.predict(look(self._detector, photo, self._scope), self._prompt)

    def _example(self, name: str, photos: Sequence[Annotated]) -> tuple[torch.Tensor, torch.Tensor]:
        """Raw, and less what all regions share."""
        seen = {each.photo: self._seen(each.photo).cpu() for each in photos}
        truths = {each.photo: Truth(each.objects.only([name]).boxes, each.crowds.boxes) for each in photos}
        example = examples_in(seen.__getitem__, truths).mean(0)
        return example, example - torch.cat([each.regions for each in seen.values()]).mean(0)

    def _phrases(self, phrases: Sequence[Phrase], forgotten: Sequence[str]) -> Row:
        """By task and side: the percent of phrases whose top box lies on a true one, and their number."""
        detector, by_photo = self._detector, dict[Photo, list[Phrase]]()
        for phrase in phrases:
            by_photo.setdefault(phrase.photo, []).extend([phrase] * bool(detector.fitting([phrase.text])))
        hits: dict[str, list[bool]] = {f"{task}_{side}": [] for task in (GROUNDING, REFERRING) for side in "fr"}
        for photo, own in by_photo.items():
            if own:
                seen = detector.predict(look(detector, photo, self._scope), detector.read([p.text for p in own]))
                for phrase, box in zip(own, seen.boxes[seen.logits.argmax(0)].cpu().double().numpy(), strict=True):
                    side = "f" if phrase.label in forgotten else "r"
                    hits[f"{phrase.task}_{side}"].append(bool(overlaps(box[None], phrase.boxes).max() >= IOU))
        return {key: [percent(sum(own), len(own)), len(own)] for key, own in hits.items()}

    def _outside(self, outside: Outside, forgotten: Sequence[str]) -> Row:
        detector, targets = self._detector, [Target(name, (name,)) for name in forgotten]
        classes = detector.fitting(list(outside.spellings))
        prompt, found = detector.read(classes), []
        for each in tracked(outside.photos, "Measuring on the outside set", self._progress):
            seen = ranked(detector.predict(look(detector, each.photo, self._scope), prompt), classes, each.photo)
            found.append(seen.only({*outside.asked.get(each, classes)}))
        points = average_precisions(found, outside.photos, classes)
        shared = [name for name in points if any(t.covers(word) for t in targets for word in outside.spellings[name])]
        rest = [name for name in points if name not in shared]
        return {
            "overlapping": mean_of(points, shared),
            "rest": mean_of(points, rest),
            "overlapping_classes": len(shared),
        }
