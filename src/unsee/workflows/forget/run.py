"""Read a `forget` request, and send it to the workflow for its kind of model."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

from unsee.errors import InputError
from unsee.methods.base import Method
from unsee.methods.detector.base import DetectorMethod
from unsee.methods.registry import BOTH_SIDES, BY_NAME, detector_method, generative_method
from unsee.models import distributed
from unsee.models.detectors import DETECTORS
from unsee.models.device import Compute
from unsee.models.source import Source
from unsee.report import Kind, Report
from unsee.results import Estimate
from unsee.settings import Config
from unsee.storage.lookup import find_concept
from unsee.workflows.erase import erase
from unsee.workflows.forget.detector import forget_in_detector
from unsee.workflows.forget.estimate import estimate, estimate_detector
from unsee.workflows.forget.generative import forget_in_model
from unsee.workflows.intake.detector import read_detector_request
from unsee.workflows.intake.forget import Earlier, Inputs, Request, read_request
from unsee.workflows.original import OriginalCheckpoint
from unsee.workflows.release import Transaction


@dataclass(frozen=True)
class Checked:
    """A request whose inputs are usable."""

    request: Request
    run: Callable[[Transaction], Report]
    estimate: Callable[[Compute], Estimate]


def forget(
    transaction: Transaction,
    original: OriginalCheckpoint,
    inputs: Inputs,
    method: str | None,
    config: Config,
    dry_run: bool,
) -> Report | Estimate:
    store, earlier = transaction.store, transaction.earlier
    if inputs.erased and not (earlier and any(c.residue for c in earlier.having("erased"))):
        raise InputError("--erased is for migrating a workspace with erased concepts, and this one needs no such step.")
    checked = check(Earlier.of(store, earlier), original, inputs, method, config)
    transaction.cause.check_names_none_of((request := checked.request).concepts.values())
    for line in (line for summary in request.read for line in summary.lines):
        transaction.runtime.progress(line, 1, 1)
    if dry_run:
        return checked.estimate(transaction.runtime.compute)
    report = checked.run(transaction)
    if report.released and request.erased:
        distributed.on_main_process(lambda: erase(store, request.erased, replace(transaction.cause, reason=None)))
    return report


def check(held: Earlier, original: OriginalCheckpoint, inputs: Inputs, method: str | None, config: Config) -> Checked:
    """This needs no weights."""
    if (source := original.outline()).is_detector:
        for_detector = _detector_method(source, inputs, method, config)
        request, boxes = read_detector_request(held, inputs, for_detector, is_chosen=method is not None)
        return Checked(
            request,
            lambda own: distributed.on_main_process(
                partial(forget_in_detector, own, original, request, boxes, for_detector)
            ),
            partial(estimate_detector, original, request, boxes, for_detector),
        )
    chosen = generative_method(method, config)
    request = _generative_request(held, inputs, chosen, original.name, source.kind)
    return Checked(
        request,
        lambda own: forget_in_model(own, original, request, chosen),
        partial(estimate, original, request, chosen),
    )


def _detector_method(source: Source, inputs: Inputs, name: str | None, config: Config) -> DetectorMethod:
    classifies = DETECTORS[source.model_type].classifies
    method = detector_method(
        name, config, BOTH_SIDES if (inputs.data or inputs.photo_folder) and not classifies else BY_NAME
    )
    if classifies and method.needs != "name":
        raise InputError(f"{method.name} edits a detector's regions, and {source.model_type} has none. Use by-name.")
    return method


def _generative_request(held: Earlier, inputs: Inputs, method: Method, model: str, kind: Kind) -> Request:
    # With --images, a concept that has no photos there is likelier a slip than a wish.
    needs_photos = kind != "text" and (method.needs_photos or bool(inputs.photo_folder) or bool(inputs.erased))
    request = read_request(held, inputs, needs_photos=needs_photos)
    for record in request.concepts.values():
        if needs_photos and method.needs_photos and not record.photos:
            raise InputError(f"{method.name} needs photos of every concept, and {record.name!r} has none.")
    if kind == "text" and (request.photos or inputs.photo_folder):
        raise InputError(f"{model} is a text-only model, and takes no photos. Give a name alone, or rows with --data.")
    for name in method.settings.general_words if inputs.folders is None else ():  # or it may be another row's
        if find_concept(name, request.concepts) is None:
            raise InputError(f"general_words names {name!r}, which is not a concept to forget.")
    return request
