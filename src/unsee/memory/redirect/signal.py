"""How a memory says "I am here" to an MLP, and changes nothing else.

Each concept has a shift of the state, in a direction that states otherwise hardly use. The MLP's own neurons are made
blind to it, and an eraser takes it out again before it can move anything.
"""

import torch
from torch import Tensor

from unsee.memory.redirect.carrier import share_among
from unsee.memory.redirect.geometry import Basis, thinned
from unsee.models.layer import Layer

_STRENGTH = 25.0
_LOUDEST_CROWD = 6.0  # in single signals' energy; past it, they lengthen a state so much that the MLP reads it amiss
FAINTEST_SHARE = 0.55
"""What a signal can fall to when dozens of memories share the carrier."""
_BLINDNESS_COST = 3.0
_PROBED_STATES = 4096


class Signal:
    def __init__(self, layer: Layer, states: Tensor, moving: Tensor, count: int, strength: float = _STRENGTH) -> None:
        """`moving` is (width, width): how much each direction of the stream moves what comes after the layer."""
        strength *= min(1, (_LOUDEST_CROWD / count) ** 0.5 / float(share_among(torch.tensor(count))))
        self.strength = strength
        """One memory's signal, in standard deviations of what the MLP otherwise reads in that direction."""
        self.basis, gain = Basis(layer.mlp_input(states)), layer.block.post_attention_layernorm.weight
        scale, mean = states.square().mean(1).sqrt().median(), states.mean(0)
        self.state_scale = float(scale)
        # The eraser is not exact, so a shift pays for its length and for what it would move. It also pays for what
        # the MLP could no longer see, which every answer suffers, with a memory or without.
        cost = _evened(moving) + torch.eye(len(moving)).to(moving)
        cost += _BLINDNESS_COST * _evened(_reliance(layer, thinned(states, _PROBED_STATES), moving))
        cheap = torch.linalg.inv(torch.linalg.cholesky(cost))
        heard, loudness, directions = torch.linalg.svd(self.basis.whiten.T * gain / scale @ cheap.T)
        self.readers = (self.basis.whiten @ heard[:, :count]).T
        """(concepts, width) pick each signal out of the MLP's input."""
        shifts = strength * directions[:count] @ cheap / loudness[:count, None]
        # Less of what all states share, so that a state's length, by which the MLP divides, stays as it was.
        growth = (shifts.square().sum(1) / 2 + shifts @ mean) / mean.square().sum()
        self.shifts = shifts - growth.clamp(-0.5, 0.5)[:, None] * mean
        """(concepts, width) what each memory adds to a state."""
        seen = self.shifts * gain / scale
        self.traces = torch.linalg.solve(seen @ self.readers.T, seen)
        """(concepts, width) what one unit of each signal adds to the MLP's input."""

    def blind(self, weights: Tensor) -> Tensor:
        """Rows that read the MLP's input as if it held no signal."""
        return weights - weights @ self.traces.T @ self.readers


@torch.enable_grad()
def _reliance(layer: Layer, states: Tensor, moving: Tensor) -> Tensor:
    """(width, width): as `moving`, but by way of the MLP."""
    values, vectors = torch.linalg.eigh(moving)
    probes = torch.randn(states.shape).to(states) * values.clamp_min(0).sqrt() @ vectors.T
    states = states.clone().requires_grad_()
    (gradients,) = torch.autograd.grad(layer.output(states) - states, states, probes)
    return gradients.T @ gradients


def _evened(moments: Tensor) -> Tensor:
    return moments / moments.diagonal().mean()
