"""`restore`: a `forget` that trains nothing, and leaves some concepts' changes out of the release."""

from unsee.errors import InputError
from unsee.methods.registry import detector_method, generative_method
from unsee.report import Report
from unsee.storage.manifest import ConceptRecord
from unsee.workflows.forget.detector import forget_in_detector
from unsee.workflows.forget.generative import forget_in_model
from unsee.workflows.intake.detector import Boxes
from unsee.workflows.intake.forget import Earlier, Request
from unsee.workflows.migration import residues_of
from unsee.workflows.original import OriginalCheckpoint
from unsee.workflows.release import Transaction


def restore(transaction: Transaction, concepts: dict[str, ConceptRecord]) -> Report:
    store, manifest = transaction.store, transaction.earlier
    assert manifest
    held, original = Earlier.of(store, manifest), OriginalCheckpoint(store, manifest)
    transaction.cause.check_names_none_of(held.forgotten.values())
    request = restore_request(held, concepts)
    if manifest.kind == "detector":
        return forget_in_detector(transaction, original, request, Boxes(), detector_method())
    if any(not residue.neurons for residue in residues_of(transaction.vault, manifest, "forgotten")):
        raise InputError(
            "The other methods mix all concepts into one edit, from which none can be taken out. Run `unsee forget` "
            "on the concept again with the default method, and then restore it."
        )
    return forget_in_model(transaction, original, request, generative_method())


def restore_request(earlier: Earlier, restoring: dict[str, ConceptRecord]) -> Request:
    """A restored concept is kept from then on, so that no neighbour's edit takes it away again."""
    staying = {id_: record for id_, record in earlier.forgotten.items() if id_ not in restoring}
    kept = [*earlier.protection.kept, *(ConceptRecord(name=record.name) for record in restoring.values())]
    restoring = {id_: record.model_copy(update={"edits": []}) for id_, record in restoring.items()}
    return Request(staying, earlier.protection.model_copy(update={"kept": kept}), restoring=restoring)
