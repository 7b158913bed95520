"""A concept's share of an edit. Once the concept is erased, this is all that keeps it out of later releases."""

from collections.abc import Sequence
from dataclasses import dataclass

import safetensors.torch
import torch
from torch import nn

from unsee.models.weights import Update, flattened, unflattened


@dataclass(frozen=True, eq=False)
class Residue:
    updates: list[Update]
    neurons: list[int]
    """Its places in the last MLP. There are none if the method mixed all concepts into one edit, which this then is."""

    def silencing(self, network: nn.Module) -> list[Update]:
        """What makes its neurons write nothing in this release, and so gives the concept back."""
        name = next(name for name, _, _ in self.updates if name.endswith("down_proj.weight"))
        weight = network.get_parameter(name).detach().float().cpu()
        return [(name, -weight[:, self.neurons], torch.eye(weight.shape[1])[self.neurons])]

    def to_bytes(self) -> bytes:
        tensors = flattened(self.updates) | {"neurons": torch.tensor(self.neurons, dtype=torch.long)}
        return safetensors.torch.save({name: t.contiguous().clone() for name, t in tensors.items()}, {"version": "1"})

    @classmethod
    def from_bytes(cls, content: bytes) -> "Residue":
        tensors = safetensors.torch.load(content)
        neurons = tensors.pop("neurons").tolist()
        return cls(unflattened(tensors), neurons)


def updates_in(residues: Sequence[Residue], *, mixed: bool) -> list[Update]:
    return [update for residue in residues if mixed == (not residue.neurons) for update in residue.updates]
