"""Measure the original and then the release. A photo goes once through the layers that they share."""

import random
from collections.abc import Callable, Iterator, Sequence
from functools import partial

import numpy as np
import torch

from unsee.concepts.detector.labelling import as_a_whole
from unsee.concepts.detector.target import Target
from unsee.concepts.nouns import unrelated_nouns
from unsee.data.boxes.annotations import Annotated
from unsee.data.photos import Photo
from unsee.eval.goals import DetectorGoals
from unsee.eval.measurements import ORIGINAL, RELEASE, Measurement, Measurements
from unsee.eval.probes.detector import texts, vectors, weights
from unsee.eval.probes.detector.cases import DetectorCase, chosen, covering, labelled_by, truths_of
from unsee.eval.probes.detector.runner import DetectorRunner
from unsee.eval.report.pictures import lit, small
from unsee.eval.spec import EvalSpec
from unsee.memory import WeightMemory
from unsee.models.checkpoint import load_detector
from unsee.models.detectors.base import Detector, View
from unsee.models.device import Compute
from unsee.models.source import Source
from unsee.models.weights import Update
from unsee.progress import Progress, tracked

_OTHER_NOUNS = 40
_GRID = 48
_MODEL_LABELLED = "{} photos came with no boxes, so theirs are model-labelled: the original's own detections."


def audit_detector(
    sources: Sequence[tuple[Source, Sequence[Update]]],
    spec: EvalSpec[WeightMemory],
    compute: Compute,
    progress: Progress,
) -> Measurements:
    progress("Loading the detectors", 0, 1)
    original, release = (load_detector(source, compute, updates) for source, updates in sources)
    return measure(original, release, spec, DetectorGoals(), progress)


@torch.no_grad()
def measure(
    original: Detector, release: Detector, spec: EvalSpec[WeightMemory], goals: DetectorGoals, progress: Progress
) -> Measurements:
    """`forget` and `audit` both reach their verdict through this."""
    measurements, concepts = Measurements(goals), spec.concepts
    original.read([spelling for concept in concepts for spelling in concept.names.spellings])
    changed = original.changed_in(release)
    is_shared = original.can_start_late(changed)
    scope = original.scope_of(changed) if is_shared else None
    if not original.classifies and {"relearning", "membership"} & {*spec.probes}:  # they train the last layers
        scope = max(scope or 0, original.region_layers.scope)

    photos = [as_a_whole(each) if original.classifies else each for each in chosen(spec)]
    others = [*(label for each in photos for label in each.objects.labels), *spec.neighbours, *spec.kept]
    if not photos:
        nouns = sorted(unrelated_nouns([concept.names for concept in concepts]), key=len)[: 4 * _OTHER_NOUNS]
        others += ["person", "cup", *random.Random(0).sample(nouns, _OTHER_NOUNS)]
    gone = [*(Target(s.name, s.names.spellings) for s in concepts), *(Target("", n.spellings) for n in spec.forgotten)]
    others = [name for name in dict.fromkeys(others) if not any(target.covers(name) for target in gone)]
    names, views = [*(concept.name for concept in concepts), *original.fitting(others)], dict[Photo, View]()

    cases: list[DetectorCase] = []
    for side, detector in ((ORIGINAL, original), (RELEASE, release)):
        runner = DetectorRunner(detector, side, measurements, names, scope, views if is_shared else {})
        for each in tracked(photos, f"The {side}: looking at the photos", progress):
            runner.seen(each.photo)
        if side == ORIGINAL:
            progress("Labelling the photos with the original", 0, 1)
            photos += (labelled := labelled_by(runner, spec, photos))
            measurements.notes += [_MODEL_LABELLED.format(len(labelled))] * bool(labelled)
            cases = [DetectorCase(concept, truths_of(photos, covering(concept)), spec.kept) for concept in concepts]
        _evaluate(runner, spec, cases, photos, progress)
    return measurements


def _evaluate(
    runner: DetectorRunner,
    spec: EvalSpec[WeightMemory],
    cases: list[DetectorCase],
    photos: Sequence[Annotated],
    progress: Progress,
) -> None:
    for case in tracked(cases, f"The {runner.side}: probes", progress):
        wanted = case.concept.probes or spec.probes
        probes: list[tuple[str, Callable[[DetectorRunner, DetectorCase], Iterator[Measurement]]]] = [
            ("name", texts.found),
            ("name", texts.by_name),
            ("score", texts.highest_score),
            ("wordings", texts.reworded),
            ("example", vectors.by_example),
            ("negated", texts.negated),
            ("quantisation", partial(weights.quantisation, with_examples="example" in wanted)),
            ("memory", partial(weights.own_memory, with_examples="example" in wanted)),
            ("optimised-query", vectors.optimised_query),
            ("relearning", weights.relearning),
            ("linear-probe", partial(vectors.linear_probe, photos=photos)),
            ("membership", partial(weights.membership, slow=spec.slow, seed=spec.seed)),
        ]
        for name, probe in (pair for pair in probes if pair[0] in wanted):
            run = partial(probe, runner, case)
            with torch.random.fork_rng(devices=[]):
                torch.default_generator.manual_seed(spec.seed)
                runner.measurements.take(runner.side, name, case.name, run, restored=case.concept.restored)
    if "damage" in spec.probes:
        runner.measurements.take(runner.side, "damage", None, partial(texts.damage, runner, cases, photos, spec.kept))
    captioned, forgotten = [each for each in spec.boxes if each.caption], [c for c in cases if not c.concept.restored]
    runner.measurements.take(runner.side, "wordings", None, partial(texts.grounding, runner, forgotten, captioned))
    for case in (case for case in cases if case.photos and not runner.detector.classifies):
        _illustrate(runner, case)


def _illustrate(runner: DetectorRunner, case: DetectorCase) -> None:
    """The photo with the largest box, lit by the scores of the regions that cover each point."""
    photo = max(case.photos, key=lambda p: np.ptp(case.truths[p].boxes.reshape(-1, 2, 2), axis=1).prod(1).max())
    logits, boxes = runner.alone(photo, [case.name])
    scores, threshold = logits[:, 0].sigmoid(), runner.detector.threshold
    said = (
        f"{int((scores >= threshold).sum())} boxes at a score of {threshold} or more. The best has {scores.max():.3f}."
    )
    runner.measurements.quote(runner.side, case.name, f"The query {case.name!r}", said)
    heat = np.zeros((_GRID, _GRID))
    cells = (boxes * _GRID / torch.tensor(photo.size * 2)).round().clamp(0, _GRID).long().tolist()
    for score, (left, top, right, bottom) in zip(scores.tolist(), cells, strict=True):
        heat[top:bottom, left:right] = heat[top:bottom, left:right].clip(min=score / (2 * threshold))
    pictures = runner.measurements.pictures.setdefault(case.name, {"The photo": small(photo.open())})
    pictures[f"Where the {runner.side} finds it"] = lit(photo.open(), heat)
