"""A linear test with a margin: least squares on the rows that lie inside it, until those rows stay the same."""

from collections.abc import Sequence

import torch
from torch import Tensor

_MOST_SOLVES = 30
_FIRST_ROWS = 4096

Weighted = Sequence[tuple[Tensor, float]]
"""Groups of features, each with what a mistake on one of its rows costs."""


def separate(firing: Weighted, silent: Weighted) -> Tensor:
    """The short vector whose product is about 1 or more with the rows of `firing`, and -1 or less with the others.

    Few rows ever come near the margin. So it starts on a sample, and takes in the rows that it then gets wrong.
    """
    groups = [(rows, cost, sign) for side, sign in ((firing, 1), (silent, -1)) for rows, cost in side]
    taken = [torch.arange(len(rows), device=rows.device) % (1 + len(rows) // _FIRST_ROWS) == 0 for rows, _, _ in groups]
    normal = groups[0][0].new_zeros(groups[0][0].shape[1])
    while True:
        signed = [sign * rows[own] for (rows, _, sign), own in zip(groups, taken, strict=True)]
        costs = [rows.new_full([len(rows)], cost) for rows, (_, cost, _) in zip(signed, groups, strict=True)]
        normal = _descended(normal, torch.cat(signed), torch.cat(costs))
        before = taken
        taken = [own | (sign * (rows @ normal) < 1) for (rows, _, sign), own in zip(groups, taken, strict=True)]
        if all(map(torch.equal, before, taken)):
            return normal


def _descended(normal: Tensor, rows: Tensor, costs: Tensor) -> Tensor:
    """From `normal` to the one whose products with all `rows` are about 1 or more."""
    products = rows @ normal
    # A full step can overshoot and cycle.
    lengths = rows.new_tensor([2.0**-halvings for halvings in range(6)])[:, None]
    for _ in range(_MOST_SOLVES):
        active = rows[inside := products < 1]
        moments = active.T @ (active * costs[inside, None]) + torch.eye(len(normal), device=rows.device)
        step = torch.linalg.solve(moments, costs[inside] @ active) - normal
        normals, reached = normal + lengths * step, products + lengths * (rows @ step)
        best = int((normals.square().sum(1) + (1 - reached).clamp_min(0).square() @ costs).argmin())
        normal, products = normals[best], reached[best]
        if torch.equal(inside, products < 1):
            break
    return normal
