"""The one thread that runs the model. It admits waiting requests, and takes a step of those that it has."""

import gc
import logging
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from queue import SimpleQueue
from threading import Event, Semaphore, Thread
from typing import NamedTuple, Protocol, TypeVar

import torch

from unsee.data.photos import Photo
from unsee.errors import InputError
from unsee.server.access import Access, AccessControl
from unsee.server.service import Job, Refusal, fault
from unsee.storage.manifest import Manifest

T = TypeVar("T")
_log = logging.getLogger(__name__)
_ATTEMPTS = 3
_LARGE_PIXELS = 25_000_000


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
        # Large photos wait for each other, which bounds memory, and no small one waits for them.
        self._decoding = {False: Semaphore(4), True: Semaphore(1)}
        self._thread = Thread(target=self._work, name="unsee-model", daemon=True)

    def check_key(self, key: str | None) -> None:
        _retried(lambda: self._control.access(key))

    def check_health(self) -> None:
        _retried(lambda: self._control.store.grants(self._control.store.opened()))
        if not self._thread.is_alive():
            raise _unavailable()

    def submit(self, job: Job) -> None:
        self._check(job)
        Thread(target=self._prepare, args=(job,), name="unsee-photos", daemon=True).start()

    def _prepare(self, job: Job) -> None:
        """Photos are decoded here, beside the model's thread, and each then waits for a turn of its own."""
        with _reported_to([job]):
            new = [photo for photo in job.photos if not ((engine := self._engine) and engine.has_seen(job.key, photo))]
            for photo in new:
                with self._decoding[photo.size[0] * photo.size[1] > _LARGE_PIXELS], ExitStack() as stack:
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
                with _reported_to([turn.job]):
                    _retried(lambda: self._take(turn))
                turn.done.set()
                # Reading a photo takes as long as many steps, so answers would stall through a run of arrivals.
                self._step()

    def _step(self) -> None:
        if self._engine and self._engine.jobs:
            with _reported_to(self._engine.jobs):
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


def _retried(read: Callable[[], T]) -> T:
    """A read that a change to the workspace overtook is done again. The errors name paths and ids, so stay here."""
    for _ in range(_ATTEMPTS):
        try:
            return read()
        except (InputError, OSError) as error:
            cause = str(error)
    _log.error("The workspace cannot be used: %s", cause)
    raise _unavailable()


def _unavailable() -> Refusal:
    return Refusal(503, "unavailable", "The server cannot answer now. Its operator can see why.", retry=5)


@contextmanager
def _reported_to(jobs: list[Job]) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if not isinstance(error, Refusal):
            _log.exception("A request failed.")
        for job in jobs:
            job.tell(error if isinstance(error, Refusal) else fault())


@contextmanager
def callers_fault(param: str) -> Iterator[None]:
    """Around work on the caller's own input and on nothing of the workspace's."""
    try:
        yield
    except (InputError, ValueError) as error:
        raise Refusal(400, "invalid_value", str(error), param) from None
