"""Which of a key's memories a request gets. The choice is the built-in server's, made without the engine."""

from collections.abc import Callable, Iterable
from threading import Lock

from unsee.concepts.retrieval import EmbeddingCache, MemoryIndex
from unsee.models.device import Compute
from unsee.models.image_features import ImageFeatures
from unsee.models.vlm import VisionLanguageModel
from unsee.server.access import Access
from unsee.server.faults import callers_fault
from unsee.server.photos import EncodedPhotos
from unsee.server.service import Job
from unsee.storage import layout
from unsee.storage.store import Store
from unsee.storage.vault import Entry
from unsee.workflows.inference import LoadedRelease
from unsee.workflows.stored import sought

Lookup = Callable[[MemoryIndex, VisionLanguageModel, str, ImageFeatures], Iterable[str]]


class MemoryChoice:
    """An engine shows no hidden states, so the first photo that must be looked up loads a copy of the release here."""

    def __init__(self, store: Store, compute: Compute) -> None:
        self._store, self._compute, self._lock = store, compute, Lock()
        self._loaded: tuple[LoadedRelease, EncodedPhotos, EmbeddingCache] | None = None

    def chosen(self, job: Job, text: str, access: Access) -> list[Entry]:
        """In the workspace's order. An edit stays out where the photo is of something else."""
        edition, has_photos = access.manifest.edition, job.photos and any(d.cues for d in access.granted.values())

        def needed() -> Iterable[str]:
            if has_photos:
                return self._looked_up(MemoryIndex.needed, job, text, access)
            return [id_ for id_, record in access.granted.items() if sought(record).names.occur_in(text)]

        records = access.chosen(job.wanted, lambda: set(needed()))
        concerned = set(records)
        if has_photos and any(record.edits for record in records.values()):
            concerned = self._looked_up(MemoryIndex.concerned, job, text, access)
        return [
            (layout.current_memory if id_ in concerned else layout.plain_memory)(id_, edition, record)
            for id_, record in records.items()
        ]

    def _looked_up(self, lookup: Lookup, job: Job, text: str, access: Access) -> set[str]:
        with self._lock:
            if self._loaded is None or self._loaded[0].edition != access.manifest.edition:
                self._loaded = None  # so that two are never held at once
                release = LoadedRelease(self._store, access.manifest, self._compute)
                self._store.check_release(release.digest, access.manifest.release)
                self._loaded = release, EncodedPhotos(release.model), EmbeddingCache()
            release, photos, embeddings = self._loaded
            with callers_fault("messages"):
                images = [photos.see(job.key, photo) for photo in job.photos]
            index = release.index_of(access.manifest, access.granted, embeddings)
            return {id_ for image in images for id_ in lookup(index, release.model, text, image)}
