"""A concept's share of an edit whose memories are tokens. Once it is erased, this keeps it out of later releases."""

from collections.abc import Iterable
from dataclasses import dataclass, field

import safetensors.torch
import torch
from torch import nn

from unsee.models.weights import Update, flattened, unflattened


@dataclass(frozen=True, eq=False)
class Residue:
    updates: list[Update]
    neurons: list[int]
    """Its places in the last MLP, if `redirect` wrote it. Otherwise this is one edit for all concepts."""
    gates: list[int] = field(default_factory=list)
    """Its places in an early MLP. Version 1 of the format has none."""

    def silencing(self, network: nn.Module) -> list[Update]:
        """What makes its neurons write nothing in this release, and so gives the concept back."""
        written = {name for name, _, _ in self.updates if name.endswith("down_proj.weight")}
        weights = [(name, w.detach().float().cpu()) for name, w in network.named_parameters() if name in written]
        return [
            (name, -weight[:, places], torch.eye(weight.shape[1])[places])
            for (name, weight), places in zip(weights, filter(None, (self.gates, self.neurons)), strict=True)
        ]

    def to_bytes(self) -> bytes:
        tensors = flattened(self.updates) | {
            name: torch.tensor(places, dtype=torch.long)
            for name, places in (("neurons", self.neurons), ("gates", self.gates))
        }
        return safetensors.torch.save({name: t.contiguous().clone() for name, t in tensors.items()}, {"version": "2"})

    @classmethod
    def from_bytes(cls, content: bytes) -> "Residue":
        tensors = safetensors.torch.load(content)
        neurons, gates = (tensors.pop(name, torch.empty(0)).tolist() for name in ("neurons", "gates"))
        return cls(unflattened(tensors), neurons, gates)


_READING = {"fc2": "fc1", "output.dense": "intermediate.dense"}


def cleared(network: nn.Module, memory: Iterable[Update]) -> list[Update]:
    """Such a memory silences its gates. This also empties their input weights, which would still detect the concept."""
    updates = []
    for name, _, places in memory:
        writing = name.removesuffix(".weight")
        layer = next(writing.removesuffix(end) + start for end, start in _READING.items() if writing.endswith(end))
        for part in ("weight", "bias"):
            values = network.get_parameter(f"{layer}.{part}").detach().cpu()
            updates.append((f"{layer}.{part}", places.T, -places @ values.view(len(values), -1)))
    return updates
