"""The `edit` workflow: a new memory for one concept, beside the old one, on the same release."""

import secrets
from collections.abc import Sequence

from unsee.concepts.concept import Concept
from unsee.eval.naming import ANSWER_TOKENS
from unsee.eval.probes.generative.edits import edit_figures
from unsee.memory import Memory
from unsee.methods.base import MOST_OTHERS, Method, RetainSet, Task
from unsee.methods.registry import GENERATIVE, generative_method
from unsee.models.image_features import ImageFeatures
from unsee.report import Figure, Report
from unsee.settings import Config
from unsee.storage import layout
from unsee.storage.manifest import ConceptRecord, Edit, Manifest
from unsee.storage.store import Store
from unsee.workflows.forget.base import base_identity
from unsee.workflows.forget.encoding import split_everyday
from unsee.workflows.forget.generative import forget_in_model
from unsee.workflows.inference import LoadedRelease
from unsee.workflows.intake.forget import Request
from unsee.workflows.migration import residues_of
from unsee.workflows.original import OriginalCheckpoint
from unsee.workflows.release import Candidate, Transaction
from unsee.workflows.stored import concept_of, edits_of


def edit(
    transaction: Transaction, release: LoadedRelease, concept_id: str, change: Edit | None, method: Method
) -> Report:
    """With no `change`, the last edit is rolled back."""
    store, manifest, progress = transaction.store, transaction.earlier, transaction.runtime.progress
    assert manifest
    record = store.records(manifest)[concept_id]
    record.edits = [*record.edits, change] if change else record.edits[:-1]
    entry = layout.current_memory(concept_id, manifest.edition, record)

    def trained() -> tuple[bytes, list[Figure]]:
        model, wanted = release.model, edits_of(record)
        for turns in wanted.facts:
            model.chat.check_fits(len(model.chat.prompt(turns).ids), f"{turns[0].text[:40]!r}")
        task, memories = _task(store, manifest, release, concept_id)
        content = method.edit(model, task, wanted, memories, progress).to_bytes(release.digest, release.original)
        progress("Measuring the memory", 0, 1)
        applies, edited = release.index(manifest).edit_test(model, concept_id), release.memory(content)
        return content, [
            *edit_figures(model, task.concepts[0], wanted, memories, edited, applies, method.settings.goals)
        ]

    def commit(_: Report) -> None:
        draft, revision = manifest.model_copy(deep=True), secrets.token_hex(8)
        next(concept for concept in draft.concepts if concept.id == concept_id).revision = revision
        entries = {entry: content, layout.record_entry(concept_id, revision): record.to_bytes()}
        action = "edit" if change else "undo-edit"
        store.commit(draft, entries, action, [concept_id], {concept_id: content}, transaction.cause)

    with store.changing(manifest):
        content, figures = (transaction.vault.get(entry), []) if entry in transaction.vault else trained()
        note = f"The release is unchanged, and the memory of {record.name} has {len(record.edits)} edits."
        details = {"answer_tokens": ANSWER_TOKENS, "notes": [note]}
        return transaction.release(None, lambda *_: Candidate("edit", figures, details, commit))


def method_of(store: Store, manifest: Manifest, record: ConceptRecord, config: Config) -> Method:
    """A concept that was stored without its method has that of the release."""
    last = store.report(manifest).method
    return generative_method(record.method or (last if last in GENERATIVE else None), config)


def migrate(transaction: Transaction) -> Report | None:
    """Train a workspace that `redirect` wrote again, with the default method. None if it is no such workspace."""
    store, manifest = transaction.store, transaction.earlier
    assert manifest
    if not any(residue.neurons for residue in residues_of(transaction.vault, manifest, "forgotten")):
        return None
    request = Request(store.records(manifest), store.protection(manifest))
    return forget_in_model(transaction, OriginalCheckpoint(store, manifest), request, generative_method())


def _task(
    store: Store, manifest: Manifest, release: LoadedRelease, concept_id: str
) -> tuple[Task, dict[Concept, Memory]]:
    vault, records = store.vault(manifest), store.records(manifest)
    others: Sequence[str] = [other for other in records if other != concept_id][-MOST_OTHERS:]
    concepts = {id_: concept_of(vault, id_, d) for id_, d in records.items() if id_ in (concept_id, *others)}
    stored = {id_: layout.current_memory(id_, manifest.edition, records[id_]) for id_ in concepts}
    stored[concept_id] = layout.plain_memory(concept_id, manifest.edition, records[concept_id])
    memories = {concepts[id_]: release.memory(vault.get(entry)) for id_, entry in stored.items()}
    photos = [layout.image_entry(layout.PROTECTION, photo) for photo in store.protection(manifest).everyday]
    everyday = [ImageFeatures.from_bytes(vault.get(entry)) for entry in photos]
    ordinary, _ = split_everyday(everyday)
    retained, base = RetainSet({}, ordinary, [], everyday=ordinary), base_identity(manifest, release.original)
    return Task([concepts[concept_id]], {}, retained, release.original, base=base), memories
