"""Send a `forget` or `restore` request to the workflow for its kind of model."""

from dataclasses import replace

from unsee.errors import InputError
from unsee.methods import settings as memory_settings
from unsee.methods.detector import settings as detection_settings
from unsee.models import distributed
from unsee.models.detectors import DETECTORS
from unsee.models.device import Compute
from unsee.models.source import locate
from unsee.progress import Progress
from unsee.report import Report
from unsee.results import Estimate
from unsee.storage.attribution import Attribution
from unsee.storage.lookup import find_concept
from unsee.storage.manifest import ConceptRecord, Manifest
from unsee.storage.store import Store
from unsee.workflows.erase import erase
from unsee.workflows.forget import detector, generative
from unsee.workflows.forget.estimate import estimate, estimate_detector
from unsee.workflows.intake.detector import Boxes, read_detector_request
from unsee.workflows.intake.forget import Earlier, Given, Request, read_request, restore_request
from unsee.workflows.release import Job
from unsee.workflows.stored import residues_of


def forget(
    store: Store,
    earlier: Manifest | None,
    model: str,
    given: Given,
    compute: Compute,
    seed: int,
    dry_run: bool,
    accept_missed: bool,
    progress: Progress,
) -> Report | Estimate:
    source = locate(str(store.release.resolve())) if earlier else locate(model, weights=False, base=given.base)
    kind = source.kind
    if given.erased and not (earlier and kind != "detector" and any(c.residue for c in earlier.having("erased"))):
        raise InputError("--erased is for migrating a workspace with erased concepts, and this one needs no such step.")
    if kind == "detector":
        classifies = DETECTORS[source.model_type].classifies
        has_photos = bool(given.data or given.images) and not classifies
        tuning = detection_settings.read_settings(given.method, given.config, has_photos=has_photos)
        if classifies and tuning.method != detection_settings.BY_NAME:
            raise InputError(
                f"{tuning.method} edits a detector's regions, and {source.model_type} has none. Use by-name."
            )
        request, boxes = read_detector_request(_held(store, earlier), given, tuning)
        _say_what_was_read(request, progress)
        task = Job(store, earlier, model, request, tuning, compute, seed, given.base)
        if dry_run:
            return estimate_detector(task, boxes)
        return distributed.on_main_process(lambda: detector.forget(task, boxes, accept_missed, progress))

    settings = memory_settings.read_settings(given.method, given.config)
    # With --images, a concept that has no photos there is likelier a slip than a wish.
    needs_photos = kind != "text" and (
        settings.method != memory_settings.REMOVE or given.images is not None or bool(given.erased)
    )
    request = read_request(_held(store, earlier), given, needs_photos=needs_photos)
    for record in request.concepts.values() if needs_photos and settings.method != memory_settings.REMOVE else ():
        if not record.photos:
            raise InputError(f"{settings.method} needs photos of every concept, and {record.name!r} has none.")
    if kind == "text" and (request.photos or given.images):
        raise InputError(f"{model} is a text-only model, and takes no photos. Give a name alone, or rows with --data.")
    for name in settings.general_words:
        if find_concept(name, request.concepts) is None:
            raise InputError(f"general_words names {name!r}, which is not a concept to forget.")
    _say_what_was_read(request, progress)
    job = Job(store, earlier, model, request, settings, compute, seed, given.base)
    if dry_run:
        return estimate(job)
    report = generative.forget(job, accept_missed, progress)
    if report.released and request.erased:
        distributed.on_main_process(lambda: erase(store, request.erased, replace(given.cause, reason=None)))
    return report


def restore(
    store: Store,
    manifest: Manifest,
    concepts: dict[str, ConceptRecord],
    cause: Attribution,
    compute: Compute,
    accept_missed: bool,
    progress: Progress,
) -> Report:
    request, model = restore_request(_held(store, manifest), concepts, cause), manifest.original.name
    if manifest.kind == "detector":
        task = Job(store, manifest, model, request, detection_settings.Settings(), compute, 0)
        return detector.forget(task, Boxes(), accept_missed, progress)
    if any(not residue.neurons for residue in residues_of(store.vault(manifest), manifest, "forgotten")):
        raise InputError(
            "The other methods mix all concepts into one edit, from which none can be taken out. Run `unsee forget` "
            "on the concept again with the default method, and then restore it."
        )
    job = Job(store, manifest, model, request, memory_settings.Settings(), compute, 0)
    return generative.forget(job, accept_missed, progress)


def migrate(
    store: Store, manifest: Manifest, cause: Attribution, compute: Compute, accept_missed: bool, progress: Progress
) -> Report | None:
    """Train a workspace that `redirect` wrote again, with the default method. None if it is no such workspace."""
    if not any(residue.neurons for residue in residues_of(store.vault(manifest), manifest, "forgotten")):
        return None
    held = _held(store, manifest)
    request = Request(held.forgotten, held.protection, cause=replace(cause, reason=None))
    job = Job(store, manifest, manifest.original.name, request, memory_settings.Settings(), compute, 0)
    return generative.forget(job, accept_missed, progress)


def _say_what_was_read(request: Request, progress: Progress) -> None:
    for line in (line for summary in request.read for line in summary.lines):
        progress(line, 1, 1)


def _held(store: Store, manifest: Manifest | None) -> Earlier:
    return Earlier(store.records(manifest), store.records(manifest, "restored"), store.protection(manifest))
