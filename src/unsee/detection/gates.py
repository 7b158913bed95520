"""A linear test that tells one concept's phrases from all others, with a margin."""

from collections.abc import Sequence

import torch
from torch import Tensor

from unsee.detection.survey import Survey

_PHRASING, _RIDGE = 5.0, 1.0
_MOST_SOLVES = 30
_BIAS = 3.0

Weighted = Sequence[tuple[Tensor, float]]
"""Groups of features, each with what a mistake on one of its rows costs."""


class Gates:
    """Least squares on the rows that lie inside the margin, solved again until those rows stay the same."""

    def __init__(self, survey: Survey) -> None:
        # Leaning on a direction that phrasings move is made costly, so that a gate holds in wordings it never saw.
        self._mean, self._whiten = survey.mean, survey.whitening(_PHRASING, _RIDGE)

    def features(self, inputs: Tensor) -> Tensor:
        return torch.nn.functional.pad((inputs - self._mean) @ self._whiten, (0, 1), value=_BIAS)

    def fit(self, firing: Weighted, silent: Weighted) -> Tensor:
        """Weights, and then a bias, that give about 1 or more on `firing`, and -1 or less on `silent`."""
        features = torch.cat([rows for rows, _ in (*firing, *silent)])
        costs = torch.cat([rows.new_full([len(rows)], weight) for rows, weight in (*firing, *silent)])
        signs = torch.where(torch.arange(len(costs)) < sum(len(rows) for rows, _ in firing), 1, -1).to(costs)
        rows = features * signs[:, None]
        normal = rows.new_zeros(rows.shape[1])

        def loss(candidate: Tensor) -> float:
            return float(candidate.square().sum() + costs @ (1 - rows @ candidate).clamp_min(0).square())

        inside = (signs > 0) | (features @ features[signs > 0].mean(0) > 0)
        for _ in range(_MOST_SOLVES):
            active = rows[inside]
            moments = active.T @ (active * costs[inside, None]) + torch.eye(len(normal), device=rows.device)
            step = torch.linalg.solve(moments, costs[inside] @ active) - normal
            # A full step can overshoot and cycle.
            normal = min((normal + step / 2**halvings for halvings in range(6)), key=loss)
            before, inside = inside, rows @ normal < 1
            if torch.equal(before, inside):
                break
        weight = self._whiten @ normal[:-1]
        return torch.cat([weight, _BIAS * normal[-1:] - weight @ self._mean])
