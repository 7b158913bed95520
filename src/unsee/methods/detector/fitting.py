"""Fit each concept's change on the base, by its method. The release is their sum, and a memory is one negated."""

from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from random import Random

from torch.nn.functional import normalize

from unsee.concepts.detector.nouns import NounIndex
from unsee.concepts.detector.target import Target
from unsee.data.boxes.annotations import Annotated
from unsee.data.everyday import everyday_photos
from unsee.memory import WeightMemory
from unsee.methods.detector.baselines.training import train_baseline
from unsee.methods.detector.remove.image import ImageSide
from unsee.methods.detector.remove.text import remove_name
from unsee.methods.detector.safedetect.method import SafeDetect
from unsee.methods.detector.settings import BASELINES, BOTH_SIDES, SAFEDETECT, Settings
from unsee.methods.detector.splits import Splits
from unsee.models.detectors import Detector
from unsee.models.weights import undoing
from unsee.progress import Progress

Keeping = Callable[[Target, Callable[[], WeightMemory]], WeightMemory]
"""Gives a concept's memory from an earlier, unfinished run, or else makes it."""
_ALIKE = 8.0


def fitted(
    base: Detector,
    words: NounIndex,
    splits: Splits,
    methods: Mapping[Target, str],
    settings: Settings,
    seed: int,
    progress: Progress,
    keeping: Keeping = lambda _, make: make(),
) -> dict[Target, WeightMemory]:
    """The memories of the concepts in `methods`. `base` is left as it was."""
    image_side = ImageSide(base, words, splits, progress)
    trained = replace(splits, training={t: own for t, own in splits.training.items() if methods[t] != BOTH_SIDES})
    safedetect = SafeDetect(base, words, trained, settings, progress)

    def removed(target: Target) -> WeightMemory:
        others = [name for other in splits.targets if other is not target for name in other.spellings]
        updates = remove_name(base, words, target, splits.retained + others, Random(f"{seed} {target.name}"), progress)
        return WeightMemory(undoing(updates + (image_side.remove(target, seed) if target in splits.training else [])))

    memories = train_baseline(base, trained, settings, seed, progress) if settings.method in BASELINES else {}
    for target in (target for target in methods if target not in memories):
        make = (
            partial(safedetect.train, target, seed, progress)
            if methods[target] == SAFEDETECT
            else partial(removed, target)
        )
        memories[target] = keeping(target, make)
    return memories


def with_others(original: Detector, splits: Splits, settings: Settings) -> Splits:
    """With the photos of other things that the method will train on."""
    if settings.method == SAFEDETECT or not splits.training:
        return splits
    others = _contrasting(original, splits, settings.retained_photos)
    everyday = everyday_photos() * (settings.method not in BASELINES and len(others) < settings.retained_photos)
    return replace(splits, spare=others, protected=[*(each.photo for each in others), *everyday])


def _contrasting(detector: Detector, splits: Splits, count: int) -> list[Annotated]:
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
