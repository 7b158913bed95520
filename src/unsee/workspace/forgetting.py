"""The `forget` workflow: train, save, reload, measure, and commit only what met its goals."""

import gc
import secrets
import time
from dataclasses import dataclass
from importlib.metadata import version

import torch

from unsee.errors import InputError, UnseeError
from unsee.figures import goals_met
from unsee.files import digest_bytes
from unsee.memory.exam import Exam
from unsee.memory.material import Material, gather
from unsee.memory.redirect.method import check_capacity
from unsee.memory.settings import Settings
from unsee.memory.training import Trained, train
from unsee.memory.vocabulary import Vocabulary
from unsee.models.chat import Chat
from unsee.models.checkpoint import load_chat, load_config, load_model, save_edited
from unsee.models.device import Compute
from unsee.models.scene import Scene
from unsee.models.source import Source, locate
from unsee.progress import Progress
from unsee.vault.store import Entry
from unsee.workspace import reporting
from unsee.workspace.encoding import arrange, digests_of, encode_photos, everyday_for
from unsee.workspace.records import ConceptEntry, Manifest, Original
from unsee.workspace.request import Request
from unsee.workspace.results import Report
from unsee.workspace.store import PROTECTION, RUN, Store, dossier_entry, memory_entry, report_entry, scene_entry


@dataclass(frozen=True)
class Job:
    store: Store
    earlier: Manifest | None
    model: str
    request: Request
    settings: Settings
    compute: Compute
    seed: int

    def source(self, *, weights: bool) -> Source:
        known = self.earlier.original if self.earlier and self.earlier.original.name == self.model else None
        return locate(self.model, known.revision if known else None, weights=weights)

    def check(self, source: Source) -> Chat:
        """All that can be refused without the weights."""
        chat, settings = load_chat(source), self.settings
        if settings.method == "redirect":
            check_capacity(load_config(source).get_text_config(), len(self.request.concepts), settings)
        memory_tokens = settings.memory_tokens * len(self.request.concepts)
        outlines: dict[object, Scene | None] = {None: None}
        for talk in self.request.conversations:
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


def forget(job: Job, accept_missed: bool, progress: Progress) -> Report:
    started = time.monotonic()
    progress("Fetching the original", 0, 1)
    job.check(job.source(weights=False))
    source = job.source(weights=True)
    original = Original(name=source.name, revision=source.revision, digest=source.digest())
    if job.earlier and job.earlier.original.digest != original.digest:
        raise InputError(
            f"{job.store.path} belongs to {job.earlier.original.name} as it was at the first request, and the weights "
            f"of {source.name} differ. Give that checkpoint with --model, or use a new workspace."
        )
    progress("Fetching the original", 1, 1)
    with job.store.changing():
        if job.store.manifest() != job.earlier:
            raise InputError(f"Another unsee command has just changed {job.store.path}. Run this one again.")
        try:
            outcome = _train(job, source, original, progress)
        except UnseeError:
            job.store.drop_run()
            raise
        # The training copy is gone by now, so that a large model is never held twice.
        gc.collect()
        torch.cuda.empty_cache()
        return _release(job, source, original, outcome, accept_missed, started, progress)


def _train(job: Job, source: Source, original: Original, progress: Progress) -> _Outcome:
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

    records = [*request.concepts.values(), request.protection, settings]
    identity = [tag, version("unsee"), str(job.seed), *(record.model_dump_json() for record in records)]
    state = Entry(RUN, f"state-{digest_bytes(chr(0).join(identity).encode())}")
    saved = vault.get(state) if state in vault else None
    notes += ["Resumed from an earlier run of the same command."] * (saved is not None)
    trained = train(model, material, settings, job.seed, saved, lambda content: vault.put(state, content), progress)
    return _Outcome(trained, material, exam, scenes, notes, at_risk)


def _release(
    job: Job,
    source: Source,
    original: Original,
    outcome: _Outcome,
    accept_missed: bool,
    started: float,
    progress: Progress,
) -> Report:
    request, trained, edition = job.request, outcome.trained, secrets.token_hex(8)
    progress("Saving the release", 0, 1)
    save_edited(source, trained.updates, job.store.staging(edition))
    saved = locate(str(job.store.staging(edition).resolve()))
    digest = saved.digest()
    progress("Saving the release", 1, 1)
    result = outcome.exam.sit(load_model(saved, job.compute), trained.memories, progress)

    concepts = reporting.summaries(request, outcome.material.concepts, outcome.exam.on_training_photos)
    everyday = len(everyday_for(request, job.settings))
    protected, not_protected = reporting.protection_lines(request, outcome.material, everyday, job.settings.method)
    report = Report(
        released=accept_missed or goals_met(result.figures),
        release=digest,
        method=job.settings.method,
        rounds=trained.rounds,
        seconds=round(time.monotonic() - started, 1),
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
        entries = {
            report_entry(edition): report.to_bytes(),
            dossier_entry(PROTECTION, edition): request.protection.to_bytes(),
        }
        for (concept_id, dossier), memory in zip(request.concepts.items(), trained.memories.values(), strict=True):
            entries[dossier_entry(concept_id, edition)] = dossier.to_bytes()
            entries[memory_entry(concept_id, edition)] = memory.to_bytes(digest)
        for owner, dossier in [*request.concepts.items(), *((PROTECTION, d) for d in request.protection.dossiers())]:
            entries |= {scene_entry(owner, photo): outcome.scenes[photo].to_bytes() for photo in dossier.all_photos()}
        listed = [ConceptEntry(id=concept_id) for concept_id in request.concepts]
        job.store.commit(Manifest(original=original, release=digest, edition=edition, concepts=listed), entries)
    return report
