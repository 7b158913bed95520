"""Stage, measure, commit: how `forget`, `restore` and `edit` change a workspace, on every kind of model."""

import secrets
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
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
from unsee.storage.manifest import ConceptEntry, Manifest, Original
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
        """`entries` hold the memories, and `residue` names an edit that mixes all concepts."""
        edition, entries = self.edition, dict(entries)
        concepts = {concept.id: concept for concept in self.earlier.concepts} if self.earlier else {}
        if residue is None:  # an erased concept's edit is now part of what every later run starts from
            concepts = {id_: concept.model_copy(update={"residue": None}) for id_, concept in concepts.items()}
        for id_, record in (request.concepts | request.restoring).items():
            entries[layout.record_entry(id_, edition)] = record.to_bytes()
            concepts[id_] = ConceptEntry(id=id_, revision=edition, residue=residue)
        concepts |= {id_: ConceptEntry(id=id_, revision=edition, state="restored") for id_ in request.restoring}
        for owner, photos in request.photos_by_owner().items():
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
        draft = Manifest.model_validate(fields | dict.fromkeys(("edition", "protection", "report"), edition))
        memories = {id_: entries[layout.current_memory(id_, edition, d)] for id_, d in request.concepts.items()}
        action, about = ("restore", list(request.restoring)) if request.restoring else ("forget", request.named)
        action, about = (action, about) if about else ("migrate", list(request.concepts))
        self.store.commit(draft, entries, action, about, memories, self.cause)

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
        save_edited(weights.source, weights.stages, folder := self.store.staging(self.edition))
        digest = saved_at(folder).digest()
        self.runtime.progress("Saving the release", 1, 1)
        return saved_at(folder), digest
