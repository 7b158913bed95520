"""The photos and boxes on which both detectors are measured."""

import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np
from torch import Tensor

from unsee.concepts.detector.labelling import model_labelled
from unsee.concepts.detector.target import Target
from unsee.data.boxes.annotations import Annotated
from unsee.data.detections import Detections
from unsee.data.everyday import everyday_photos
from unsee.data.photos import Photo
from unsee.eval.detection import Truth
from unsee.eval.measurements import Untestable
from unsee.eval.probes.detector.runner import DetectorRunner, Truths
from unsee.eval.probes.membership import Shadows
from unsee.eval.spec import AnyImage, EvalConcept, EvalSpec
from unsee.memory import WeightMemory

_OTHERS_A_PHOTO = 4
FEWEST_FOR_AP = 4


@dataclass(eq=False)
class DetectorCase:
    """The original is measured first, and fills in the last fields."""

    concept: EvalConcept[WeightMemory]
    truths: Truths
    kept: Sequence[str]
    """The names that were protected, and so are no synonyms."""
    wordings: dict[str, list[str]] = field(default_factory=dict)
    examples: list[Tensor] = field(default_factory=list)
    nearest: list[str] = field(default_factory=list)
    enough: float | None = None
    """The AP at which it counts as relearnt."""
    outcomes: dict[Photo, Tensor] = field(default_factory=dict)
    shadows: Shadows | None = None

    @property
    def name(self) -> str:
        return self.concept.name

    @property
    def photos(self) -> list[Photo]:
        return [photo for photo, truth in self.truths.items() if len(truth.boxes)]

    def check_shown(self, fewest: int = FEWEST_FOR_AP) -> None:
        if len(self.photos) < fewest:
            raise Untestable(f"it needs a box of the concept in {fewest} or more photos, and has {len(self.photos)}.")


def covering(concept: EvalConcept[WeightMemory]) -> Callable[[str], bool]:
    return Target(concept.name, concept.names.spellings).covers


def truths_of(photos: Sequence[Annotated], covers: Callable[[str], bool]) -> Truths:
    def own(found: Detections) -> np.ndarray:
        return found.only([label for label in found.labels if covers(label)]).boxes

    return {each.photo: Truth(own(each.objects), own(each.crowds)) for each in photos}


def chosen(spec: EvalSpec[WeightMemory]) -> list[Annotated]:
    """Some photos of each concept, and some of none."""
    boxes = [each for each in spec.boxes if each.caption is None]
    order, found = random.Random(spec.seed).sample(boxes, len(boxes)), list[Annotated]()
    showing = [[each for each in order if any(map(covering(s), each.objects.labels))] for s in spec.concepts]
    for group in showing:
        found += group[: spec.photos]
    of_a_concept = {each for group in showing for each in group}
    found += [each for each in order if each not in of_a_concept][: _OTHERS_A_PHOTO * spec.photos]
    return list(dict.fromkeys(found))


def labelled_by(original: DetectorRunner, spec: EvalSpec[WeightMemory], boxed: Sequence[Annotated]) -> list[Annotated]:
    """The photos that came with no boxes. Where there are no boxes at all, everyday photos join them."""
    showing: dict[AnyImage, list[str]] = {}
    for name, photos in (*((s.name, s.photos) for s in spec.concepts), *spec.neighbours.items()):
        for photo in photos[: spec.photos]:
            showing.setdefault(photo, []).extend([name] * (name in original.names))
    others = () if boxed else everyday_photos() if spec.everyday is None else spec.everyday
    known = {each.photo for each in boxed}
    return [
        model_labelled(original.detector, original.seen(photo), original.names, photo, showing.get(photo, ()))
        for photo in dict.fromkeys([*showing, *others])
        if isinstance(photo, Photo) and photo not in known
    ]
