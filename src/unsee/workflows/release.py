"""What `forget` and `restore` do alike for every kind of model: fetch the original, stage a release, and commit it."""

import secrets
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, field
from functools import cached_property
from importlib.metadata import version
from typing import Generic

from pydantic import BaseModel

from unsee.errors import InputError, UnseeError
from unsee.files import digest_bytes
from unsee.models import distributed
from unsee.models.checkpoint import save_edited
from unsee.models.device import Compute
from unsee.models.source import Source, locate
from unsee.models.weights import Update
from unsee.progress import Progress
from unsee.report import Report
from unsee.settings import S
from unsee.storage import layout
from unsee.storage.manifest import ConceptEntry, Manifest, Original
from unsee.storage.release_folder import in_the_way, other_files_digest
from unsee.storage.store import Store
from unsee.storage.vault import Entry, Vault
from unsee.workflows.intake.forget import Request


@dataclass(frozen=True)
class Job(Generic[S]):
    store: Store
    earlier: Manifest | None
    model: str
    request: Request
    settings: S
    compute: Compute
    seed: int
    base: str | None = None
    edition: str = field(default_factory=lambda: secrets.token_hex(8))
    started: float = field(default_factory=time.monotonic)
    _fetched: list[Original] = field(default_factory=list, init=False)

    def source(self, *, weights: bool) -> Source:
        """The original."""
        known = self.earlier.original if self.earlier and self.earlier.original.name == self.model else None
        return locate(self.model, known.revision if known else None, weights=weights, base=self._base)

    @property
    def _base(self) -> str | None:
        return self.base or (self.earlier.original.base if self.earlier else None)

    def outline(self) -> Source:
        """A checkpoint of this architecture, perhaps without its weights."""
        return locate(str(self.store.release.resolve())) if self.earlier else self.source(weights=False)

    def original(self) -> Source:
        """With its weights, which must be those that the workspace began with."""
        source = self.source(weights=True)
        original = Original(name=source.name, revision=source.revision, digest=source.digest(), base=self._base)
        self.request.notes.extend(note for note in source.notes if note not in self.request.notes)
        if self.earlier and self.earlier.original.digest != original.digest:
            raise InputError(
                f"{self.store.path} belongs to {self.earlier.original.name} as it was at the first request, and the "
                f"weights of {source.name} differ. Give that checkpoint with --model, or use a new workspace."
            )
        self._fetched.append(original)
        return source

    def identity(self) -> Original:
        """Of the original, as it was fetched or else as the workspace has it."""
        return self._fetched[-1] if self._fetched or not self.earlier else self.earlier.original

    @cached_property
    def vault(self) -> Vault:
        return self.store.vault(self.earlier)

    def seconds(self) -> float:
        return round(time.monotonic() - self.started, 1)

    def changing(self) -> AbstractContextManager[None]:
        """Hold the workspace's lock."""
        return self._changing() if distributed.current().rank == 0 else nullcontext()

    @contextmanager
    def _changing(self) -> Iterator[None]:
        with self.store.changing(self.earlier):
            if self.earlier and (cause := in_the_way(self.store.release, self.earlier.files)):
                raise InputError(cause)
            if self.earlier and locate(str(self.store.release.resolve())).digest() != self.earlier.release:
                raise InputError(f"{self.store.release} is not the release that the ledger records. Restore it.")
            try:
                yield
            except UnseeError:
                self.store.drop_run(self.earlier)
                raise

    def history(self) -> list[str]:
        """What this release means for what came before it."""
        if self.earlier is None:
            return []
        stale = f"Copies of the previous release ({self.earlier.release[:12]}) and of its memories"
        notes = [f"{stale} are stale once this one is released, and the workspace's own are then deleted."]
        if erased := ", ".join(concept.id for concept in self.earlier.having("erased")):
            notes.append(
                f"Erased concepts ({erased}) keep their share of the edit, and can no longer be measured again. "
                "To check one, audit the release for its name with --model. "
                "The original's figures may be those of the original with that share."
            )
        return notes

    def resume_entry(self, original: Original, *more: str) -> Entry:
        """Where this very command keeps what it has finished."""
        records: list[BaseModel] = [*self.request.concepts.values(), self.request.protection, self.settings]
        identity = [original.digest, self.compute.dtype_name, version("unsee"), str(self.seed), *more]
        identity += [self.earlier.release if self.earlier else "", *(record.model_dump_json() for record in records)]
        return Entry(layout.run_owner(self.earlier), f"state-{digest_bytes(chr(0).join(identity).encode())}")

    def stage(self, base: Source, stages: Sequence[Sequence[Update]], progress: Progress) -> tuple[Source, str]:
        """The saved release, and its digest."""
        progress("Saving the release", 0, 1)
        save_edited(base, stages, self.store.staging(self.edition))
        saved = locate(str(self.store.staging(self.edition).resolve()))
        digest = saved.digest()
        progress("Saving the release", 1, 1)
        return saved, digest

    def commit(
        self,
        original: Original,
        report: Report,
        entries: Mapping[Entry, bytes],
        images: Callable[[str], bytes] | None = None,
        residue: str | None = None,
    ) -> None:
        """`entries` hold the memories, `images` gives what to keep of a new photo, and `residue` names a mixed edit."""
        request, edition, entries = self.request, self.edition, dict(entries)
        concepts = {concept.id: concept for concept in self.earlier.concepts} if self.earlier else {}
        if residue is None:  # an erased concept's edit is now part of what every later run starts from
            concepts = {id_: concept.model_copy(update={"residue": None}) for id_, concept in concepts.items()}
        for id_, record in (request.concepts | request.restoring).items():
            entries[layout.record_entry(id_, edition)] = record.to_bytes()
            concepts[id_] = ConceptEntry(id=id_, revision=edition, residue=residue)
        concepts |= {id_: ConceptEntry(id=id_, revision=edition, state="restored") for id_ in request.restoring}
        for owner, photos in self.photos_by_owner().items() if images else ():
            new = [photo for photo in photos if layout.image_entry(owner, photo) not in self.vault]
            entries |= {layout.image_entry(owner, photo): images(photo) for photo in new if images}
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
        self.store.commit(draft, entries, action, about, memories, request.cause)

    def photos_by_owner(self) -> dict[str, list[str]]:
        photos = {concept_id: record.all_photos() for concept_id, record in self.request.concepts.items()}
        return photos | {layout.PROTECTION: self.request.protection.all_photos()}
