"""New neurons in the places of an MLP's least used ones, whose work the others take on."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import one_hot

from unsee.memory.redirect.carrier import share_among
from unsee.memory.redirect.geometry import thinned
from unsee.memory.redirect.signal import Signal
from unsee.models.layer import Layer
from unsee.models.weights import Update

SHARPNESS = 4.0  # makes the activation all but a ReLU
_SHUT_BELOW = 0.16  # of one whole signal
_FITTED_STATES = 4096


class Weights(NamedTuple):
    """Each (neurons, width)."""

    gate: Tensor
    up: Tensor
    down: Tensor


def sharp(gate: Tensor, up: Tensor, down: Tensor) -> Weights:
    return Weights(gate * SHARPNESS, up / SHARPNESS, down)


def erasers(layer: Layer, signal: Signal, states: Tensor, written: Tensor) -> Weights:
    """For each concept, a neuron that adds its row of `written` to the stream in proportion to its signal.

    It is shut below a threshold, or it would act on the noise in every state, and that adds up over concepts. Its other
    factor is fitted to make up for that, and for how a crowd of signals lengthens a state and so reads fainter.
    """
    one, shares = signal.blind(signal.basis.one), signal.readers / signal.strength
    states = thinned(states, _FITTED_STATES)
    sent = _some_signals(len(states), len(shares)).to(states)
    inputs, gate = layer.mlp_input(states + sent @ signal.shifts), shares - _SHUT_BELOW * one
    terms = torch.stack([one.expand_as(shares), shares, shares.sum(0) - shares], dim=2)  # (concepts, width, 3)
    parts = ((inputs @ gate.T).relu()[..., None] * torch.einsum("rw,cwt->rct", inputs, terms))[sent > 0]
    weights = torch.linalg.solve(parts.T @ parts + torch.eye(3).to(parts), parts.T @ sent[sent > 0])
    return sharp(signal.strength * gate, terms @ weights, written / signal.strength)


def _some_signals(rows: int, count: int) -> Tensor:
    """(rows, count): the strengths at which from one to all memories arrive, and mostly few."""
    crowd = 1 + (count * torch.rand(rows, 1) ** 3).floor()
    present = torch.rand(rows, count).argsort(1) < crowd
    return present * share_among(crowd) * torch.empty(rows, 1).uniform_(0.85, 1.1)


@torch.no_grad()
def room_for(count: int, layer: Layer, states: Tensor, reserved: Sequence[int]) -> tuple[Tensor, Tensor]:
    """A graft's `places` and `takeover`."""
    width = len(layer.weight("mlp.up_proj"))
    moments = states.new_zeros(width, width)
    for activations in map(layer.activations, states.split(2048)):
        moments += activations.T @ activations
    taken = torch.tensor(reserved, dtype=torch.long, device=moments.device)
    use = moments.diagonal() * layer.weight("mlp.down_proj").square().sum(0)
    places = use.index_fill(0, taken, torch.inf).argsort()[:count]
    gone = torch.cat([places, taken])
    shared = moments.index_fill(0, gone, 0)
    others = shared.index_fill(1, gone, 0)
    others.diagonal().mul_(1.5).add_(1e-6)
    return places, torch.linalg.solve(others, shared[:, places]).T


class Graft(NamedTuple):
    gate: Tensor
    up: Tensor
    down: Tensor
    places: Tensor
    takeover: Tensor
    """(new, all): how the others predict the neurons that were there."""
    readers: Tensor
    traces: Tensor

    @classmethod
    def of(cls, new: Sequence[Weights], room: tuple[Tensor, Tensor], signal: Signal) -> "Graft":
        gate, up, down = (torch.cat(parts) for parts in zip(*new, strict=True))
        return cls(gate, up, down, *room, signal.readers, signal.traces)

    def updates(self, layer: Layer) -> list[Update]:
        """The new neurons take their places, and all others go blind to the signals."""
        found = []
        for path, new in (("mlp.gate_proj", self.gate), ("mlp.up_proj", self.up)):
            old = layer.weight(path)
            blinding = -old @ self.traces.T
            replaced = (old + blinding @ self.readers)[self.places]
            left = torch.cat([self._picking(slice(None)).T, blinding], dim=1)
            found.append(layer.update(path, left, torch.cat([new - replaced, self.readers])))
        return [*found, self._writing(layer, slice(None))]

    def share(self, layer: Layer, rows: list[int]) -> tuple[list[Update], list[int]]:
        """What grafts these neurons alone, and their places."""
        places = self.places[rows]
        updates = [
            layer.update(path, self._picking(rows).T, new[rows] - layer.weight(path)[places])
            for path, new in (("mlp.gate_proj", self.gate), ("mlp.up_proj", self.up))
        ]
        return [*updates, self._writing(layer, rows)], places.tolist()

    def _picking(self, rows: list[int] | slice) -> Tensor:
        return one_hot(self.places[rows], self.takeover.shape[1]).to(self.gate)

    def _writing(self, layer: Layer, rows: list[int] | slice) -> Update:
        replaced = layer.weight("mlp.down_proj")[:, self.places[rows]]
        left = torch.cat([self.down[rows].T - replaced, replaced], 1)
        return layer.update("mlp.down_proj", left, torch.cat([self._picking(rows), self.takeover[rows]]))
