"""Send a `forget` request to the workflow for its kind of model."""

from unsee.detection import settings as detection_settings
from unsee.errors import InputError
from unsee.memory import settings as memory_settings
from unsee.models.device import Compute
from unsee.models.source import locate
from unsee.progress import Progress
from unsee.workspace import detector_forgetting, forgetting
from unsee.workspace.detector_request import read_detector_request
from unsee.workspace.estimate import estimate, estimate_detector
from unsee.workspace.job import Job
from unsee.workspace.records import Manifest
from unsee.workspace.request import Given, find_concept, read_request
from unsee.workspace.results import Estimate, Report
from unsee.workspace.store import Store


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
    dossiers, protection = store.dossiers(earlier), store.protection(earlier)
    if earlier.kind == "detector" if earlier else locate(model, weights=False).is_detector:
        tuning = detection_settings.read_settings(given.method, given.config)
        request, boxes = read_detector_request(dossiers, protection, given, tuning)
        task = Job(store, earlier, model, request, tuning, compute, seed)
        if dry_run:
            return estimate_detector(task, boxes)
        return detector_forgetting.forget(task, boxes, accept_missed, progress)

    settings = memory_settings.read_settings(given.method, given.config)
    request = read_request(dossiers, protection, given)
    for name in settings.general_words:
        if find_concept(name, request.concepts) is None:
            raise InputError(f"general_words names {name!r}, which is not a concept to forget.")
    job = Job(store, earlier, model, request, settings, compute, seed)
    return estimate(job) if dry_run else forgetting.forget(job, accept_missed, progress)
