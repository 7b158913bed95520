"""What earlier methods left in a workspace, and how a later release takes it out or carries it over."""

from collections.abc import Iterable
from dataclasses import dataclass, field

import safetensors.torch
import torch
from torch import nn

from unsee.models.weights import Update, flattened, unflattened
from unsee.storage import layout
from unsee.storage.manifest import Manifest, State
from unsee.storage.vault import Vault


@dataclass(frozen=True, eq=False)
class Residue:
    """A concept's share of an edit whose memories are tokens. If it is erased, later releases inherit this."""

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


_MLP_INPUTS = {"fc2": "fc1", "output.dense": "intermediate.dense"}


def without_gates(network: nn.Module, memory: Iterable[Update]) -> list[Update]:
    """A detector's memory of format 1 silences added neurons, called gates. This empties their input weights."""
    updates = []
    for name, _, places in memory:
        writing = name.removesuffix(".weight")
        layer = next(writing.removesuffix(end) + start for end, start in _MLP_INPUTS.items() if writing.endswith(end))
        for part in ("weight", "bias"):
            values = network.get_parameter(f"{layer}.{part}").detach().cpu()
            updates.append((f"{layer}.{part}", places.T, -places @ values.view(len(values), -1)))
    return updates


def residues_of(vault: Vault, manifest: Manifest, state: State) -> list[Residue]:
    names = dict.fromkeys(concept.residue for concept in manifest.having(state) if concept.residue)
    return [Residue.from_bytes(vault.get(layout.residue_entry(name))) for name in names]
