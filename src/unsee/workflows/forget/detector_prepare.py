"""All that comes before fitting a detector: synonyms, splits, and seeing that the original finds each concept."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import torch

from unsee.concepts.detector.labelling import model_labelled
from unsee.concepts.detector.nouns import NounIndex
from unsee.concepts.detector.synonyms import find_target
from unsee.concepts.detector.target import Target
from unsee.data.photos import Photo
from unsee.errors import UnknownConcept
from unsee.methods.detector.base import DetectorSettings
from unsee.methods.detector.splits import Splits, boxes_of, gather
from unsee.models.detectors import Detector
from unsee.models.detectors.inference import look
from unsee.progress import Progress, tracked
from unsee.storage import layout
from unsee.storage.manifest import ConceptRecord
from unsee.workflows.intake.detector import Boxes
from unsee.workflows.intake.forget import Request
from unsee.workflows.release import Transaction

# Half the usual threshold: a class that is found faintly still has an AP to lose.
_FAINTLY = 0.5
_OTHER_NOUNS = 20


@torch.no_grad()
def check_known(
    original: Detector, noun_index: NounIndex, splits: Splits, targets: Sequence[Target], progress: Progress
) -> None:
    """A model that classifies must prefer the name to some other nouns."""
    others = noun_index.held_back[: _OTHER_NOUNS * original.classifies]
    for target in tracked([t for t in targets if splits.showing[t]], "Checking the original", progress):
        trained_on = [annotated.photo for annotated in splits.training.get(target, [])]
        photos = list(dict.fromkeys([*splits.showing[target], *trained_on]))
        prompt, best = original.read([*target.spellings, *(o for o in others if o not in target.claimed)]), 0.0
        scope = original.region_layers.scope if splits.training else None
        for photo in photos:
            scores = original.predict(look(original, photo, scope), prompt).logits.amax(0).sigmoid()
            best = max(best, own := float(scores[: len(target.spellings)].max()))
            if own >= max(_FAINTLY * original.threshold, float(scores.max())):
                break
        else:
            raise UnknownConcept(
                f"The original does not find {target.name!r}: its highest score on {len(photos)} photos of it is "
                f"{best:.3f}. There is nothing to forget under that name. If it knows another, use --alias."
            )


def find_targets(
    base: Detector, nouns: NounIndex, request: Request, fitting: Sequence[str], synonyms: bool, progress: Progress
) -> dict[str, Target]:
    """By concept id. Only those that are to be fitted are given their synonyms and their bystanders."""
    spellings = {id_: (record.name, *record.aliases) for id_, record in request.concepts.items()}
    targets, protection = {id_: Target(own[0], own) for id_, own in spellings.items()}, request.protection
    classes = [name for name in protection.classes if not any(target.covers(name) for target in targets.values())]
    for concept_id in tracked(fitting, "Finding synonyms", progress):
        others = [name for other, names in spellings.items() if other != concept_id for name in names]
        apart = [*(kept.name for kept in protection.kept), *classes, *others]
        found = find_target(base, nouns, spellings[concept_id], apart)
        targets[concept_id] = found if synonyms else found.alone()
    return targets


def split_photos(
    transaction: Transaction,
    base: Detector,
    request: Request,
    boxes: Boxes,
    targets: Mapping[str, Target],
    trained: Sequence[Target],
    settings: DetectorSettings,
) -> Splits:
    """A concept that is to be trained and has no boxes gets the base's own detections."""

    def photos_of(owner: str, record: ConceptRecord) -> list[Photo]:
        return [
            request.photos.get(digest) or Photo(Path(digest), transaction.vault.get(layout.image_entry(owner, digest)))
            for digest in record.photos
        ]

    own, labelled = {target: photos_of(id_, request.concepts[id_]) for id_, target in targets.items()}, []
    for target in trained:
        if not any(len(boxes_of(target, each)) for each in boxes.annotated):
            names, photos = [target.name], own.pop(target)[: 2 * settings.concept_photos]
            prompt = base.read(names)
            for photo in tracked(photos, f"Finding {target.name}", transaction.runtime.progress):
                seen = base.predict(look(base, photo, base.region_layers.scope), prompt)
                labelled.append(model_labelled(base, seen, names, photo, names))
    kept, classes = [kept.name for kept in request.protection.kept], request.protection.classes
    data, seed = boxes.annotated + labelled, transaction.runtime.seed
    splits = gather([*targets.values()], trained, kept, classes, data, own, boxes.retained_photos, settings, seed)
    restored = {record.name: photos_of(id_, record) for id_, record in request.restoring.items()}
    return replace(splits, restored=restored, labelled={each.photo for each in labelled})
