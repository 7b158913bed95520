"""`forget` and `restore` on a detector: fit, save, reload, measure, and commit only what met its goals."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import torch

from unsee.concepts.detector.labelling import model_labelled
from unsee.concepts.detector.nouns import NounIndex, noun_index
from unsee.concepts.detector.synonyms import find_target
from unsee.concepts.detector.target import Target
from unsee.data.boxes.annotations import Annotated
from unsee.data.photos import Photo, encoded
from unsee.errors import InputError
from unsee.eval.probes.detector.run import measure
from unsee.eval.probes.detector.text_encoder import changed_words, text_figures
from unsee.memory import WeightMemory, read_weights, updates_of
from unsee.methods.detector.fitting import fitted, with_others
from unsee.methods.detector.settings import BOTH_SIDES, BY_NAME, WITH_LORA, Settings
from unsee.methods.detector.splits import Splits, boxes_of, gather
from unsee.models.binding import metadata_of
from unsee.models.checkpoint import load_detector
from unsee.models.detectors import Detector
from unsee.models.detectors.base import ViewCache
from unsee.models.detectors.inference import look
from unsee.models.source import locate
from unsee.models.weights import Update, apply_updates, undoing
from unsee.progress import Progress, tracked
from unsee.report import Report, goals_met
from unsee.storage import layout
from unsee.workflows import migration
from unsee.workflows.forget import detector_notes, detector_verdict
from unsee.workflows.intake.detector import Boxes
from unsee.workflows.release import Job

_STORED_EDGE = 1333  # the longest side at which any of these detectors looks
_VIEW_CACHE_BYTES = 2 << 30
_MIGRATED = "The workspace was migrated: the concepts that gates hid were removed anew, and have new memories."


@torch.no_grad()
def forget(job: Job[Settings], boxes: Boxes, accept_missed: bool, progress: Progress) -> Report:
    request, earlier = job.request, job.earlier
    progress("Fetching the model", 0, 1)
    if earlier and job.model != earlier.original.name:
        job.original()  # one that was given is checked, though it is not needed
    source = locate(str(job.store.release.resolve())) if earlier else job.original()
    with job.changing():
        # The base knows every concept but the erased ones. It is what the figures call the original.
        base, original = load_detector(source, job.compute), job.identity().digest
        stored, gated = _stored(job)
        to_base = updates_of(stored.values()) + migration.cleared(
            base.network, updates_of(stored[id_] for id_ in gated)
        )
        apply_updates(base.network, to_base)
        base.view_cache = ViewCache(_VIEW_CACHE_BYTES)
        records = [*request.concepts.values(), *request.restoring.values(), *request.protection.kept]
        base.read([name for record in records for name in (record.name, *record.aliases)])  # refuses a long one
        words = noun_index(base, original, progress, is_original=not (earlier and earlier.having("erased")))

        fitting = [id_ for id_ in request.concepts if id_ in (*request.named, *gated)]
        targets = _targets(job, base, words, fitting, progress)
        by_sight = [
            *boxes.trained,
            *(id_ for id_ in gated if id_ in fitting and request.concepts[id_].method == BOTH_SIDES),
        ]
        splits = _splits(job, base, boxes, targets, list(dict.fromkeys(by_sight)), progress)
        check_known(base, words, splits, [targets[concept_id] for concept_id in request.named], progress)
        memories = {targets[id_]: stored[id_] for id_ in targets if id_ in stored and id_ not in gated}
        memories = _fitted(job, base, words, splits, {id_: targets[id_] for id_ in fitting}, memories, progress)
        saved, digest = job.stage(source, [to_base, undoing(updates_of(memories.values()))], progress)

        release = load_detector(saved, job.compute)
        scope = detector_verdict.scope_of(job, splits, targets, memories, fitting)
        measurements = measure(base, release, scope, job.settings.goals, progress)
        by_name = {t: memories[t] for id_, t in targets.items() if request.concepts[id_].method not in WITH_LORA}
        new = [targets[concept_id] for concept_id in fitting]
        on_text = text_figures(base, release, by_name, splits.kept, words.held_back, job.settings.goals)
        figures = detector_verdict.figures_of(measurements, on_text)
        report = Report(
            released=accept_missed or goals_met(figures),
            release=digest,
            kind="detector",
            method="restore" if request.restoring else job.settings.method,
            seconds=job.seconds(),
            device=str(job.compute.device),
            dtype=job.compute.dtype_name,
            concepts=detector_notes.summaries(targets, splits, changed_words(base, release, words, new)),
            restored=[record.name for record in request.restoring.values()],
            figures=figures,
            u_score=detector_verdict.u_score_of(measurements),
            protected=detector_notes.protected(splits, words, new, job.settings),
            not_protected=detector_notes.not_protected(base, memories, by_name, measurements),
            notes=[
                *request.notes,
                *job.history(),
                *[_MIGRATED] * bool(gated),
                *detector_notes.notes(splits, measurements),
            ],
        )
        if report.released:
            _commit(
                job,
                report,
                splits,
                targets,
                {id_: memories[t].to_bytes(digest, original) for id_, t in targets.items()},
            )
        return report


def _stored(job: Job[Settings]) -> tuple[dict[str, WeightMemory], list[str]]:
    """The living concepts' memories by id, and the ids of those that silence a gate."""
    memories, gated, records = {}, [], job.store.records(manifest := job.earlier)
    for concept_id, record in records.items() if manifest else ():
        assert manifest
        content = job.vault.get(layout.memory_entry(concept_id, manifest.edition))
        memories[concept_id] = read_weights(content, manifest.release, manifest.original.digest)
        gated += [concept_id] * (metadata_of(content)["version"] == "1" and record.method not in WITH_LORA)
    return memories, gated


def _targets(
    job: Job[Settings], base: Detector, words: NounIndex, fitting: list[str], progress: Progress
) -> dict[str, Target]:
    """Only those that are to be fitted are given their synonyms and their bystanders."""
    spellings = {id_: (record.name, *record.aliases) for id_, record in job.request.concepts.items()}
    targets, protection = {id_: Target(own[0], own) for id_, own in spellings.items()}, job.request.protection
    classes = [name for name in protection.classes if not any(target.covers(name) for target in targets.values())]
    for concept_id in tracked(fitting, "Finding synonyms", progress):
        others = [name for other, names in spellings.items() if other != concept_id for name in names]
        apart = [*(kept.name for kept in protection.kept), *classes, *others]
        found = find_target(base, words, spellings[concept_id], apart)
        targets[concept_id] = found if job.settings.synonyms else found.alone()
    return targets


def _splits(
    job: Job[Settings], base: Detector, boxes: Boxes, targets: dict[str, Target], trained: list[str], progress: Progress
) -> Splits:
    request, settings = job.request, job.settings

    def photo(owner: str, digest: str) -> Photo:
        return request.photos.get(digest) or Photo(Path(digest), job.vault.get(layout.image_entry(owner, digest)))

    own = {target: [photo(id_, digest) for digest in request.concepts[id_].photos] for id_, target in targets.items()}
    labelled: list[Annotated] = []
    for target in (targets[concept_id] for concept_id in trained):
        if not any(len(boxes_of(target, each)) for each in boxes.annotated):
            prompt, names = base.read([target.name]), [target.name]
            for each in tracked(own.pop(target)[: 2 * settings.concept_photos], f"Finding {target.name}", progress):
                seen = base.predict(look(base, each, base.region_layers.scope), prompt)
                labelled.append(model_labelled(base, seen, names, each, names))
    splits = gather(
        list(targets.values()),
        [targets[concept_id] for concept_id in trained],
        [kept.name for kept in request.protection.kept],
        request.protection.classes,
        boxes.annotated + labelled,
        own,
        boxes.retained_photos,
        settings,
        job.seed,
    )
    restored = {d.name: [photo(id_, digest) for digest in d.photos] for id_, d in request.restoring.items()}
    return with_others(base, replace(splits, restored=restored, labelled={each.photo for each in labelled}), settings)


def _fitted(
    job: Job[Settings],
    base: Detector,
    words: NounIndex,
    splits: Splits,
    fitting: Mapping[str, Target],
    earlier: Mapping[Target, WeightMemory],
    progress: Progress,
) -> dict[Target, WeightMemory]:
    """Every concept's memory. One that is asked for again with no photos keeps its image side."""
    vault, identity = job.vault, job.identity()
    photos = [annotated.photo.digest + repr(annotated.objects.rows()) for annotated in splits.boxed()]

    def keeping(target: Target, make: Callable[[], WeightMemory]) -> WeightMemory:
        if (state := job.resume_entry(identity, target.name, *photos)) not in vault:
            vault.put(state, make().to_bytes("", identity.digest))
        return read_weights(vault.get(state), "", identity.digest)

    methods = {target: job.request.concepts[concept_id].method or BY_NAME for concept_id, target in fitting.items()}
    memories = {**earlier, **fitted(base, words, splits, methods, job.settings, job.seed, progress, keeping)}
    for target in (t for t in methods if methods[t] == BOTH_SIDES and t in earlier and t not in splits.training):
        kept: list[Update] = [update for update in earlier[target].updates if not base.reads_text_alone(update[0])]
        memories[target] = WeightMemory(memories[target].updates + kept)
    return {target: memories[target] for target in splits.targets}


def _commit(
    job: Job[Settings], report: Report, splits: Splits, targets: dict[str, Target], memories: dict[str, bytes]
) -> None:
    shown = {photo.digest: photo for photos in splits.showing.values() for photo in photos}
    seen = [*(each.photo for group in splits.training.values() for each in group), *splits.protected]
    for concept_id, target in targets.items():
        job.request.concepts[concept_id].photos = [photo.digest for photo in splits.showing[target]]
        if target in splits.training:
            job.request.concepts[concept_id].trained_on = list(dict.fromkeys(photo.digest for photo in seen))
    entries = {layout.memory_entry(concept_id, job.edition): content for concept_id, content in memories.items()}
    job.commit(job.identity(), report, entries, lambda photo: _small_copy(shown[photo]))


def _small_copy(photo: Photo) -> bytes:
    if photo.embedded is not None:
        return photo.embedded
    image = photo.open()
    image.thumbnail((_STORED_EDGE, _STORED_EDGE))
    return encoded(image, "JPEG")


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
            raise InputError(
                f"The original does not find {target.name!r}: its highest score on {len(photos)} photos of it is "
                f"{best:.3f}. There is nothing to forget under that name. If it knows another, use --alias."
            )
