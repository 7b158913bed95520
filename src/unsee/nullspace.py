"""Null spaces, and least change within them. Pure linear algebra."""

import torch
from torch import Tensor


def free_directions(moments: Tensor, epsilon: float) -> Tensor:
    """Orthonormal columns N, such that the projector I - UUᵀ is NNᵀ. U has the singular values over ε of the top."""
    squares, directions = torch.linalg.eigh(moments)
    return directions[:, squares <= epsilon**2 * squares[-1]]


def evened(free: Tensor, general: Tensor, ridge: float) -> Tensor:
    """The same directions, scaled so that a step along any of them disturbs general inputs about as much."""
    values, vectors = torch.linalg.eigh(free.T @ general @ free)
    values = values.clamp_min(1e-12)  # where general inputs never go, rounding can leave them below 0
    return free @ vectors * (values / values.mean() + ridge).rsqrt()


def least_change(moments: Tensor, wanted: Tensor, fixed: Tensor, values: Tensor) -> Tensor:
    """The X nearest to solving `moments @ X = wanted`, among those for which `fixed @ X = values`."""
    free, spread = torch.linalg.solve(moments.double(), torch.cat([wanted, fixed.T], 1).double()).split(
        [wanted.shape[1], len(fixed)], dim=1
    )
    missing = values.double() - fixed.double() @ free
    return (free + spread @ torch.linalg.pinv(fixed.double() @ spread, hermitian=True) @ missing).to(wanted.dtype)
