"""Baselines that reconcile the forgetting gradient with the retaining one: GDR-GMA and MUNBa."""

from collections import deque
from collections.abc import Sequence

import torch
from torch import Tensor

from unsee.methods.detector.baselines.batches import Step
from unsee.methods.detector.baselines.method import Baseline

_STEEPNESS, _TOLERATED = 100.0, 0.02
_REMEMBERED = 8
_TINY = 1e-12


def rectified(gradient: Tensor, other: Tensor) -> Tensor:
    """Less the part of it that works against the other."""
    return gradient - (gradient * other).sum().clamp_max(0) / other.square().sum().clamp_min(_TINY) * other


class GdrGma(Baseline):
    """Lin et al., 2024. Conflicts are projected out, and forgetting gives way as soon as the retain loss rises."""

    defaults = {"learning_rate": 1.5e-4}

    def start(self, parameters: Sequence[Tensor], seed: int) -> None:
        super().start(parameters, seed)
        self._earlier: deque[list[Tensor]] = deque(maxlen=_REMEMBERED)

    def gradient(self, step: Step) -> list[Tensor]:
        forgetting, retaining = self.both_gradients(step.now)
        # A detector's loss is never near 0, as a classifier's is, so its rise is what counts.
        rise = (step.now.retain.loss() - step.before.retain.loss()).detach()
        share, mixed = torch.sigmoid(_STEEPNESS * (_TOLERATED - rise)), []
        for number, (own, rest) in enumerate(zip(forgetting, retaining, strict=True)):
            opposed = [old[number] for old in self._earlier if (old[number] * own).sum() < 0]
            agreed = rectified(own, sum(opposed, torch.zeros_like(own)))
            mixed.append(torch.lerp(rectified(rest, own), rectified(agreed, rest), share))
        self._earlier.append(forgetting)
        return mixed


def bargained(gradients: Tensor) -> Tensor:
    """The weights α of two rows G for which G·Gᵀ·α = 1 / α, which is Nash's solution."""
    cosine = torch.cosine_similarity(gradients[0], gradients[1], dim=0, eps=_TINY)
    return 1 / (gradients.norm(dim=1) * (1 + cosine).clamp_min(1e-6).sqrt()).clamp_min(_TINY)


class Munba(Baseline):
    """Wu and Harandi, 2025. Forgetting and retaining bargain over each step."""

    defaults = {"learning_rate": 1.5e-4}

    def gradient(self, step: Step) -> list[Tensor]:
        players = self.both_gradients(step.now)
        weights = bargained(torch.stack([torch.cat([part.flatten() for part in player]) for player in players]))
        return [weights[0] * own + weights[1] * rest for own, rest in zip(*players, strict=True)]
