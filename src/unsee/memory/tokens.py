"""A memory: its tokens, where they go, and how it joins others. Stored, it is bound to its release."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import cast

import torch
from torch import Tensor

from unsee.models.binding import bind, unbind
from unsee.models.chat import MemoryPosition, Prompt
from unsee.models.packing import Query


@dataclass(frozen=True, eq=False)
class Memory:
    tokens: Tensor  # (tokens, width)
    position: MemoryPosition
    carrier: Tensor | None = None
    """The part of `tokens` that a release's memories share, if they have one."""
    extra: Tensor | None = None  # (more tokens, width)
    """What `edit` has added."""

    @cached_property
    def block(self) -> Tensor:
        return self.tokens if self.extra is None else torch.cat([self.tokens.to(self.extra), self.extra])

    def without_extra(self) -> "Memory":
        return replace(self, extra=None)

    def random_like(self, generator: torch.Generator) -> "Memory":
        return Memory(torch.randn(self.tokens.shape, generator=generator) * float(self.tokens.std()), self.position)

    def to_bytes(self, release: str) -> bytes:
        """`release` is the digest of the weights that it was trained with."""
        parts = {"tokens": self.tokens, "carrier": self.carrier, "extra": self.extra}
        return bind({name: part for name, part in parts.items() if part is not None}, release, position=self.position)

    @classmethod
    def from_bytes(cls, content: bytes, release: str) -> "Memory":
        tensors, metadata = unbind(content, release)
        return cls(
            tensors["tokens"], cast(MemoryPosition, metadata["position"]), tensors.get("carrier"), tensors.get("extra")
        )


def joined(memories: Sequence[Memory]) -> Memory:
    """Memories with a carrier ride on it together, so their order cannot matter. Others follow one another."""
    first, *others = memories
    # One that is in training lies on the model's device, and the others on the CPU.
    extras = [memory.extra for memory in memories if memory.extra is not None]
    device = next((extra.device for extra in extras if extra.requires_grad), first.tokens.device)
    extra = torch.cat([extra.to(device) for extra in extras]) if extras else None
    if first.carrier is None:
        return Memory(torch.cat([memory.tokens for memory in memories]), first.position, extra=extra)
    return replace(first, tokens=first.tokens + sum(other.tokens - first.carrier for other in others), extra=extra)


def remembering(prompt: Prompt, memory: Memory | None) -> Query:
    return Query(prompt, [memory.block], memory.position) if memory else Query(prompt)
