"""A memory as it is stored: its tokens, where they go, and the release that they belong to."""

import json
from dataclasses import dataclass

import safetensors.torch
from torch import Tensor

from unsee.errors import InputError
from unsee.models.chat import MemoryPosition

_VERSION = "1"


@dataclass(frozen=True)
class Memory:
    tokens: Tensor  # (tokens, width)
    position: MemoryPosition
    release: str
    """The digest of the weights that it was trained with."""

    def to_bytes(self) -> bytes:
        metadata = {"version": _VERSION, "position": self.position, "release": self.release}
        return safetensors.torch.save({"tokens": self.tokens.detach().float().cpu().contiguous()}, metadata)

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
        return cls(safetensors.torch.load(content)["tokens"], metadata["position"], release)
