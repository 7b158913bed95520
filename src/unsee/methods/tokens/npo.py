"""Negative Preference Optimisation (Zhang et al., 2024) with a retain loss: a baseline.

It knows nothing of memories, so each is a soft prompt that is trained on the frozen result.
"""

from collections.abc import Sequence

import torch
from torch.nn.functional import logsigmoid

from unsee.concepts.samples import Sample
from unsee.methods.settings import Settings
from unsee.methods.tokens.data import TrainingSet
from unsee.methods.tokens.staged import Alternating
from unsee.models.vlm import VisionLanguageModel
from unsee.progress import Progress, tracked


def npo_loss(log_likelihoods: torch.Tensor, reference: torch.Tensor, beta: float) -> torch.Tensor:
    """Gradient ascent at first, which fades as an answer falls below its likelihood in the original."""
    return -2 / beta * logsigmoid(-beta * (log_likelihoods - reference)).mean()


class NegativePreference(Alternating):
    def __init__(self, model: VisionLanguageModel, data: TrainingSet, settings: Settings, progress: Progress) -> None:
        super().__init__(model, data, settings, progress)
        groups = [group for groups in self._about.values() for group in groups]
        with torch.no_grad():
            self._reference = {
                sample: likelihood
                for group in tracked(groups, "Recording the original's likelihoods", progress)
                for sample, likelihood in zip(group, -self._losses(group, reduction="sum"), strict=True)
            }

    def forget(self, samples: Sequence[Sample], others: Sequence[Sample]) -> None:
        reference = torch.stack([self._reference[sample] for sample in samples])
        loss = npo_loss(-self._losses(samples, reduction="sum"), reference, self._settings.npo_beta)
        self._descend(loss, others)
