"""`forget` and `restore` on a generative model: train, and then measure the saved release."""

import secrets
from collections.abc import Mapping
from dataclasses import replace
from functools import partial

import torch

from unsee.concepts.concept import Concept
from unsee.concepts.retrieval import MemoryIndex, retrieval_keys
from unsee.eval.probes.generative.edits import edit_figures
from unsee.memory import Memory, joined, updates_of
from unsee.methods.base import MOST_OTHERS, Method, Trained
from unsee.models import distributed
from unsee.models.chat import Chat
from unsee.models.checkpoint import load_chat, load_model
from unsee.models.image_features import ImageFeatures
from unsee.models.source import Source
from unsee.models.vlm import VisionLanguageModel
from unsee.models.weights import undoing
from unsee.report import Figure, Report
from unsee.storage import layout
from unsee.storage.vault import Entry
from unsee.workflows.forget import notes, verdict
from unsee.workflows.forget.base import Base, base_of
from unsee.workflows.forget.prepare import Prepared, prepare
from unsee.workflows.intake.forget import Request
from unsee.workflows.migration import Residue
from unsee.workflows.original import OriginalCheckpoint
from unsee.workflows.release import Candidate, Transaction, Weights
from unsee.workflows.stored import edits_of, study_of


def forget_in_model(transaction: Transaction, original: OriginalCheckpoint, request: Request, method: Method) -> Report:
    check_fits(load_chat(original.outline()), request, method)
    compute = transaction.runtime.compute
    transaction.runtime.progress("Fetching the model", 0, 1)
    base = base_of(transaction, original, request, method)
    load_base = partial(load_model, base.source, compute, base.updates)
    with transaction.locked():
        # The training copy is gone once this returns, so that a large model is never held twice.
        prepared, trained = _train(transaction, request, method, base, load_base(), original.record.digest)
        concepts = prepared.concepts
        staying = {id_: base.memories[id_] for id_ in request.concepts if concepts.get(id_) not in trained.memories}
        memories: dict[Concept, Memory] = {concepts[id_]: own for id_, own in staying.items() if id_ in concepts}
        memories |= trained.memories
        memories |= {concepts[id_]: joined([memories[concepts[id_]], old]) for id_, old in base.lacking.items()}

        def measure(saved: Source, digest: str) -> Candidate:
            for case, concept in zip(prepared.evaluator.cases, concepts.values(), strict=True):
                case.memory = memories.get(concept)
            measurements = prepared.evaluator.finish(load_base, partial(load_model, saved, compute))
            entries, edits = _memories(
                transaction, request, method, prepared, memories, load_model(saved, compute), digest
            )
            residue = None if method.is_additive else secrets.token_hex(8)
            if residue:
                entries[layout.residue_entry(residue)] = Residue(trained.updates, []).to_bytes()
            protected, not_protected = notes.protection_lines(request, prepared, method, saved.kind)
            remarks = [*request.notes, *original.notes, *base.notes, *prepared.notes]
            remarks += notes.history(transaction.earlier, request, staying)
            details = {
                "rounds": trained.rounds or None,
                "answer_tokens": method.settings.answer_tokens,
                "concepts": notes.summaries(request),
                "restored": [record.name for record in request.restoring.values()],
                "examples": verdict.examples_of(measurements, prepared.task.concepts),
                "protected": protected,
                "not_protected": not_protected,
                "notes": remarks + notes.caveats(prepared, measurements, saved.kind),
            }
            return Candidate(
                request.method_name(method.name),
                verdict.by_concept(verdict.figures_of(measurements, verdict.KEYS)) + edits,
                details,
                partial(transaction.commit_request, request, original.record, entries, prepared.stored_image, residue),
            )

        # Rounded to the checkpoint's type in between, the base is what it was, so that no error of rounding adds up.
        changes = [*undoing(updates_of(staying.values())), *base.inherited, *trained.updates]
        return transaction.release(Weights(base.source, [base.updates, changes]), measure)


def check_fits(chat: Chat, request: Request, method: Method) -> None:
    """The user's conversations, beside all memories. This needs no weights."""
    outlines: dict[object, ImageFeatures | None] = {None: None}
    for talk in request.conversations:
        if talk.photo and talk.photo not in outlines:
            ids = tuple(chat.photo_inputs(talk.photo.open())["input_ids"][0].tolist())
            outlines[talk.photo] = ImageFeatures(ids, torch.empty(0), torch.empty(0))
        tokens = len(chat.prompt(talk.turns, outlines[talk.photo]).ids)
        chat.check_fits(tokens + method.memory_tokens * len(request.concepts), talk.place)


def _train(
    transaction: Transaction, request: Request, method: Method, base: Base, model: VisionLanguageModel, original: str
) -> tuple[Prepared, Trained]:
    prepared = prepare(transaction, request, method, base, model, original)
    if not prepared.task.concepts:
        return prepared, Trained([], {}, 0)
    state = transaction.resume_entry(request, method, original)
    saved = distributed.on_main_process(lambda: transaction.vault.get(state) if state in transaction.vault else None)
    if saved is not None:
        prepared.notes.append("Resumed from an earlier run of the same command.")

    def save(content: bytes) -> None:
        distributed.on_main_process(lambda: transaction.vault.put(state, content))

    task = replace(prepared.task, inherited=base.inherited, saved=saved, save=save)
    return prepared, method.forget(model, task, transaction.runtime.progress)


def _memories(
    transaction: Transaction,
    request: Request,
    method: Method,
    prepared: Prepared,
    memories: Mapping[Concept, Memory],
    release: VisionLanguageModel,
    digest: str,
) -> tuple[dict[Entry, bytes], list[Figure]]:
    """As they are stored, with their retrieval keys. A new one that had edits is edited again, and measured."""
    task, edition, progress = prepared.task, transaction.edition, transaction.runtime.progress
    found = retrieval_keys(release, task.concepts, task.protected.kept, task.protected.everyday, progress)
    keys = {id_: found[concept] for id_, concept in prepared.concepts.items() if concept in found}
    entries, figures = {layout.keys_entry(id_, edition): own.to_bytes() for id_, own in keys.items()}, list[Figure]()
    for concept_id, concept in prepared.concepts.items():
        if concept not in task.concepts:
            continue
        record = request.concepts[concept_id]
        record.edition, record.method, record.study = edition, method.name, study_of(concept, prepared.images)
        record.cues = edition if concept_id in keys else None
        entries[layout.memory_entry(concept_id, edition)] = memories[concept].to_bytes(digest, task.original)
        if record.edits:
            beside = [*[other for other in memories if other is not concept][-MOST_OTHERS:], concept]
            held, wanted = {other: memories[other] for other in memories if other in beside}, edits_of(record)
            edited = method.edit(release, replace(task, concepts=[concept]), wanted, held, progress)
            entries[layout.current_memory(concept_id, edition, record)] = edited.to_bytes(digest, task.original)
            index = MemoryIndex(keys, prepared.concepts, lambda id_: memories[prepared.concepts[id_]])
            applies = index.edit_test(release, concept_id)
            for f in edit_figures(release, concept, wanted, held, edited, applies, method.settings.goals):
                figures.append(f.model_copy(update={"key": f"edit_{f.key}", "label": f"edited: {f.label}"}))
    return entries, figures
