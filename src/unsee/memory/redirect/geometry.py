"""The linear algebra of where a layer's inputs usually lie."""

import torch
from torch import Tensor

# A few thousand tokens make the rarest directions look rarer than they are.
_SHRINKAGE = 0.3


def thinned(rows: Tensor, most: int) -> Tensor:
    """Evenly spaced ones."""
    return rows[:: 1 + len(rows) // most]


def whitening(moments: Tensor) -> Tensor:
    """W such that `x @ W` has about unit variance in every direction, given x's second moments."""
    values, vectors = torch.linalg.eigh(moments)
    # With fewer samples than dimensions the median is 0, so the mean sets a floor.
    ridge = torch.maximum(_SHRINKAGE * values.median(), 1e-2 * values.mean())
    return vectors * (values.clamp_min(0) + ridge).rsqrt()


def detectors(targets: Tensor, whiten: Tensor) -> Tensor:
    """Rows that give 1 on their own target, 0 on the others, and as little as can be on usual inputs."""
    whitened = targets @ whiten
    return torch.linalg.solve(whitened @ whitened.T, whitened) @ whiten.T


class Basis:
    """Stands in for the bias that these MLPs lack: `x @ one` is near 1, and `x @ whiten` is centred and white."""

    def __init__(self, inputs: Tensor) -> None:
        mean, whiten = inputs.mean(0), whitening(torch.cov(inputs.T))
        self.one = detectors(mean[None], whiten)[0]
        self.whiten = whiten - torch.outer(self.one, mean @ whiten)


def null_space(rows: Tensor) -> Tensor:
    """Orthonormal rows at right angles to these."""
    return torch.linalg.svd(rows).Vh[len(rows) :]
