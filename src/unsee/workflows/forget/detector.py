"""`forget` and `restore` on a detector: fit, and then measure the saved release."""

from collections.abc import Callable, Mapping
from functools import partial

import torch

from unsee.concepts.detector.nouns import noun_index
from unsee.concepts.detector.target import Target
from unsee.data.photos import Photo, encoded
from unsee.eval.probes.detector.run import measure as evaluate
from unsee.eval.probes.detector.text_encoder import changed_words, text_figures
from unsee.memory import WeightMemory, read_weights, updates_of
from unsee.methods.detector.base import DetectorMethod, DetectorTask
from unsee.methods.detector.splits import Splits
from unsee.methods.registry import detector_method
from unsee.models.binding import metadata_of
from unsee.models.checkpoint import load_detector
from unsee.models.detectors.base import ViewCache
from unsee.models.source import Source
from unsee.models.weights import apply_updates, undoing
from unsee.report import Report
from unsee.storage import layout
from unsee.storage.manifest import Original
from unsee.workflows.forget import detector_notes, detector_verdict
from unsee.workflows.forget.base import base_identity
from unsee.workflows.forget.detector_prepare import check_known, find_targets, split_photos
from unsee.workflows.forget.notes import history
from unsee.workflows.intake.detector import Boxes
from unsee.workflows.intake.forget import CHECKED, Request
from unsee.workflows.migration import without_gates
from unsee.workflows.original import OriginalCheckpoint
from unsee.workflows.release import Candidate, Transaction, Weights

_STORED_EDGE = 1333  # the longest side at which any of these detectors looks
_VIEW_CACHE_BYTES = 2 << 30
_MIGRATED = "The workspace was migrated: the concepts that gates hid were removed anew, and have new memories."


@torch.no_grad()
def forget_in_detector(
    transaction: Transaction, original: OriginalCheckpoint, request: Request, boxes: Boxes, method: DetectorMethod
) -> Report:
    earlier, runtime, settings = transaction.earlier, transaction.runtime, method.settings
    (progress := runtime.progress)("Fetching the model", 0, 1)
    source, original_digest = original.latest(), original.record.digest
    methods = {id_: detector_method(record.method) for id_, record in request.concepts.items()}
    methods |= {id_: method for id_ in methods if methods[id_].name == method.name}
    with transaction.locked():
        # The base knows every concept but the erased ones. It is what the figures call the original.
        base, (stored, gated) = load_detector(source, runtime.compute), _stored(transaction)
        to_base = updates_of(stored.values()) + without_gates(base.network, updates_of(stored[id_] for id_ in gated))
        apply_updates(base.network, to_base)
        base.view_cache = ViewCache(_VIEW_CACHE_BYTES)
        records = [*request.concepts.values(), *request.restoring.values(), *request.protection.kept]
        base.read([name for record in records for name in (record.name, *record.aliases)])  # refuses a long one
        nouns = noun_index(base, base_identity(earlier, original_digest, request.tuned), progress)

        fitting = [id_ for id_ in request.concepts if id_ in (*request.named, *gated)]
        targets = find_targets(base, nouns, request, fitting, settings.synonyms, progress)
        trained = dict.fromkeys([*boxes.trained, *(i for i in gated if i in fitting and methods[i].needs == "photos")])
        splits = split_photos(transaction, base, request, boxes, targets, [targets[id_] for id_ in trained], settings)
        for each in {methods[id_].name: methods[id_] for id_ in trained}.values():
            splits = each.with_retain_set(base, splits)
        check_known(base, nouns, splits, [targets[id_] for id_ in request.named], progress)

        memories = {targets[id_]: stored[id_] for id_ in targets if id_ in stored and id_ not in gated}
        resume = partial(_resumed, transaction, request, method, splits, original_digest)
        task = DetectorTask([], splits, nouns, runtime.seed, dict(memories), resume)
        for name, own in {methods[id_].name: methods[id_] for id_ in fitting}.items():
            memories |= own.forget(base, task.of([targets[i] for i in fitting if methods[i].name == name]), progress)
        memories = {target: memories[target] for target in targets.values()}

        def measure(saved: Source, digest: str) -> Candidate:
            release, new = load_detector(saved, runtime.compute), [targets[id_] for id_ in fitting]
            drawn = request.sample([id_ for id_ in targets if id_ not in fitting], CHECKED)
            checked = {id_: target for id_, target in targets.items() if id_ in (*fitting, *drawn)}
            spec = detector_verdict.eval_spec(request, settings, runtime.seed, splits, checked, memories, fitting)
            measurements = evaluate(base, release, spec, settings.goals, progress)
            by_name = {t: memories[t] for id_, t in targets.items() if methods[id_].needs != "boxes"}
            unrelated = [noun for noun in nouns.held_back if not any(noun in target.claimed for target in by_name)]
            reread = {target: memory for target, memory in by_name.items() if target in checked.values()}
            on_text = text_figures(base, release, reread, splits.kept, unrelated, settings.goals)
            remarks = [*request.notes, *original.notes, *history(earlier, request, targets.keys() - fitting)]
            details = {
                "concepts": detector_notes.summaries(targets, splits, changed_words(base, release, nouns, new)),
                "restored": [record.name for record in request.restoring.values()],
                "u_score": detector_verdict.u_score_of(measurements),
                "protected": detector_notes.protected(splits, nouns, new, method),
                "not_protected": detector_notes.not_protected(base, memories, by_name, measurements),
                "notes": [*remarks, *[_MIGRATED] * bool(gated), *detector_notes.notes(splits, measurements)],
            }
            written = {id_: t for id_, t in targets.items() if id_ in fitting or request.concepts[id_].edition is None}
            contents = {id_: memories[target].to_bytes(digest, original_digest) for id_, target in written.items()}
            return Candidate(
                request.method_name(method.name),
                detector_verdict.figures_of(measurements, on_text),
                details,
                partial(_commit, transaction, request, original.record, splits, written, contents),
            )

        return transaction.release(Weights(source, [to_base, undoing(updates_of(memories.values()))]), measure)


def _stored(transaction: Transaction) -> tuple[dict[str, WeightMemory], list[str]]:
    """The living concepts' memories by id, and the ids of those that silence a gate."""
    if (manifest := transaction.earlier) is None:
        return {}, []
    contents, records = transaction.store.plain_memories(manifest), transaction.store.records(manifest)
    first_format = [id_ for id_, content in contents.items() if metadata_of(content)["version"] == "1"]
    memories = {id_: read_weights(own, manifest.release, manifest.original.digest) for id_, own in contents.items()}
    return memories, [id_ for id_ in first_format if detector_method(records[id_].method).needs != "boxes"]


def _resumed(
    transaction: Transaction,
    request: Request,
    method: DetectorMethod,
    splits: Splits,
    original: str,
    target: Target,
    make: Callable[[], WeightMemory],
) -> WeightMemory:
    photos = [annotated.photo.digest + repr(annotated.objects.rows()) for annotated in splits.boxed()]
    if (state := transaction.resume_entry(request, method, original, target.name, *photos)) not in transaction.vault:
        transaction.vault.put(state, make().to_bytes("", original))
    return read_weights(transaction.vault.get(state), "", original)


def _commit(
    transaction: Transaction,
    request: Request,
    original: Original,
    splits: Splits,
    targets: Mapping[str, Target],
    memories: Mapping[str, bytes],
    report: Report,
) -> None:
    shown = {photo.digest: photo for photos in splits.showing.values() for photo in photos}
    seen = [*(each.photo for group in splits.training.values() for each in group), *splits.protected]
    for concept_id, target in targets.items():
        request.concepts[concept_id].photos = [photo.digest for photo in splits.showing[target]]
        if target in splits.training:
            request.concepts[concept_id].trained_on = list(dict.fromkeys(photo.digest for photo in seen))
    entries = {layout.memory_entry(id_, transaction.edition): content for id_, content in memories.items()}
    transaction.commit_request(request, original, entries, lambda photo: _small_copy(shown[photo]), None, report)


def _small_copy(photo: Photo) -> bytes:
    if photo.embedded is not None:
        return photo.embedded
    image = photo.open()
    image.thumbnail((_STORED_EDGE, _STORED_EDGE))
    return encoded(image, "JPEG")
