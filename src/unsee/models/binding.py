"""A stored memory is safetensors, with a format version and the digest of the one release that it fits."""

import json

import safetensors.torch
from torch import Tensor

from unsee.errors import InputError

_VERSION = "1"


def bind(tensors: dict[str, Tensor], release: str, **metadata: str) -> bytes:
    stored = {name: tensor.detach().float().cpu().contiguous().clone() for name, tensor in tensors.items()}
    return safetensors.torch.save(stored, {"version": _VERSION, "release": release} | metadata)


def unbind(content: bytes, release: str) -> tuple[dict[str, Tensor], dict[str, str]]:
    # safetensors gives metadata only for files; its header is a length and then JSON.
    metadata = json.loads(content[8 : 8 + int.from_bytes(content[:8], "little")])["__metadata__"]
    if metadata["version"] != _VERSION:
        raise InputError(f"This memory has format version {metadata['version']}. Upgrade unsee to read it.")
    if metadata["release"] != release:
        raise InputError(
            f"This memory was made for another release ({metadata['release'][:12]}), "
            f"and the workspace's model is {release[:12]}."
        )
    return safetensors.torch.load(content), metadata
