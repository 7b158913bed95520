"""Stage, measure, commit: how `forget`, `restore` and `edit` change a workspace, on every kind of model."""

import secrets
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from importlib.metadata import version
from typing import Any

from pydantic import BaseModel

from unsee.errors import InputError, UnseeError
from unsee.files import digest_bytes
from unsee.methods.base import Method
from unsee.methods.detector.base import DetectorMethod
from unsee.models import distributed
from unsee.models.checkpoint import save_edited
from unsee.models.device import Compute
from unsee.models.source import Source, saved_at
from unsee.models.weights import Update
from unsee.progress import Progress
from unsee.report import Figure, Report, goals_met
from unsee.storage import layout
from unsee.storage.attribution import Attribution
from unsee.storage.lookup import figures_on
from unsee.storage.manifest import ConceptEntry, Manifest, Original, State
from unsee.storage.release_folder import in_the_way, other_files_digest
from unsee.storage.store import Store
from unsee.storage.vault import Entry, Vault
from unsee.workflows.intake.forget import Request


@dataclass(frozen=True)
class Runtime:
    """How to run, as opposed to what."""

    compute: Compute
    progress: Progress
    accept_missed: bool = False
    seed: int = 0


@dataclass(frozen=True)
class Weights:
    """A release to save: a checkpoint and stages of updates. It is rounded to its own type after each stage."""

    source: Source
    stages: Sequence[Sequence[Update]]


@dataclass(frozen=True)
class Candidate:
    """What a workflow has measured, and what stores it if it is released."""

    method: str
    figures: list[Figure]
    details: dict[str, Any]
    """The report's other fields."""
    commit: Callable[[Report], object]


class Transaction:
    """One change to a workspace, from the state in which the caller read it."""

    def __init__(self, store: Store, earlier: Manifest | None, cause: Attribution, runtime: Runtime) -> None:
        self.store, self.earlier, self.cause, self.runtime = store, earlier, cause, runtime
        self.edition, self._started = secrets.token_hex(8), time.monotonic()

    @cached_property
    def vault(self) -> Vault:
        return self.store.vault(self.earlier)

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Hold the workspace for a run that will replace its release."""
        if distributed.current().rank:
            yield
            return
        with self.store.changing(self.earlier):
            if self.earlier:
                if cause := in_the_way(self.store.release, self.earlier.files):
                    raise InputError(cause)
                self.store.check_release(saved_at(self.store.release).digest(), self.earlier.release)
            try:
                yield
            except UnseeError:
                self.store.drop_run(self.earlier)
                raise

    def release(self, weights: Weights | None, measure: Callable[[Source, str], Candidate]) -> Report:
        """`measure` is given the saved release and its digest. With no `weights`, the current release stays."""
        saved, digest = distributed.on_main_process(lambda: self._stage(weights))
        candidate, runtime = measure(saved, digest), self.runtime
        report = Report(
            released=runtime.accept_missed or goals_met(candidate.figures),
            release=digest,
            kind=saved.kind,
            method=candidate.method,
            seconds=round(time.monotonic() - self._started, 1),
            device=str(runtime.compute.device),
            dtype=runtime.compute.dtype_name,
            figures=candidate.figures,
            **candidate.details,
        )
        if report.released:
            distributed.on_main_process(lambda: candidate.commit(report))
        return distributed.on_main_process(lambda: report)

    def commit_request(
        self,
        request: Request,
        original: Original,
        entries: Mapping[Entry, bytes],
        stored_photo: Callable[[str], bytes],
        residue: str | None,
        report: Report,
    ) -> None:
        """`entries` hold the new memories, and `residue` names an edit that mixes all concepts.

        A concept with no new memory keeps its files, so that a commit does not grow with the workspace.
        """
        edition, entries = self.edition, dict(entries)
        concepts = {concept.id: concept for concept in self.earlier.concepts} if self.earlier else {}
        if residue is None:  # an erased concept's edit is now part of what every later run starts from
            concepts = {id_: concept.model_copy(update={"residue": None}) for id_, concept in concepts.items()}
        made = {id_: record for id_, record in request.concepts.items() if layout.memory_entry(id_, edition) in entries}
        for id_, record in (request.concepts | request.restoring).items():
            if id_ in made or id_ in request.restoring or record.edition is None:
                record.edition = edition if id_ in made or not self.earlier else record.edition or self.earlier.edition
                entries[layout.record_entry(id_, edition)] = record.to_bytes()
                state: State = "restored" if id_ in request.restoring else "forgotten"
                concepts[id_] = ConceptEntry(
                    id=id_, revision=edition, state=state, residue=residue if id_ in made else None
                )
        for owner, photos in replace(request, concepts=made).photos_by_owner().items():
            new = [photo for photo in photos if layout.image_entry(owner, photo) not in self.vault]
            entries |= {layout.image_entry(owner, photo): stored_photo(photo) for photo in new}
        entries[layout.report_entry(edition)] = report.to_bytes()
        entries[layout.record_entry(layout.PROTECTION, edition)] = request.protection.to_bytes()
        fields = (self.earlier.model_dump() if self.earlier else {}) | {
            "kind": report.kind,
            "original": original,
            "release": report.release,
            "files": other_files_digest(self.store.staging(edition)),
            "concepts": list(concepts.values()),
            "key": self.vault.master.id,
        }
        fields |= {"tuned": request.tuned} if request.tuned else {}
        draft = Manifest.model_validate(fields | dict.fromkeys(("edition", "protection", "report"), edition))
        memories = {id_: entries[layout.current_memory(id_, edition, record)] for id_, record in made.items()}
        action, about = request.action()
        named = [request.concepts[id_] for id_ in request.named]
        names, with_photos = [each.name for each in named], all(each.photos for each in named)
        asked = self.cause.request_record(names, figures=figures_on(report.figures, names), with_photos=with_photos)
        self.store.commit(
            draft, entries, action, about, memories, self.cause, ("forgotten", asked) if action == "forget" else None
        )

    def resume_entry(self, request: Request, method: Method | DetectorMethod, *more: str) -> Entry:
        """Where this very command keeps what it has finished."""
        records: list[BaseModel] = [*request.concepts.values(), request.protection, method.settings]
        identity = [method.name, self.runtime.compute.dtype_name, version("unsee"), str(self.runtime.seed), *more]
        identity += [self.earlier.release if self.earlier else "", *(record.model_dump_json() for record in records)]
        return Entry(layout.run_owner(self.earlier), f"state-{digest_bytes(chr(0).join(identity).encode())}")

    def _stage(self, weights: Weights | None) -> tuple[Source, str]:
        if weights is None:
            assert self.earlier
            return saved_at(self.store.release), self.earlier.release
        self.runtime.progress("Saving the release", 0, 1)
        folder, is_release = self.store.staging(self.edition), weights.source.folder == self.store.release.resolve()
        save_edited(weights.source, weights.stages, folder, link=is_release)
        digest = saved_at(folder).digest()
        self.runtime.progress("Saving the release", 1, 1)
        return saved_at(folder), digest
