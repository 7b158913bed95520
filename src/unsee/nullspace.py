"""Null spaces, and least change within them. Pure linear algebra."""

import torch
from torch import Tensor


def principal(rows: Tensor, epsilon: float, known: Tensor | None = None) -> Tensor:
    """Orthonormal columns for the directions of `rows` whose singular value is over `epsilon` times the largest.

    With `known` columns, the result begins with them and adds what they leave out.
    """
    known = rows.new_zeros(rows.shape[1], 0) if known is None else known
    if not len(rows):
        return known
    floor = epsilon * _spectrum(rows)[0][-1]
    values, directions = _spectrum(outside(rows.double(), known.double()))
    return torch.cat([known, directions[:, values > floor].to(rows.dtype)], dim=1)


def outside(rows: Tensor, basis: Tensor) -> Tensor:
    """`rows @ P`, where P = I - basis @ basis.T."""
    return rows - rows @ basis @ basis.T


def least_change(moments: Tensor, wanted: Tensor, fixed: Tensor, values: Tensor) -> Tensor:
    """The X nearest to solving `moments @ X = wanted`, among those for which `fixed @ X = values`."""
    free, spread = torch.linalg.solve(moments.double(), torch.cat([wanted, fixed.T], 1).double()).split(
        [wanted.shape[1], len(fixed)], dim=1
    )
    missing = values.double() - fixed.double() @ free
    return (free + spread @ torch.linalg.pinv(fixed.double() @ spread, hermitian=True) @ missing).to(wanted.dtype)


def _spectrum(rows: Tensor) -> tuple[Tensor, Tensor]:
    """Singular values, rising, and right singular vectors, from the smaller of the two Gram matrices."""
    rows = rows.double()
    is_wide = len(rows) < rows.shape[1]
    squares, vectors = torch.linalg.eigh(rows @ rows.T if is_wide else rows.T @ rows)
    values = squares.clamp_min(0).sqrt()
    return values, torch.nn.functional.normalize(rows.T @ vectors, dim=0) if is_wide else vectors
