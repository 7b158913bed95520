"""Searches on a detector's release. A memory changes its weights, so they run one after another."""

from unsee.data.names import Names
from unsee.data.photos import Photo
from unsee.progress import silent
from unsee.server.access import Access, AccessControl
from unsee.server.faults import callers_fault
from unsee.server.service import DetectTask, Job
from unsee.workflows.inference import LoadedDetector


class DetectorEngine:
    def __init__(self, release: LoadedDetector, control: AccessControl) -> None:
        self._release, self._control, self.edition = release, control, release.edition

    @property
    def jobs(self) -> list[Job]:
        return []

    def has_seen(self, key: str | None, photo: Photo) -> bool:
        return False

    def see(self, key: str | None, photo: Photo) -> None:
        """A search has one photo, which is read as it begins."""

    def begin(self, job: Job, access: Access) -> None:
        assert isinstance(search := job.task, DetectTask)

        def named() -> list[str]:
            synonyms = {c.id: c.synonyms for c in self._control.store.report(access.manifest).concepts}
            words = {id_: Names((*d.spellings, *synonyms.get(id_, ()))) for id_, d in access.granted.items()}
            return [concept_id for concept_id, names in words.items() if any(map(names.occur_in, search.queries))]

        stored = self._control.memories(access, access.chosen(job.wanted, named))
        memories = [self._release.memory(content) for content in stored.values()]
        with callers_fault("queries"):
            (found,) = self._release.detect([search.photo], search.queries, memories, search.threshold, silent)
        job.tell(self._control.record(job, access, stored))
        job.tell(found)

    def step(self) -> None:
        """A search ends as it begins."""
