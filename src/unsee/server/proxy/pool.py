"""Keep the replicas running and up to date, and lend their slots."""

import logging
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from threading import Condition, Event, Lock, Thread

from unsee.errors import InputError
from unsee.server.faults import unavailable
from unsee.server.proxy.replica import Caller, EngineSetup, Replica, Slot
from unsee.storage.manifest import Manifest

_log = logging.getLogger(__name__)
_POLL_SECONDS, _RETRY_SECONDS = 0.25, 5


class Pool:
    def __init__(self, setup: EngineSetup, kind: type[Replica]) -> None:
        self._setup, self._kind = setup, kind
        self._changed, self._ending = Condition(), Event()
        self._ready: list[Replica] = []
        self._failures: dict[int, Exception] = {}
        """Of the replicas whose last start failed, by number."""
        self._restarting = Lock()  # one outdated replica at a time, so that the others go on answering

    @property
    def is_up(self) -> bool:
        with self._changed:
            return any(replica.is_working for replica in self._ready)

    @contextmanager
    def running(self) -> Iterator[None]:
        """Entered once all have started."""
        threads = [Thread(target=self._keep, args=(n,), daemon=True) for n in range(self._setup.options.replicas)]
        try:
            for thread in threads:
                thread.start()
            with self._changed:
                self._changed.wait_for(lambda: self._failures or len(self._ready) == len(threads))
                for failure in self._failures.values():
                    raise failure
            yield
        finally:
            self._ending.set()
            for thread in threads:
                thread.join()

    @contextmanager
    def slot(
        self, manifest: Manifest, caller: Caller, waiting: Callable[[bool], None]
    ) -> Iterator[tuple[Replica, Slot]]:
        """On the least busy replica. `waiting` is told whether any is fit for the request, and may raise to give up."""
        while True:
            with self._changed:
                current = [each for each in self._ready if each.is_working and each.edition == manifest.edition]
                fit = [each for each in current if each.takes(manifest, caller.memories)]
                if free := [(replica, slot) for replica in fit for slot in replica.free]:
                    replica, slot = max(free, key=lambda pair: (len(pair[0].free), pair[1].cached_for == caller))
                    slot.holder = caller
                    break
                if self._ending.is_set() or len(self._failures) == self._setup.options.replicas:
                    raise unavailable()
                self._changed.wait(_POLL_SECONDS)
            waiting(bool(fit))
        try:
            yield replica, slot
        finally:
            with self._changed:
                slot.holder = None
                self._changed.notify_all()

    def _keep(self, number: int) -> None:
        turn = ExitStack()  # holds `_restarting` from the end of an outdated replica to the start of the next
        while not self._ending.is_set():
            try:
                with ExitStack() as running:
                    with turn:
                        granted = self._setup.reader.granted()
                        replica = self._kind(self._setup, granted.manifest.edition)
                        running.callback(replica.process.stop)
                        replica.start(self._setup.options.command_of(number), granted, self._ending)
                    self._offer(number, replica, turn)
            except Exception as error:
                self._failed(number, error)

    def _offer(self, number: int, replica: Replica, turn: ExitStack) -> None:
        """Until it dies, or is outdated and has finished its answers."""
        with self._changed:
            self._failures.pop(number, None)
            self._ready.append(replica)
            self._changed.notify_all()
        while not self._ending.wait(_POLL_SECONDS):
            if not replica.is_working:
                _log.error("Replica %d has stopped, and is being started again.", number)
                break
            with suppress(InputError, OSError):  # a change overtook the read, or else each request will report it
                if replica.is_outdated(self._setup.reader.granted()) and self._restarting.acquire(blocking=False):
                    turn.callback(self._restarting.release)
                    break
        with self._changed:
            self._ready.remove(replica)
            while replica.is_working and len(replica.free) < len(replica.slots) and not self._ending.is_set():
                self._changed.wait(_POLL_SECONDS)

    def _failed(self, number: int, error: Exception) -> None:
        with self._changed:
            is_new, self._failures[number] = str(self._failures.get(number)) != str(error), error
            self._changed.notify_all()
        if not self._ending.wait(_POLL_SECONDS) and is_new:  # a first start's failure ends the server, which reports it
            _log.error("Replica %d cannot start: %s", number, error)
        self._ending.wait(_RETRY_SECONDS)
