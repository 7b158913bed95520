"""What `forget` does alike for every kind of model: fetch the original, stage a release, and commit it."""

import secrets
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from importlib.metadata import version
from typing import Generic

from pydantic import BaseModel

from unsee.errors import InputError, UnseeError
from unsee.files import digest_bytes
from unsee.models.checkpoint import save_edited
from unsee.models.device import Compute
from unsee.models.source import Source, locate
from unsee.models.weights import Update
from unsee.progress import Progress
from unsee.settings import S
from unsee.vault.store import Entry
from unsee.workspace.records import ConceptEntry, Manifest, Original
from unsee.workspace.request import Request
from unsee.workspace.results import Report
from unsee.workspace.store import PROTECTION, RUN, Store, dossier_entry, memory_entry, report_entry, scene_entry


@dataclass(frozen=True)
class Job(Generic[S]):
    store: Store
    earlier: Manifest | None
    model: str
    request: Request
    settings: S
    compute: Compute
    seed: int
    edition: str = field(default_factory=lambda: secrets.token_hex(8))
    started: float = field(default_factory=time.monotonic)

    def source(self, *, weights: bool) -> Source:
        known = self.earlier.original if self.earlier and self.earlier.original.name == self.model else None
        return locate(self.model, known.revision if known else None, weights=weights)

    def seconds(self) -> float:
        return round(time.monotonic() - self.started, 1)

    @contextmanager
    def running(self, progress: Progress) -> Iterator[tuple[Source, Original]]:
        """Fetch the original, and hold the workspace's lock."""
        progress("Fetching the original", 0, 1)
        source = self.source(weights=True)
        original = Original(name=source.name, revision=source.revision, digest=source.digest())
        if self.earlier and self.earlier.original.digest != original.digest:
            raise InputError(
                f"{self.store.path} belongs to {self.earlier.original.name} as it was at the first request, and the "
                f"weights of {source.name} differ. Give that checkpoint with --model, or use a new workspace."
            )
        progress("Fetching the original", 1, 1)
        with self.store.changing():
            if self.store.manifest() != self.earlier:
                raise InputError(f"Another unsee command has just changed {self.store.path}. Run this one again.")
            try:
                yield source, original
            except UnseeError:
                self.store.drop_run()
                raise

    def resume_entry(self, original: Original, *more: str) -> Entry:
        """Where this very command keeps what it has finished."""
        records: list[BaseModel] = [*self.request.concepts.values(), self.request.protection, self.settings]
        identity = [original.digest, self.compute.dtype_name, version("unsee"), str(self.seed), *more]
        identity += [self.earlier.release if self.earlier else "", *(record.model_dump_json() for record in records)]
        return Entry(RUN, f"state-{digest_bytes(chr(0).join(identity).encode())}")

    def stage(self, base: Source, updates: Iterable[Update], progress: Progress) -> tuple[Source, str]:
        """The saved release, and its digest."""
        progress("Saving the release", 0, 1)
        save_edited(base, updates, self.store.staging(self.edition))
        saved = locate(str(self.store.staging(self.edition).resolve()))
        digest = saved.digest()
        progress("Saving the release", 1, 1)
        return saved, digest

    def commit(
        self, original: Original, report: Report, memories: Sequence[bytes], scene: Callable[[str], bytes]
    ) -> None:
        """`memories` are in the order of the concepts. `scene` gives what to keep of the photo with a digest."""
        request, edition = self.request, self.edition
        entries = {
            report_entry(edition): report.to_bytes(),
            dossier_entry(PROTECTION, edition): request.protection.to_bytes(),
        }
        for (concept_id, dossier), memory in zip(request.concepts.items(), memories, strict=True):
            entries[dossier_entry(concept_id, edition)] = dossier.to_bytes()
            entries[memory_entry(concept_id, edition)] = memory
        for owner, dossier in [*request.concepts.items(), *((PROTECTION, d) for d in request.protection.dossiers())]:
            entries |= {scene_entry(owner, photo): scene(photo) for photo in dossier.all_photos()}
        listed = [ConceptEntry(id=concept_id) for concept_id in request.concepts]
        self.store.commit(
            Manifest(kind=report.kind, original=original, release=report.release, edition=edition, concepts=listed),
            entries,
        )
