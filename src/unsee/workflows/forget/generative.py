"""`forget` and `restore` on a generative model: train, save, reload, measure, and commit only what met its goals."""

import secrets
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial

import torch

from unsee.concepts.concept import Concept
from unsee.concepts.retrieval import MemoryIndex, RetrievalKeys, retrieval_keys
from unsee.eval.probes.generative.edits import edit_figures
from unsee.memory import Memory
from unsee.methods.base import MOST_OTHERS, Trained
from unsee.methods.registry import METHODS
from unsee.methods.settings import REMOVE, Settings
from unsee.models import distributed
from unsee.models.chat import Chat
from unsee.models.checkpoint import load_chat, load_model
from unsee.models.image_features import ImageFeatures
from unsee.models.vlm import VisionLanguageModel
from unsee.models.weights import undoing
from unsee.progress import Progress
from unsee.report import Figure, Report, goals_met
from unsee.storage import layout
from unsee.storage.vault import Entry
from unsee.workflows.forget import notes, verdict
from unsee.workflows.forget.base import Base, base_of
from unsee.workflows.forget.prepare import Prepared, prepare
from unsee.workflows.migration import Residue
from unsee.workflows.release import Job
from unsee.workflows.stored import edits_of, study_of


def check(job: Job[Settings]) -> Chat:
    """All that can be refused without the weights."""
    settings, request, chat = job.settings, job.request, load_chat(job.outline())
    memory_tokens = settings.memory_tokens * len(request.concepts) * (settings.method != REMOVE)
    outlines: dict[object, ImageFeatures | None] = {None: None}
    for talk in request.conversations:
        if talk.photo and talk.photo not in outlines:
            ids = tuple(chat.photo_inputs(talk.photo.open())["input_ids"][0].tolist())
            outlines[talk.photo] = ImageFeatures(ids, torch.empty(0), torch.empty(0))
        chat.check_fits(len(chat.prompt(talk.turns, outlines[talk.photo]).ids) + memory_tokens, talk.place)
    return chat


def forget(job: Job[Settings], accept_missed: bool, progress: Progress) -> Report:
    check(job)
    progress("Fetching the model", 0, 1)
    base = base_of(job)
    with job.changing():
        load_base = partial(load_model, base.source, job.compute, base.updates)
        # The training copy is gone once this returns, so that a large model is never held twice.
        prepared, trained = _train(job, base, load_base(), progress)
        return _release(job, base, load_base, prepared, trained, accept_missed, progress)


def _train(job: Job[Settings], base: Base, model: VisionLanguageModel, progress: Progress) -> tuple[Prepared, Trained]:
    prepared = prepare(job, base, model, progress)
    if not prepared.task.concepts:
        return prepared, Trained([], {}, 0)
    state = job.resume_entry(job.identity())
    saved = distributed.on_main_process(lambda: job.vault.get(state) if state in job.vault else None)
    prepared.notes.extend(["Resumed from an earlier run of the same command."] * (saved is not None))

    def save(content: bytes) -> None:
        distributed.on_main_process(lambda: job.vault.put(state, content))

    task = replace(prepared.task, inherited=base.inherited, saved=saved, save=save)
    return prepared, METHODS[job.settings.method].forget(model, task, job.settings, progress)


def _release(
    job: Job[Settings],
    base: Base,
    load_base: Callable[[], VisionLanguageModel],
    prepared: Prepared,
    trained: Trained,
    accept_missed: bool,
    progress: Progress,
) -> Report:
    request, concepts, evaluator = job.request, prepared.concepts, prepared.evaluator
    staying = {id_: base.memories[id_] for id_ in request.concepts if concepts[id_] not in trained.memories}
    memories: dict[Concept, Memory] = {concepts[id_]: memory for id_, memory in staying.items()} | trained.memories
    changes = [*undoing(u for memory in staying.values() for u in memory.updates), *base.inherited, *trained.updates]
    # Rounded to the checkpoint's type in between, the base is what it was, so that no error of rounding adds up.
    saved, digest = distributed.on_main_process(lambda: job.stage(base.source, [base.updates, changes], progress))
    load_release = partial(load_model, saved, job.compute)
    for case, concept in zip(evaluator.cases, concepts.values(), strict=True):
        case.memory = memories.get(concept)
    measurements = evaluator.finish(load_base, load_release)
    entries, cues, edits = _memories(job, load_release(), prepared, memories, digest, progress)
    figures = verdict.by_concept(verdict.figures_of(measurements, verdict.KEYS)) + edits

    summaries = notes.summaries(request, prepared)
    protected, not_protected = notes.protection_lines(request, prepared, job.settings.method, saved.kind)
    report = Report(
        released=accept_missed or goals_met(figures),
        release=digest,
        kind=saved.kind,
        method="restore" if request.restoring else job.settings.method,
        rounds=trained.rounds or None,
        seconds=job.seconds(),
        device=str(job.compute.device),
        dtype=job.compute.dtype_name,
        answer_tokens=job.settings.answer_tokens,
        concepts=summaries,
        restored=[record.name for record in request.restoring.values()],
        figures=figures,
        examples=verdict.examples_of(measurements, prepared.task.concepts),
        protected=protected,
        not_protected=not_protected,
        notes=[
            *request.notes,
            *base.notes,
            *prepared.notes,
            *notes.history(job, staying),
            *notes.caveats(prepared, measurements, saved.kind),
        ],
    )
    if report.released:
        residue = None if job.settings.method == REMOVE else secrets.token_hex(8)
        if residue:
            entries[layout.residue_entry(residue)] = Residue(trained.updates, []).to_bytes()
        for concept_id, record in request.concepts.items():
            if concept_id not in staying:
                record.method, record.study = job.settings.method, study_of(concepts[concept_id], prepared.images)
                record.cues = job.edition if concept_id in cues else None
                entries |= (
                    {layout.keys_entry(concept_id, job.edition): cues[concept_id].to_bytes()} if record.cues else {}
                )
        images = prepared.images
        distributed.on_main_process(
            lambda: job.commit(job.identity(), report, entries, lambda p: images[p].to_bytes(), residue)
        )
    return distributed.on_main_process(lambda: report)


def _memories(
    job: Job[Settings],
    release: VisionLanguageModel,
    prepared: Prepared,
    memories: Mapping[Concept, Memory],
    digest: str,
    progress: Progress,
) -> tuple[dict[Entry, bytes], dict[str, RetrievalKeys], list[Figure]]:
    """As they are stored. A new one whose concept has edits is edited again, and measured."""
    task, entries, figures = prepared.task, dict[Entry, bytes](), list[Figure]()
    found = retrieval_keys(release, task.concepts, task.protected.kept, task.protected.everyday, progress)
    cues = {id_: found[concept] for id_, concept in prepared.concepts.items() if concept in found}
    for concept_id, record in job.request.concepts.items():
        concept, plain = prepared.concepts[concept_id], layout.memory_entry(concept_id, job.edition)
        if concept not in task.concepts:
            entries |= distributed.on_main_process(partial(_carried_over, job, concept_id))
            continue
        entries[plain] = memories[concept].to_bytes(digest, task.original)
        if record.edits:
            company = [*[other for other in memories if other is not concept][-MOST_OTHERS:], concept]
            held, wanted_edit = {other: memories[other] for other in memories if other in company}, edits_of(record)
            own = replace(task, concepts=[concept])
            edited = METHODS[job.settings.method].edit(release, own, wanted_edit, held, job.settings, progress)
            entries[layout.current_memory(concept_id, job.edition, record)] = edited.to_bytes(digest, task.original)
            index = MemoryIndex(cues, prepared.concepts, lambda id_: memories[prepared.concepts[id_]])
            applies = index.edit_test(release, concept_id)
            for f in edit_figures(release, concept, wanted_edit, held, edited, applies, job.settings.goals):
                figures.append(f.model_copy(update={"key": f"edit_{f.key}", "label": f"edited: {f.label}"}))
    return entries, cues, figures


def _carried_over(job: Job[Settings], concept_id: str) -> dict[Entry, bytes]:
    """Byte for byte, with each of its edits."""
    assert job.earlier
    edits = (None, *(edit.id for edit in job.request.concepts[concept_id].edits))
    old = {edit: layout.memory_entry(concept_id, job.earlier.edition, edit) for edit in edits}
    return {
        layout.memory_entry(concept_id, job.edition, e): job.vault.get(at) for e, at in old.items() if at in job.vault
    }
