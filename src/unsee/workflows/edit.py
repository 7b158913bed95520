"""The `edit` workflow: a new memory for one concept, beside the old one, on the same release."""

import secrets
import time
from collections.abc import Sequence

from unsee.concepts.concept import Concept
from unsee.eval.naming import ANSWER_TOKENS
from unsee.eval.probes.generative.edits import edit_figures
from unsee.memory import Memory
from unsee.methods.base import MOST_OTHERS, RetainSet, Task
from unsee.methods.registry import METHODS
from unsee.methods.settings import Settings
from unsee.models.image_features import ImageFeatures
from unsee.progress import Progress
from unsee.report import Report, goals_met
from unsee.storage import layout
from unsee.storage.attribution import Attribution
from unsee.storage.manifest import Edit, Manifest
from unsee.storage.store import Store
from unsee.workflows.forget.encoding import split_everyday
from unsee.workflows.inference import LoadedRelease
from unsee.workflows.stored import concept_of, edits_of


def edit(
    store: Store,
    manifest: Manifest,
    release: LoadedRelease,
    concept_id: str,
    change: Edit | None,
    settings: Settings,
    cause: Attribution,
    accept_missed: bool,
    progress: Progress,
) -> Report:
    """With no `change`, the last edit is rolled back."""
    started, vault, records = time.monotonic(), store.vault(manifest), store.records(manifest)
    record, figures = records[concept_id], []
    record.edits = [*record.edits, change] if change else record.edits[:-1]
    entry = layout.current_memory(concept_id, manifest.edition, record)
    with store.changing(manifest):
        if entry in vault:
            content = vault.get(entry)
        else:
            wanted_edit = edits_of(record)
            for turns in wanted_edit.facts:
                release.model.chat.check_fits(len(release.model.chat.prompt(turns).ids), f"{turns[0].text[:40]!r}")
            task, memories = _task(store, manifest, release, concept_id)
            memory = METHODS[settings.method].edit(release.model, task, wanted_edit, memories, settings, progress)
            content = memory.to_bytes(release.digest, release.original)
            progress("Measuring the memory", 0, 1)
            applies, edited = release.index(manifest).edit_test(release.model, concept_id), release.memory(content)
            figures = [
                *edit_figures(release.model, task.concepts[0], wanted_edit, memories, edited, applies, settings.goals)
            ]
        report = Report(
            released=accept_missed or goals_met(figures),
            release=manifest.release,
            kind=manifest.kind,
            method="edit",
            seconds=round(time.monotonic() - started, 1),
            device=str(release.compute.device),
            dtype=release.compute.dtype_name,
            answer_tokens=ANSWER_TOKENS,
            figures=figures,
            notes=[f"The release is unchanged, and the memory of {record.name} has {len(record.edits)} edits."],
        )
        if report.released:
            draft, revision = manifest.model_copy(deep=True), secrets.token_hex(8)
            next(concept for concept in draft.concepts if concept.id == concept_id).revision = revision
            entries = {entry: content, layout.record_entry(concept_id, revision): record.to_bytes()}
            store.commit(draft, entries, "edit" if change else "undo-edit", [concept_id], {concept_id: content}, cause)
    return report


def _task(
    store: Store, manifest: Manifest, release: LoadedRelease, concept_id: str
) -> tuple[Task, dict[Concept, Memory]]:
    vault, records = store.vault(manifest), store.records(manifest)
    others: Sequence[str] = [other for other in records if other != concept_id][-MOST_OTHERS:]
    concepts = {id_: concept_of(vault, id_, d) for id_, d in records.items() if id_ in (concept_id, *others)}
    stored = {id_: layout.current_memory(id_, manifest.edition, records[id_]) for id_ in concepts}
    stored[concept_id] = layout.memory_entry(concept_id, manifest.edition)
    memories = {concepts[id_]: release.memory(vault.get(entry)) for id_, entry in stored.items()}
    photos = [layout.image_entry(layout.PROTECTION, photo) for photo in store.protection(manifest).everyday]
    everyday = [ImageFeatures.from_bytes(vault.get(entry)) for entry in photos]
    ordinary, _ = split_everyday(everyday)
    return Task([concepts[concept_id]], {}, RetainSet({}, ordinary, [], everyday=ordinary), release.original), memories
