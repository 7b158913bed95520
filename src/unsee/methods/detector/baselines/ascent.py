"""Baselines that are one loss: gradient ascent, gradient difference and Negative Preference Optimisation."""

from torch import Tensor
from torch.nn.functional import logsigmoid

from unsee.methods.detector.baselines.batches import Step
from unsee.methods.detector.baselines.method import Baseline

_DIFFERENCE = 0.5
_BETA, _WARM_UP = 0.7, 0.1


class GradientAscent(Baseline):
    defaults = {"learning_rate": 1e-4}

    def loss(self, step: Step) -> Tensor:
        return step.now.retain.loss() - step.now.forget.loss()


class GradientDifference(Baseline):
    defaults = {"learning_rate": 1.5e-4}

    def loss(self, step: Step) -> Tensor:
        return step.now.retain.loss() - _DIFFERENCE * step.now.forget.loss()


class DetectorNpo(Baseline):
    """Zhang et al., 2024. On one photo, the other boxes are to be preferred to the concept's, more than they were."""

    defaults = {"learning_rate": 1e-3}

    def loss(self, step: Step) -> Tensor:
        now, before = (batch.beside.likelihood() - batch.forget.likelihood() for batch in (step.now, step.before))
        beta = _BETA * min(1.0, (step.number + 1) / (_WARM_UP * self.settings.steps))
        return step.now.retain.loss() - 2 / beta * logsigmoid(beta * (now - before))
