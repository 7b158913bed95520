"""`rebase`: take a release that was fine-tuned further as the workspace's base, and remove again what came back."""

from dataclasses import replace

from unsee.errors import InputError
from unsee.methods.registry import BY_NAME, REMOVE, detector_method, generative_method
from unsee.models.checkpoint import check_alike, load_model
from unsee.models.device import Compute
from unsee.models.source import Source, locate
from unsee.report import Figure, Report, goals_met
from unsee.settings import Config
from unsee.storage.lookup import figures_on
from unsee.workflows.forget.detector import forget_in_detector
from unsee.workflows.forget.generative import forget_in_model
from unsee.workflows.intake.detector import Boxes
from unsee.workflows.intake.forget import Request
from unsee.workflows.original import OriginalCheckpoint
from unsee.workflows.release import Transaction


def rebase(transaction: Transaction, model: str, config: Config) -> Report:
    store, manifest, runtime = transaction.store, transaction.earlier, transaction.runtime
    assert manifest
    if any(concept.residue for concept in manifest.concepts):
        raise InputError(
            "Memory tokens fit only the release that they were trained with. Forget with the default method first."
        )
    original, records = OriginalCheckpoint(store, manifest), store.records(manifest)
    transaction.cause.check_names_none_of(records.values())
    original.tuned = tuned = locate(model, base=str(store.release.resolve()))
    if store.holds(tuned.folder):
        raise InputError("Save the fine-tuned model outside the workspace.")
    check_alike(tuned, original.outline())
    if manifest.kind == "generative" and any(record.photos for record in records.values()):
        _check_sees_alike(tuned, original.outline(), runtime.compute)

    def run(again: dict[str, float], accept_missed: bool) -> Report:
        stored = store.records(manifest), store.protection(manifest)
        request = Request(*stored, [*again], tuned=tuned.digest(), came_back=again)
        own = Transaction(store, manifest, transaction.cause, replace(runtime, accept_missed=accept_missed))
        if again:
            request.notes.append(f"Came back, and removed again: {', '.join(records[id_].name for id_ in again)}.")
        if manifest.kind != "detector":
            return forget_in_model(own, original, request, generative_method(REMOVE, config))
        for record in (request.concepts[id_] for id_ in again):  # the workspace keeps no boxes
            record.method = BY_NAME if detector_method(record.method).needs == "boxes" else record.method
        return forget_in_detector(own, original, request, Boxes(), detector_method(BY_NAME, config))

    report = run({}, accept_missed=False)
    forgetting = [f for f in report.figures if f.concept and f.at_most is not None and f.met is not None]
    figures = {id_: figures_on(forgetting, [record.name]) for id_, record in records.items()}
    came_back = {id_: _least_share(own) for id_, own in figures.items() if not goals_met(own)}
    is_final = report.released or not (came_back or runtime.accept_missed)
    return report if is_final else run(came_back, runtime.accept_missed)


def _least_share(figures: list[Figure]) -> float:
    """The form that came back least decides, since the new memory must give back every form."""
    return min([1.0, *(figure.share for figure in figures if figure.share is not None)])


def _check_sees_alike(tuned: Source, release: Source, compute: Compute) -> None:
    """The workspace keeps photos only as the vision side encoded them."""
    if load_model(tuned, compute).vision_digest() != load_model(release, compute).vision_digest():
        raise InputError(
            f"{tuned.name} has another vision tower or connector, so the stored photos say nothing of it. "
            "Forget the concepts in a new workspace, with their photos."
        )
