"""What gives a concept back: a low-rank change of the weights, or memory tokens."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Protocol, Self, cast

import torch
from torch import Tensor

from unsee.models.adapter import Adapter
from unsee.models.binding import bind, metadata_of, unbind
from unsee.models.chat import MemoryPosition, Prompt
from unsee.models.packing import Query
from unsee.models.weights import Update, flattened, unflattened

_EDIT = "edit/"


class Memory(Protocol):
    @property
    def is_edited(self) -> bool: ...

    def query(self, prompt: Prompt) -> Query:
        """The prompt, to be answered with this memory."""

    def joined(self, others: Sequence[Self]) -> Self: ...

    def without_edits(self) -> Self: ...

    def random_like(self, generator: torch.Generator) -> Self:
        """Noise of the same shape and size."""

    def to_bytes(self, release: str, original: str) -> bytes:
        """Given the digests of both. A memory is bound to the one that it depends on."""


@dataclass(frozen=True, eq=False)
class WeightMemory:
    """A concept's change, negated. It fits every release of its original."""

    updates: list[Update]
    edits: list[Update] = field(default_factory=list)

    @cached_property
    def adapter(self) -> Adapter:
        return Adapter(self.updates + self.edits)

    @property
    def is_edited(self) -> bool:
        return bool(self.edits)

    def query(self, prompt: Prompt) -> Query:
        return Query(prompt, adapter=self.adapter)

    def joined(self, others: Sequence[Self]) -> Self:
        every = [self, *others]
        return type(self)([u for each in every for u in each.updates], [u for each in every for u in each.edits])

    def without_edits(self) -> Self:
        return replace(self, edits=[])

    def random_like(self, generator: torch.Generator) -> Self:
        def noise(factor: Tensor) -> Tensor:
            return torch.randn(factor.shape, generator=generator) * factor.std()

        return type(self)([(name, noise(left), noise(right)) for name, left, right in self.updates])

    def to_bytes(self, release: str, original: str) -> bytes:
        edits = {_EDIT + key: factor for key, factor in flattened(self.edits).items()}
        return bind(flattened(self.updates) | edits, original, to="original")


@dataclass(frozen=True, eq=False)
class TokenMemory:
    """Embeddings that go into the prompt. They fit the one release that they were trained with."""

    tokens: Tensor  # (tokens, width)
    position: MemoryPosition
    carrier: Tensor | None = None
    """The part of `tokens` that the memories of a release by `redirect` share."""
    extra: Tensor | None = None  # (more tokens, width)
    """What `edit` has added."""

    @cached_property
    def block(self) -> Tensor:
        return self.tokens if self.extra is None else torch.cat([self.tokens.to(self.extra), self.extra])

    @property
    def is_edited(self) -> bool:
        return self.extra is not None

    def query(self, prompt: Prompt) -> Query:
        return Query(prompt, [self.block], self.position)

    def joined(self, others: Sequence[Self]) -> Self:
        """Those with a shared part add their own to it, so their order cannot matter. Others follow one another."""
        # One that is in training lies on the model's device, and the others on the CPU.
        extras = [memory.extra for memory in (self, *others) if memory.extra is not None]
        device = next((extra.device for extra in extras if extra.requires_grad), self.tokens.device)
        extra = torch.cat([extra.to(device) for extra in extras]) if extras else None
        if self.carrier is None:
            return replace(self, tokens=torch.cat([memory.tokens for memory in (self, *others)]), extra=extra)
        return replace(self, tokens=self.tokens + sum(other.tokens - self.carrier for other in others), extra=extra)

    def without_edits(self) -> Self:
        return replace(self, extra=None)

    def random_like(self, generator: torch.Generator) -> Self:
        noise = torch.randn(self.tokens.shape, generator=generator) * float(self.tokens.std())
        return type(self)(noise, self.position)

    def to_bytes(self, release: str, original: str) -> bytes:
        parts = {"tokens": self.tokens, "carrier": self.carrier, "extra": self.extra}
        return bind({name: part for name, part in parts.items() if part is not None}, release, position=self.position)


def read_memory(content: bytes, release: str, original: str) -> Memory:
    """Refuses one that was made for other weights."""
    if "original" in metadata_of(content):
        tensors, _ = unbind(content, original, to="original")
        edits = {key.removeprefix(_EDIT): tensors.pop(key) for key in list(tensors) if key.startswith(_EDIT)}
        return WeightMemory(unflattened(tensors), unflattened(edits))
    tensors, metadata = unbind(content, release)
    if "tokens" not in tensors:  # version 1 of a detector's
        return WeightMemory(unflattened(tensors))
    position = cast(MemoryPosition, metadata["position"])
    return TokenMemory(tensors["tokens"], position, tensors.get("carrier"), tensors.get("extra"))


def read_weights(content: bytes, release: str, original: str) -> WeightMemory:
    memory = read_memory(content, release, original)
    assert isinstance(memory, WeightMemory)
    return memory


def updates_of(memories: Iterable[WeightMemory]) -> list[Update]:
    return [update for memory in memories for update in memory.updates]


def joined(memories: Sequence[Memory]) -> Memory:
    """All of one release are of one type."""
    return memories[0].joined(memories[1:])


def remembering(prompt: Prompt, memory: Memory | None) -> Query:
    return memory.query(prompt) if memory else Query(prompt)
