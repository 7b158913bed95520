"""Where each thing lies in the vault. What must be destroyed on its own has an owner of its own."""

from unsee.storage.manifest import ConceptEntry, ConceptRecord, Manifest
from unsee.storage.vault import Entry

SHARED, PROTECTION = "shared", "protection"
SIGNING_KEY, GRANTS = Entry(SHARED, "signing"), Entry(SHARED, "grants")


def run_owner(manifest: Manifest | None) -> str:
    """Of whatever an unfinished run needs in order to resume. Any change to the workspace ends it."""
    return f"run-{manifest.change if manifest else 'first'}"


def image_entry(owner: str, photo_digest: str) -> Entry:
    return Entry(owner, f"scene-{photo_digest}")


def record_entry(owner: str, revision: str) -> Entry:
    return Entry(owner, f"dossier-{revision}")


def memory_entry(concept_id: str, edition: str, edit: str | None = None) -> Entry:
    return Entry(concept_id, f"memory-{edition}-{edit or 'plain'}")


def plain_memory(concept_id: str, edition: str, record: ConceptRecord) -> Entry:
    """As `forget` made it. `edition` is the workspace's."""
    return memory_entry(concept_id, record.edition or edition)


def current_memory(concept_id: str, edition: str, record: ConceptRecord) -> Entry:
    return memory_entry(concept_id, record.edition or edition, record.edits[-1].id if record.edits else None)


def keys_entry(concept_id: str, edition: str) -> Entry:
    """A concept's retrieval keys."""
    return Entry(concept_id, f"cues-{edition}")


def residue_entry(name: str) -> Entry:
    """It outlives its concept, so that a later release, which starts again from the original, can inherit it."""
    return Entry(SHARED, f"residue-{name}")


def report_entry(name: str) -> Entry:
    return Entry(f"report-{name}", "report")


def reason_entry(name: str) -> Entry:
    return Entry(f"reason-{name}", "reason")


def request_entry(revision: str) -> Entry:
    return Entry(f"request-{revision}", "request")


def owners(manifest: Manifest | None) -> set[str]:
    if manifest is None:
        return {run_owner(None)}
    living = {concept.id for concept in manifest.concepts if concept.state != "erased"}
    reasons = {reason_entry(name).owner for name in manifest.reasons}
    requests = {request_entry(request.revision).owner for request in manifest.requests}
    return {SHARED, PROTECTION, run_owner(manifest), report_entry(manifest.report).owner, *living, *reasons, *requests}


def items_of(concept: ConceptEntry, record: ConceptRecord, edition: str) -> list[Entry]:
    entries = [record_entry(concept.id, concept.revision)]
    entries += [image_entry(concept.id, photo) for photo in record.all_photos()]
    if concept.state == "forgotten":
        edits = (None, *(edit.id for edit in record.edits))
        entries += [memory_entry(concept.id, record.edition or edition, edit) for edit in edits]
        entries += [keys_entry(concept.id, record.cues)] if record.cues else []
    return entries
