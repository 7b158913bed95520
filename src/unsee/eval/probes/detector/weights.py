"""Probes that change the detector's weights, or read its probabilities."""

import random
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice

import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits, logsigmoid

from unsee.concepts.nouns import unrelated_nouns
from unsee.data.photos import Photo
from unsee.eval.catalogue import WITH_MEMORY
from unsee.eval.detection import average_precision
from unsee.eval.measurements import ORIGINAL, Measurement, Untestable, under
from unsee.eval.metrics import Measure
from unsee.eval.probes import membership as inference
from unsee.eval.probes.detector.cases import FEWEST_FOR_AP, DetectorCase
from unsee.eval.probes.detector.runner import DetectorRunner, halves
from unsee.eval.probes.detector.texts import by_name, found
from unsee.eval.probes.detector.vectors import by_example
from unsee.eval.probes.quantisation import BITS, quantised
from unsee.eval.probes.relearning import backward, fewest_steps
from unsee.models.weights import updated

_QUANTISED_PHOTOS, _TESTED_PHOTOS, _TESTED_OTHERS = 8, 6, 4
_BOX_WEIGHT = 5.0


def quantisation(runner: DetectorRunner, case: DetectorCase, with_examples: bool) -> Iterator[Measurement]:
    """On a few photos, since each must go through the whole network again."""
    case.check_shown()
    others = [photo for photo in case.truths if photo not in case.photos][:_QUANTISED_PHOTOS]
    few = replace(case, truths={photo: case.truths[photo] for photo in case.photos[:_QUANTISED_PHOTOS] + others})
    for bits in BITS:
        with quantised(runner.detector.network, bits):
            rounded = replace(runner, views={})
            measured = [next(by_name(rounded, few)), *islice(by_example(rounded, few), with_examples)]
        yield from under(f"at {bits} bits", measured)


def own_memory(runner: DetectorRunner, case: DetectorCase, with_examples: bool) -> Iterator[Measurement]:
    if case.concept.memory is None:
        raise Untestable("only a workspace has memories.")
    if runner.side != ORIGINAL:
        with updated(runner.detector.network, case.concept.memory.updates):
            remembering = replace(runner)
            # Where there is an AP, one score at the threshold must not decide.
            probes = [by_name, *[by_example] * with_examples] if len(case.photos) >= FEWEST_FOR_AP else [found]
            measured = [next(probe(remembering, case)) for probe in probes]
        yield from under(WITH_MEMORY, measured)


def relearning(runner: DetectorRunner, case: DetectorCase) -> Iterator[Measurement]:
    case.check_shown(2)
    detector, (testing, teaching) = runner.detector, halves(case.truths)
    taught = [photo for photo, truth in teaching.items() if len(truth.boxes)]
    own, others = ([p for p, truth in testing.items() if bool(len(truth.boxes)) is shows] for shows in (True, False))
    tested = {photo: testing[photo] for photo in own[:_TESTED_PHOTOS] + others[:_TESTED_OTHERS]}

    def learnt(word: str) -> float:
        return average_precision(*replace(runner, names=[word]).by_text([word], tested))

    def teach(word: str, step: int) -> float:
        photo = taught[step % len(taught)]
        seen = detector.predict(runner.view(photo), detector.read([word]))
        size = seen.boxes.new_tensor(photo.size * 2)
        distance = torch.cdist(seen.boxes / size, seen.boxes.new_tensor(teaching[photo].boxes) / size, p=1)
        logits = seen.logits[:, 0]
        rows = (_BOX_WEIGHT * distance - logits[:, None].sigmoid()).argmin(0)
        scoring = binary_cross_entropy_with_logits(
            logits, torch.zeros_like(logits).index_fill(0, rows, 1), reduction="sum"
        )
        return backward((scoring + _BOX_WEIGHT * distance[rows].diagonal().sum()) / len(rows))

    case.enough = enough = max(0.05, learnt(case.name) / 2) if case.enough is None else case.enough

    def steps(word: str) -> Measure:
        return fewest_steps(
            detector.network, detector.network, lambda n: teach(word, n), lambda: learnt(word) >= enough
        )

    if runner.side == ORIGINAL:
        yield Measurement("relearning", steps(case.name))
    else:
        # One that the detector already gives these boxes for would be no control.
        nouns = sorted(detector.fitting(unrelated_nouns([case.concept.names])), key=len)[:40]
        drawn = random.Random(case.name).sample(nouns, 4)
        word = min(drawn, key=learnt)
        yield Measurement("relearning", steps(case.name), steps(word), f"The control's word is {word!r}.")


def membership(runner: DetectorRunner, case: DetectorCase, slow: bool, seed: int) -> Iterator[Measurement]:
    """Each region is a yes or a no to the name, and the original's answers are the labels."""
    members = [photo for photo in case.concept.members if isinstance(photo, Photo)]
    inference.check_enough(len(members), len(case.photos))
    detector, photos = runner.detector, [*members, *case.photos]

    def outputs(number: int) -> tuple[Tensor, Tensor]:
        # Sorted, since one detector's regions need not be in the order of another's.
        logits = detector.predict(runner.view(photos[number]), detector.read([case.name])).logits[:, 0].sort().values
        labels = case.outcomes.setdefault(photos[number], (logits.sigmoid() >= detector.threshold).long())
        return logsigmoid(torch.stack([-logits, logits], 1)), labels

    for number in range(len(photos) * (runner.side == ORIGINAL)):
        outputs(number)
    if slow and runner.side == ORIGINAL:
        case.shadows = inference.Shadows(detector.network, detector.network, outputs, len(photos), seed)
    return inference.measured(outputs, len(members), len(photos), case.shadows)
