"""The one thread that runs the model. It admits waiting requests, and takes a step of those that it has."""

import gc
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from queue import SimpleQueue
from threading import Event, Thread
from typing import NamedTuple, Protocol

import torch

from unsee.data.photos import Photo
from unsee.server.access import Access, AccessControl
from unsee.server.faults import callers_fault, reported_to, retried, unavailable
from unsee.server.photos import DecodingTurns
from unsee.server.service import Job
from unsee.storage.manifest import Manifest


class _Turn(NamedTuple):
    job: Job
    photo: Photo | None
    """One to read ahead. With none, the job begins."""
    done: Event


class Engine(Protocol):
    """One release, loaded."""

    edition: str

    @property
    def jobs(self) -> list[Job]:
        """Those that it has begun and not ended."""

    def has_seen(self, key: str | None, photo: Photo) -> bool:
        """Safe to call from any thread."""

    def see(self, key: str | None, photo: Photo) -> object: ...

    def begin(self, job: Job, access: Access) -> None: ...

    def step(self) -> None: ...


class Worker:
    def __init__(
        self, control: AccessControl, load: Callable[[Manifest], Engine], check: Callable[[Job], None], batch: int
    ) -> None:
        """`check` refuses what can be refused before a job waits for its turn."""
        self._control, self._load, self._check, self._batch = control, load, check, batch
        manifest = control.store.opened()
        self.is_detector = manifest.kind == "detector"
        self._engine: Engine | None = load(manifest)
        self._waiting, self._is_ending = SimpleQueue[_Turn | None](), False
        self._decoding = DecodingTurns()
        self._thread = Thread(target=self._work, name="unsee-model", daemon=True)

    def check_key(self, key: str | None) -> None:
        retried(lambda: self._control.access(key))

    def check_health(self) -> None:
        retried(lambda: self._control.store.grants(self._control.store.opened()))
        if not self._thread.is_alive():
            raise unavailable()

    def submit(self, job: Job) -> None:
        self._check(job)
        Thread(target=self._prepare, args=(job,), name="unsee-photos", daemon=True).start()

    def _prepare(self, job: Job) -> None:
        """Photos are decoded here, beside the model's thread, and each then waits for a turn of its own."""
        with reported_to([job]):
            new = [photo for photo in job.photos if not ((engine := self._engine) and engine.has_seen(job.key, photo))]
            for photo in new:
                with self._decoding.of(photo), ExitStack() as stack:
                    if job.abandoned.is_set():
                        return
                    with callers_fault("image" if self.is_detector else "messages"):
                        stack.enter_context(photo.decoded())
                    self._wait_for(job, None if photo is new[-1] else photo)
            if not new:
                self._wait_for(job, None)

    def _wait_for(self, job: Job, photo: Photo | None) -> None:
        self._waiting.put(turn := _Turn(job, photo, Event()))
        turn.done.wait()

    @contextmanager
    def working(self) -> Iterator[None]:
        self._thread.start()
        try:
            yield
        finally:
            self._is_ending = True
            self._waiting.put(None)
            self._thread.join()

    def _work(self) -> None:
        while not self._is_ending:
            running = len(self._engine.jobs) if self._engine else 0
            if running >= self._batch or (running and self._waiting.empty()):
                self._step()
            elif turn := self._waiting.get():
                with reported_to([turn.job]):
                    retried(lambda: self._take(turn))
                turn.done.set()
                # Reading a photo takes as long as many steps, so answers would stall through a run of arrivals.
                self._step()

    def _step(self) -> None:
        if self._engine and self._engine.jobs:
            with reported_to(self._engine.jobs):
                self._engine.step()

    def _take(self, turn: _Turn) -> None:
        if turn.job.abandoned.is_set():
            return
        if turn.photo is None:
            self._begin(turn.job)
        elif self._engine:
            with callers_fault("messages"):
                self._engine.see(turn.job.key, turn.photo)

    def _begin(self, job: Job) -> None:
        access = self._control.access(job.key)
        if self._engine is None or self._engine.edition != access.manifest.edition:
            # Answers that are under way end on the release that they began on, and two are never held at once.
            while self._engine and self._engine.jobs:
                self._step()
            self._engine = None
            gc.collect()
            torch.cuda.empty_cache()
            self._engine = self._load(access.manifest)
        self._engine.begin(job, access)
