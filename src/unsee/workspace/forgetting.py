"""`forget` on a generative model: train, save, reload, measure, and commit only what met its goals."""

import gc
from dataclasses import dataclass

import torch

from unsee.figures import goals_met
from unsee.memory.exam import Exam
from unsee.memory.material import Material, gather
from unsee.memory.redirect.method import check_capacity
from unsee.memory.settings import Settings
from unsee.memory.training import Trained, train
from unsee.memory.vocabulary import Vocabulary
from unsee.models.chat import Chat
from unsee.models.checkpoint import load_chat, load_config, load_model
from unsee.models.scene import Scene
from unsee.models.source import Source
from unsee.progress import Progress
from unsee.workspace import reporting
from unsee.workspace.encoding import arrange, digests_of, encode_photos, everyday_for
from unsee.workspace.job import Job
from unsee.workspace.records import Original
from unsee.workspace.results import Report


def check(job: Job[Settings]) -> Chat:
    """All that can be refused without the weights."""
    source, settings, request = job.source(weights=False), job.settings, job.request
    chat = load_chat(source)
    if settings.method == "redirect":
        check_capacity(load_config(source).get_text_config(), len(request.concepts), settings)
    memory_tokens = settings.memory_tokens * len(request.concepts)
    outlines: dict[object, Scene | None] = {None: None}
    for talk in request.conversations:
        if talk.photo and talk.photo not in outlines:
            ids = tuple(chat.photo_inputs(talk.photo.open())["input_ids"][0].tolist())
            outlines[talk.photo] = Scene(ids, torch.empty(0), torch.empty(0))
        chat.check_fits(len(chat.prompt(talk.turns, outlines[talk.photo]).ids) + memory_tokens, talk.place)
    return chat


@dataclass(frozen=True)
class _Outcome:
    trained: Trained
    material: Material
    exam: Exam
    scenes: dict[str, Scene]
    notes: list[str]
    at_risk: list[str]


def forget(job: Job[Settings], accept_missed: bool, progress: Progress) -> Report:
    check(job)
    with job.running(progress) as (source, original):
        outcome = _train(job, source, original, progress)
        # The training copy is gone by now, so that a large model is never held twice.
        gc.collect()
        torch.cuda.empty_cache()
        return _release(job, source, original, outcome, accept_missed, progress)


def _train(job: Job[Settings], source: Source, original: Original, progress: Progress) -> _Outcome:
    request, settings, vault = job.request, job.settings, job.store.vault
    model, everyday = load_model(source, job.compute), everyday_for(request, settings)
    digests = list(dict.fromkeys([*digests_of(request), *everyday]))
    tag = f"{original.digest[:16]}-{job.compute.dtype_name}"
    scenes = encode_photos(model, vault, digests, request.photos | everyday, tag, progress)
    material = gather(model, *arrange(request, everyday, scenes, job.seed), settings, job.seed, progress)
    exam = Exam(model, material, settings, final=True, progress=progress)
    vocabulary = Vocabulary(model)
    notes = reporting.near_synonyms(vocabulary, material.concepts, list(material.kept))
    at_risk = reporting.shared_pieces(model.chat, vocabulary, material.concepts) * (settings.method == "redirect")

    state = job.resume_entry(original)
    saved = vault.get(state) if state in vault else None
    notes += ["Resumed from an earlier run of the same command."] * (saved is not None)
    trained = train(model, material, settings, job.seed, saved, lambda content: vault.put(state, content), progress)
    return _Outcome(trained, material, exam, scenes, notes, at_risk)


def _release(
    job: Job[Settings], source: Source, original: Original, outcome: _Outcome, accept_missed: bool, progress: Progress
) -> Report:
    request, trained = job.request, outcome.trained
    saved, digest = job.stage(source, trained.updates, progress)
    result = outcome.exam.sit(load_model(saved, job.compute), trained.memories, progress)

    concepts = reporting.summaries(request, outcome.material.concepts, outcome.exam.on_training_photos)
    everyday = len(everyday_for(request, job.settings))
    protected, not_protected = reporting.protection_lines(request, outcome.material, everyday, job.settings.method)
    report = Report(
        released=accept_missed or goals_met(result.figures),
        release=digest,
        kind="generative",
        method=job.settings.method,
        rounds=trained.rounds,
        seconds=job.seconds(),
        device=str(job.compute.device),
        dtype=job.compute.dtype_name,
        answer_tokens=job.settings.answer_tokens,
        concepts=concepts,
        figures=result.figures,
        examples=result.examples,
        protected=protected,
        not_protected=not_protected + outcome.at_risk,
        notes=request.notes + outcome.notes + reporting.caveats(concepts, result.figures),
    )
    if report.released:
        memories = [memory.to_bytes(digest) for memory in trained.memories.values()]
        job.commit(original, report, memories, lambda photo: outcome.scenes[photo].to_bytes())
    return report
