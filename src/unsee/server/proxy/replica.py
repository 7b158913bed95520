"""One running engine, on one release. llama.cpp and vLLM differ in how it starts and how it is given memories."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from threading import Event
from typing import Any

from unsee.models.chat import Chat
from unsee.models.streaming import Sampling
from unsee.server.limits import Limits
from unsee.server.proxy.memories import Granted, MemoryReader, MemorySet
from unsee.server.proxy.options import EngineOptions
from unsee.server.proxy.process import EngineProcess
from unsee.storage.manifest import Manifest
from unsee.storage.store import Store


@dataclass(frozen=True)
class EngineSetup:
    """What all replicas share."""

    store: Store
    reader: MemoryReader
    options: EngineOptions
    limits: Limits
    chat: Chat

    @property
    def context(self) -> int:
        return min(self.chat.context_length, self.limits.prompt_tokens + self.limits.answer_tokens)


@dataclass(frozen=True)
class Caller:
    """A key with a set of memories. A cached prompt serves only the one that sent it."""

    key: str | None
    memories: MemorySet


@dataclass(eq=False)
class Slot:
    """Room for one request."""

    number: int
    holder: Caller | None = None
    cached_for: Caller | None = None
    """Whose prompt it last read."""


class Replica(ABC):
    def __init__(self, setup: EngineSetup, edition: str) -> None:
        self.setup, self.edition = setup, edition
        self.slots = [Slot(number) for number in range(setup.limits.batch)]
        self.concepts: set[str] = set()
        """Those whose memories it has ever been given."""
        self.is_broken = False
        self.process = EngineProcess(setup.store.path)

    @property
    def is_working(self) -> bool:
        return self.process.is_running and not self.is_broken

    @property
    def free(self) -> list[Slot]:
        return [slot for slot in self.slots if slot.holder is None]

    def is_outdated(self, granted: Granted) -> bool:
        """Only a restart takes an erased memory, and the prompts that were read with it, out of an engine."""
        forgotten = {concept.id for concept in granted.manifest.having("forgotten")}
        return self.edition != granted.manifest.edition or not self.concepts <= forgotten or self.lacks(granted)

    @abstractmethod
    def start(self, command: list[str], granted: Granted, cancelled: Event) -> None: ...

    @abstractmethod
    def lacks(self, granted: Granted) -> bool:
        """Whether some key needs what it can only be given at its start."""

    @abstractmethod
    def takes(self, manifest: Manifest, memories: MemorySet) -> bool: ...

    @abstractmethod
    def fields(self, manifest: Manifest, caller: Caller, slot: Slot, style: Sampling) -> dict[str, Any]:
        """The engine's own part of a request, which selects these memories and no others."""
