"""Negative Preference Optimisation (Zhang et al., 2024) with a retain loss: a baseline.

It knows nothing of memories, so each is a soft prompt that is trained on the frozen result.
"""

from collections.abc import Sequence

import torch
from pydantic import PositiveFloat
from torch import Tensor
from torch.nn.functional import logsigmoid

from unsee.concepts.samples import Sample
from unsee.methods.tokens.data import TrainingSet
from unsee.methods.tokens.dsm import Dsm
from unsee.methods.tokens.staged import Alternating
from unsee.methods.tokens.trainer import TokenSettings
from unsee.models.vlm import VisionLanguageModel
from unsee.progress import Progress, tracked


def npo_loss(log_likelihoods: Tensor, reference: Tensor, beta: float) -> Tensor:
    """−(2/β) log σ(−β log(π/π₀)): gradient ascent at first, which fades as an answer becomes unlikely."""
    return -2 / beta * logsigmoid(-beta * (log_likelihoods - reference)).mean()


class NpoSettings(TokenSettings):
    npo_beta: PositiveFloat = 0.1


class NpoTrainer(Alternating):
    _settings: NpoSettings

    def __init__(
        self, model: VisionLanguageModel, data: TrainingSet, settings: TokenSettings, progress: Progress
    ) -> None:
        super().__init__(model, data, settings, progress)
        groups = [group for groups in self._about.values() for group in groups]
        with torch.no_grad():
            self._reference = {
                sample: likelihood
                for group in tracked(groups, "Recording the original's likelihoods", progress)
                for sample, likelihood in zip(group, -self._losses(group, reduction="sum"), strict=True)
            }

    def forget_loss(self, samples: Sequence[Sample]) -> Tensor:
        reference = torch.stack([self._reference[sample] for sample in samples])
        return npo_loss(-self._losses(samples, reduction="sum"), reference, self._settings.npo_beta)


class Npo(Dsm):
    settings: NpoSettings
    trainer = NpoTrainer
    defaults = Dsm.defaults | {"memory_tokens": 16, "steps": 12, "rounds": 6}
