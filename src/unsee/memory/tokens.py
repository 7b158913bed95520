"""A memory: its tokens, where they go, and how it joins others. Stored, it is bound to its release."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, replace

import safetensors.torch
import torch
from torch import Tensor

from unsee.errors import InputError
from unsee.models.chat import MemoryPosition, Prompt
from unsee.models.packing import Query

_VERSION = "1"


@dataclass(frozen=True, eq=False)
class Memory:
    tokens: Tensor  # (tokens, width)
    position: MemoryPosition
    carrier: Tensor | None = None
    """The part of `tokens` that a release's memories share, if they have one."""

    def random_like(self, generator: torch.Generator) -> "Memory":
        return Memory(torch.randn(self.tokens.shape, generator=generator) * float(self.tokens.std()), self.position)

    def to_bytes(self, release: str) -> bytes:
        """`release` is the digest of the weights that it was trained with."""
        parts = {"tokens": self.tokens} | ({} if self.carrier is None else {"carrier": self.carrier})
        tensors = {name: part.detach().float().cpu().contiguous() for name, part in parts.items()}
        return safetensors.torch.save(tensors, {"version": _VERSION, "position": self.position, "release": release})

    @classmethod
    def from_bytes(cls, content: bytes, release: str) -> "Memory":
        # safetensors gives metadata only for files; its header is a length and then JSON.
        metadata = json.loads(content[8 : 8 + int.from_bytes(content[:8], "little")])["__metadata__"]
        if metadata["version"] != _VERSION:
            raise InputError(f"This memory has format version {metadata['version']}. Upgrade unsee to read it.")
        if metadata["release"] != release:
            raise InputError(
                f"This memory was made for another release ({metadata['release'][:12]}), "
                f"and the workspace's model is {release[:12]}."
            )
        tensors = safetensors.torch.load(content)
        return cls(tensors["tokens"], metadata["position"], tensors.get("carrier"))


def joined(memories: Sequence[Memory]) -> Memory:
    """Memories with a carrier ride on it together, so their order cannot matter. Others follow one another."""
    first, *others = memories
    if first.carrier is None:
        return Memory(torch.cat([memory.tokens for memory in memories]), first.position)
    return replace(first, tokens=first.tokens + sum(other.tokens - first.carrier for other in others))


def remembering(prompt: Prompt, memory: Memory | None) -> Query:
    return Query(prompt, [memory.tokens], memory.position) if memory else Query(prompt)
