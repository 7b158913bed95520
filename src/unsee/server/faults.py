"""Turn what goes wrong in a job into a refusal that its caller may read."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeVar

from unsee.errors import InputError
from unsee.server.service import Job, Refusal, fault

T = TypeVar("T")
_log = logging.getLogger(__name__)
_ATTEMPTS = 3


def retried(read: Callable[[], T]) -> T:
    """A read that a change to the workspace overtook is done again. The errors name paths and ids, so stay here."""
    for _ in range(_ATTEMPTS):
        try:
            return read()
        except (InputError, OSError) as error:
            cause = str(error)
    _log.error("The workspace cannot be used: %s", cause)
    raise unavailable()


def unavailable() -> Refusal:
    return Refusal(503, "unavailable", "The server cannot answer now. Its operator can see why.", retry=5)


@contextmanager
def reported_to(jobs: list[Job]) -> Iterator[None]:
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
