"""What passes between the routes and whatever answers them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from threading import Event
from typing import Literal, Protocol

from unsee.data.detections import Detections
from unsee.data.photos import Photo
from unsee.data.questions import Turn
from unsee.errors import UnseeError
from unsee.models.streaming import Sampling

Wanted = Literal["auto", "all", "none"] | list[str]
"""Which of a key's memories to use."""


class Refusal(UnseeError):
    """An error whose message is fit for the caller to read. No other reaches one."""

    def __init__(self, status: int, code: str, message: str, param: str | None = None, retry: int = 0) -> None:
        super().__init__(message)
        self.status, self.code, self.param, self.retry = status, code, param, retry


def fault() -> Refusal:
    return Refusal(500, "server_error", "The server failed. Its operator can see why.")


@dataclass(frozen=True)
class ChatTask:
    turns: Sequence[Turn]
    photos: Sequence[Sequence[Photo]]
    """For each turn."""
    style: Sampling


@dataclass(frozen=True)
class DetectTask:
    photo: Photo
    queries: Sequence[str]
    threshold: float | None


@dataclass(frozen=True)
class Started:
    """The first news of a job. By now the ledger holds its use of these memories."""

    release: str
    memories: list[str]


@dataclass(frozen=True)
class Ended:
    reason: Literal["stop", "length"]
    prompt_tokens: int
    answer_tokens: int


JobEvent = Started | str | Ended | Detections | Refusal


@dataclass(frozen=True, eq=False)
class Job:
    id: str
    key: str | None
    wanted: Wanted
    task: ChatTask | DetectTask
    tell: Callable[[JobEvent], None]
    """Safe to call from any thread."""
    abandoned: Event

    @property
    def photos(self) -> list[Photo]:
        return [self.task.photo] if isinstance(self.task, DetectTask) else [p for own in self.task.photos for p in own]


class Service(Protocol):
    """Each method may block, and may raise `Refusal`."""

    is_detector: bool

    def check_key(self, key: str | None) -> None: ...

    def check_health(self) -> None: ...

    def submit(self, job: Job) -> None: ...
