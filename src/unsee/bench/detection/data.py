"""Boxes to train on and boxes to measure on, the frequency tiers, and which classes each ratio forgets."""

import itertools
import random
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from unsee.bench.detection.outside import Outside, read_outside
from unsee.bench.detection.phrases import Phrase, read_phrases
from unsee.bench.plans import DetectionPlan
from unsee.data.boxes import read_boxes
from unsee.data.boxes.annotations import Annotated
from unsee.errors import InputError

TIERS = ("ultra-high", "high", "medium", "low")
_FEWEST_PHOTOS = 3


@dataclass(frozen=True)
class DetectionData:
    training: list[Annotated]
    test: list[Annotated]
    classes: list[str]
    tiers: dict[str, str]
    """Of the classes that have a box to measure on."""
    forgotten: dict[float, list[str]]
    """By ratio. A larger one holds the smaller ones' classes."""
    phrases: list[Phrase]
    outside: Outside | None
    notes: list[str]

    def identity(self) -> list[object]:
        photos = [*self.training, *self.test, *(self.outside.photos if self.outside else ())]
        boxes = [(each.photo.digest, each.objects.labels, each.objects.boxes.tolist()) for each in photos]
        return [boxes, self.classes, [(phrase.text, phrase.task, phrase.boxes.tolist()) for phrase in self.phrases]]


def read(folder: Path, outside: Path | None, plan: DetectionPlan, seed: int) -> DetectionData:
    rng, root = random.Random(seed), folder / "coco" if (folder / "coco").is_dir() else folder
    train, val = (read_boxes(root / name, None) for name in ("train.json", "val.json"))
    trained_on = {each.photo.digest for each in train.photos}
    test = [each for each in val.photos if each.photo.digest not in trained_on]
    boxes = Counter(label for each in (*train.photos, *test) for label in each.objects.labels)
    shown = [Counter(label for each in photos for label in {*each.objects.labels}) for photos in (train.photos, test)]
    ranked = sorted(shown[1], key=lambda name: (-boxes[name], name))
    tiers = {name: TIERS[len(TIERS) * rank // len(ranked)] for rank, name in enumerate(ranked)}
    usable = [name for name in ranked if min(count[name] for count in shown) >= _FEWEST_PHOTOS]
    if len(usable) < 2:
        raise InputError(
            f"{root} needs two classes with {_FEWEST_PHOTOS} photos each in train.json, and as many others in val.json."
        )
    order = balanced(usable, tiers, rng)[:-1]
    forgotten = {ratio: order[: max(1, round(ratio / 100 * len(val.classes)))] for ratio in sorted(plan.ratios)}

    test = rng.sample(test, len(test))
    chosen = [
        [each for each in test if name in each.objects.labels][: plan.class_photos]
        for name in forgotten[max(forgotten)]
    ]
    sample = list(dict.fromkeys(itertools.chain(*chosen, test[: plan.other_photos])))
    phrases, notes = read_phrases(root, val, {each.photo for each in sample})
    notes += [f"{len(val.photos) - len(test)} photos of val.json are in train.json too, and were left out."] * (
        len(test) < len(val.photos)
    )
    elsewhere = read_outside(outside, plan.other_photos, rng) if outside else None
    return DetectionData(
        train.photos, sample, val.classes, tiers, forgotten, phrases, elsewhere, train.notes + val.notes + notes
    )


def balanced(names: Sequence[str], tiers: dict[str, str], rng: random.Random) -> list[str]:
    """In a random order in which the tiers take turns, so that any beginning of it is balanced over them."""
    groups = [[name for name in rng.sample(names, len(names)) if tiers.get(name, TIERS[-1]) == tier] for tier in TIERS]
    return [name for turn in itertools.zip_longest(*rng.sample(groups, len(groups))) for name in turn if name]
