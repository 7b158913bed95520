"""A release in memory, which a `Workspace` keeps between calls."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property

import torch

from unsee.concepts.retrieval import EmbeddingCache, MemoryIndex, RetrievalKeys
from unsee.data.detections import Detections
from unsee.data.photos import Photo
from unsee.data.questions import exchange
from unsee.memory import Memory, WeightMemory, joined, read_memory, read_weights, remembering, updates_of
from unsee.models.checkpoint import load_detector, load_model
from unsee.models.detectors.inference import confident, look
from unsee.models.device import Compute
from unsee.models.image_features import ImageFeatures
from unsee.models.source import saved_at
from unsee.models.vlm import Reply
from unsee.models.weights import updated
from unsee.progress import Progress, tracked
from unsee.storage import layout
from unsee.storage.manifest import ConceptRecord, Manifest
from unsee.storage.store import Store
from unsee.workflows.stored import sought


class Loaded:
    def __init__(self, store: Store, manifest: Manifest, compute: Compute) -> None:
        self.edition, self.compute = manifest.edition, compute
        self.original = manifest.original.digest
        self.source = saved_at(store.release)

    @cached_property
    def digest(self) -> str:
        """Of the weights on disk, which take a while to read, so only when a memory is wanted."""
        return self.source.digest()


class LoadedRelease(Loaded):
    def __init__(self, store: Store, manifest: Manifest, compute: Compute) -> None:
        super().__init__(store, manifest, compute)
        self._store, self._recorded = store, manifest.release
        self._index: tuple[str, MemoryIndex] | None = None
        self.model = load_model(self.source, compute)

    def memory(self, stored: bytes) -> Memory:
        self._store.check_release(self.digest, self._recorded)
        return read_memory(stored, self.digest, self.original)

    def index(self, manifest: Manifest) -> MemoryIndex:
        if self._index is None or self._index[0] != manifest.change:
            self._index = manifest.change, self.index_of(manifest, self._store.records(manifest))
        return self._index[1]

    def index_of(
        self, manifest: Manifest, records: Mapping[str, ConceptRecord], known: EmbeddingCache | None = None
    ) -> MemoryIndex:
        vault = self._store.vault(manifest)
        entries = [layout.keys_entry(concept_id, d.cues) for concept_id, d in records.items() if d.cues]
        return MemoryIndex(
            {entry.owner: RetrievalKeys.from_bytes(vault.get(entry)) for entry in entries},
            {concept_id: sought(record) for concept_id, record in records.items()},
            lambda concept_id: self.memory(
                vault.get(layout.plain_memory(concept_id, manifest.edition, records[concept_id]))
            ),
            known,
        )

    def joined_for(
        self,
        stored: Mapping[str, bytes],
        question: str,
        images: Sequence[ImageFeatures | None],
        find: Callable[[], MemoryIndex],
    ) -> Memory | None:
        """An edit could put its name on a look-alike, so it stays out where the photo is of something else."""
        held = {concept_id: self.memory(content) for concept_id, content in stored.items()}
        if any(memory.is_edited for memory in held.values()):
            concerned = {id_ for image in images for id_ in find().concerned(self.model, question, image)}
            held = {id_: memory if id_ in concerned else memory.without_edits() for id_, memory in held.items()}
        return joined(list(held.values())) if held else None

    def reply(self, question: str, image: ImageFeatures | None, memory: Memory | None, max_tokens: int) -> Reply:
        query = remembering(self.model.chat.prompt(exchange(question), image), memory)
        return next(self.model.generate([query], max_tokens))


class LoadedDetector(Loaded):
    def __init__(self, store: Store, manifest: Manifest, compute: Compute) -> None:
        super().__init__(store, manifest, compute)
        self.detector = load_detector(self.source, compute)

    def memory(self, stored: bytes) -> WeightMemory:
        return read_weights(stored, self.digest, self.original)

    @torch.no_grad()
    def detect(
        self,
        photos: Sequence[Photo],
        queries: Sequence[str],
        memories: Iterable[WeightMemory],
        threshold: float | None,
        progress: Progress,
    ) -> list[Detections]:
        detector = self.detector
        threshold = detector.threshold if threshold is None else threshold
        with updated(detector.network, updates_of(memories)):
            prompt = detector.read(queries)
            return [
                confident(detector.predict(look(detector, photo), prompt), queries, threshold, str(photo.path))
                for photo in tracked(photos, "Detecting", progress)
            ]
