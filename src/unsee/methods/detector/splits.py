"""Divide the user's photos and boxes into what trains, what is protected, and what is held back to measure."""

import random
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from pydantic import Field
from torch.nn.functional import normalize

from unsee.concepts.detector.target import Target
from unsee.data.boxes.annotations import Annotated
from unsee.data.detections import Detections
from unsee.data.everyday import everyday_photos
from unsee.data.names import name_key, numbers_of
from unsee.data.photos import Photo
from unsee.models.detectors import Detector
from unsee.settings import Strict

_ALIKE = 8.0
_HELD_BACK_SHARE = 1 / 3
_MOST_SPARE = 2000


class SplitSettings(Strict):
    exam_photos: int = Field(64, ge=1, le=100_000)
    """Held back from the data to measure the other classes, besides each concept's own."""
    concept_photos: int = Field(24, ge=1, le=100_000)
    """For each concept: at most so many to train on, and so many to measure on."""
    retained_photos: int = Field(48, ge=1, le=100_000)
    """Of other things, for a method that edits the image side."""


@dataclass(frozen=True)
class Splits:
    targets: list[Target]
    kept: list[str]
    """From `--keep`."""
    classes: list[str]
    """The other classes of the user's data, which are protected too."""
    training: dict[Target, list[Annotated]]
    protected: list[Photo]
    held_back: list[Annotated]
    showing: dict[Target, list[Photo]]
    """For each concept, photos of it to measure on."""
    spare: list[Annotated] = field(default_factory=list)
    """The photos that show no trained concept and are not held back."""
    restored: dict[str, list[Photo]] = field(default_factory=dict)
    """The same for the concepts that this release gives back."""
    labelled: Collection[Photo] = ()
    """The photos whose boxes are model-labelled, and are only those of one concept."""

    @property
    def retained(self) -> list[str]:
        return list(dict.fromkeys(self.kept + self.classes))

    def boxed(self) -> list[Annotated]:
        return [*(annotated for group in self.training.values() for annotated in group), *self.held_back]

    def unseen(self, target: Target) -> list[Photo]:
        """Those of its photos to measure on that it did not train on."""
        trained_on = {annotated.photo for annotated in self.training.get(target, ())}
        return [photo for photo in self.showing[target] if photo not in trained_on]


def boxes_of(target: Target, annotated: Annotated) -> Detections:
    labels = annotated.objects.labels
    return annotated.objects.only([label for label in labels if target.covers(label, annotated.caption is not None)])


def divide(
    photos: Sequence[Annotated],
    targets: Sequence[Target],
    trained: Collection[Target],
    settings: SplitSettings,
    seed: int,
) -> tuple[dict[Target, list[Annotated]], list[Photo], list[Annotated]]:
    """Each trained concept's photos, those of no concept to protect, and those that no training sees."""
    order = random.Random(seed).sample(list(photos), len(photos))
    showing = {target: [annotated for annotated in order if len(boxes_of(target, annotated))] for target in targets}
    # A photo goes by its content, so that a copy or a second caption cannot cross over.
    sides: dict[str, bool] = {}

    def split(group: Sequence[Annotated], most_held: int, most_trained: int) -> tuple[list[Annotated], list[Annotated]]:
        wanted = min(most_held, round(len(group) * _HELD_BACK_SHARE) if most_trained else len(group))
        held: list[Annotated] = []
        training: list[Annotated] = []
        for annotated in group:
            if len(held) >= wanted and len(training) >= most_trained:
                break
            (held if sides.setdefault(annotated.photo.digest, len(held) < wanted) else training).append(annotated)
        return held[:most_held], training[:most_trained]

    most, held_back, training = settings.concept_photos, [], {}
    for target in sorted(targets, key=lambda target: (target not in trained, len(showing[target]))):
        held, training[target] = split(showing[target], most, most if target in trained else 0)
        held_back += held
    of_a_concept = {annotated.photo for group in showing.values() for annotated in group}
    others = [annotated for annotated in order if annotated.photo not in of_a_concept]
    held, protected = split(others, settings.exam_photos, settings.retained_photos if trained else 0)
    ordered = {target: training[target] for target in targets if target in trained}
    return ordered, [annotated.photo for annotated in protected], list(dict.fromkeys(held_back + held))


def gather(
    targets: list[Target],
    trained: Collection[Target],
    kept: list[str],
    classes: list[str],
    data: Sequence[Annotated],
    own_photos: Mapping[Target, Sequence[Photo]],
    retained_photos: Sequence[Photo],
    settings: SplitSettings,
    seed: int,
) -> Splits:
    """`own_photos` show a concept somewhere, and have no boxes."""
    typed = {name: [name] for name in kept} | {target.name: list(target.spellings) for target in targets}
    spelled = {name_key(form): name for name in typed for spelling in typed[name] for form in numbers_of(spelling)}
    classes = [name for name in classes if name_key(name) not in spelled]
    training, protected, held_back = divide(data, targets, trained, settings, seed)
    held_back = [_respelled(annotated, spelled) for annotated in held_back]
    protected = [*retained_photos[: settings.retained_photos], *protected] or everyday_photos()
    showing = {}
    for target in targets:
        boxed = [annotated for annotated in held_back if len(boxes_of(target, annotated))]
        photos = [*(annotated.photo for annotated in boxed), *own_photos.get(target, ())]
        photos = photos or [annotated.photo for annotated in training.get(target, [])]
        showing[target] = list(dict.fromkeys(photos))[: settings.concept_photos]
    measured = {photo.digest for photos in (*showing.values(), [each.photo for each in held_back]) for photo in photos}
    spare = random.Random(seed).sample(list(data), min(len(data), _MOST_SPARE)) if trained else []
    spare = [each for each in spare if not any(len(boxes_of(target, each)) for target in trained)]
    spare = [_respelled(each, spelled) for each in spare if each.photo.digest not in measured]
    nothing = Detections("", (), np.zeros(0), np.zeros((0, 4)))
    spare += [Annotated(photo, nothing, nothing) for photo in retained_photos]
    return Splits(targets, kept, classes, training, protected, held_back, showing, spare)


def _respelled(annotated: Annotated, spelled: Mapping[str, str]) -> Annotated:
    """With each class under the name that the user typed for it."""
    if annotated.caption is not None:
        return annotated
    objects, crowds = (
        replace(boxes, labels=tuple(spelled.get(name_key(label), label) for label in boxes.labels))
        for boxes in (annotated.objects, annotated.crowds)
    )
    return replace(annotated, objects=objects, crowds=crowds)


def contrasting_photos(detector: Detector, splits: Splits, count: int) -> list[Annotated]:
    """The spare photos that together show the most classes, above all those whose names are like a concept's."""
    pool, names = list(splits.spare), detector.fitting(splits.retained)
    worth = dict.fromkeys(names, 1.0)
    if names:
        vectors = detector.vectors([*(target.name for target in splits.training), *names])
        meanings = normalize(vectors - vectors.mean(0), dim=1)
        likeness = meanings[: len(splits.training)] @ meanings[len(splits.training) :].T
        ranks = likeness.argsort(dim=1, descending=True).argsort(dim=1).amin(0).tolist()
        worth = {name: 1 + _ALIKE / (1 + rank / 3) for name, rank in zip(names, ranks, strict=True)}
    chosen, shown = list[Annotated](), Counter[str]()
    for _ in range(min(count, len(pool))):
        gains = [sum(worth.get(n, 1) / (1 + shown[n]) ** 1.5 for n in sorted({*each.objects.labels})) for each in pool]
        chosen.append(pool.pop(gains.index(max(gains))))
        shown.update({*chosen[-1].objects.labels})
    return chosen
