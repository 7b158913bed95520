"""Baselines that weigh each parameter by its gradients: MultiDelete, SalUn and influence functions."""

import random
from collections.abc import Sequence

import torch
from torch import Tensor

from unsee.methods.detector.baselines.batches import Step, gradient_of
from unsee.methods.detector.baselines.method import Baseline

_RATIO, _MASK_EVERY = 1.5, 100
_GATHERING_STEPS = 4
_DAMPING = 0.1


def _added(totals: Sequence[Tensor], parts: Sequence[Tensor], power: int = 1) -> list[Tensor]:
    return [total + part**power for total, part in zip(totals, parts, strict=True)]


class _Gathering(Baseline):
    def start(self, parameters: Sequence[Tensor], seed: int) -> None:
        super().start(parameters, seed)
        self.zeros = [torch.zeros_like(parameter) for parameter in self.parameters]
        self.on_forgetting = self.on_retaining = self.masks = self.zeros

    def masked(self, gradient: Sequence[Tensor]) -> list[Tensor]:
        return [part * mask for part, mask in zip(gradient, self.masks, strict=True)]


class MultiDelete(_Gathering):
    """Ascent on those parameters alone whose Fisher information is mostly about the concept."""

    defaults = {"learning_rate": 1.5e-4}

    def gradient(self, step: Step) -> list[Tensor]:
        forgetting, retaining = self.both_gradients(step.now)
        self.on_forgetting = _added(self.on_forgetting, forgetting, 2)
        self.on_retaining = _added(self.on_retaining, retaining, 2)
        if step.number % _MASK_EVERY == _GATHERING_STEPS - 1:
            self.masks = [own >= _RATIO * rest for own, rest in zip(self.on_forgetting, self.on_retaining, strict=True)]
            self.on_forgetting = self.on_retaining = self.zeros
        return self.masked(_added(forgetting, retaining))


class SalUn(_Gathering):
    """Fan et al., 2024. The concept's boxes get a random class, and only the most salient half of the weights learn."""

    defaults = {"learning_rate": 3e-4}

    def gradient(self, step: Step) -> list[Tensor]:
        batch = step.now
        if step.number < _GATHERING_STEPS:
            self.on_forgetting = _added(self.on_forgetting, gradient_of(batch.forget.loss(), self.parameters))
            saliency = torch.cat([total.abs().flatten() for total in self.on_forgetting])
            bar = saliency[saliency > 0].median()
            # A LoRA's first factor has no gradient until its second has moved, and so no saliency to go by.
            self.masks = [(total.abs() > bar) | ~total.any() for total in self.on_forgetting]
            return self.zeros
        column = random.Random(f"{self.seed} {step.number}").choice(batch.retain.asked)
        return self.masked(gradient_of(batch.forget.relabelled(column).loss() + batch.retain.loss(), self.parameters))


class Influence(_Gathering):
    """Koh and Liang, 2017. The steps only gather a gradient and a diagonal curvature, for one Newton step."""

    defaults = {"learning_rate": 3e-4}

    def gradient(self, step: Step) -> list[Tensor]:
        forgetting, retaining = self.both_gradients(step.now)
        self.on_forgetting = _added(self.on_forgetting, forgetting)
        self.on_retaining = _added(self.on_retaining, retaining, 2)
        return self.zeros

    @torch.no_grad()
    def finish(self) -> None:
        damping = _DAMPING * torch.cat([part.flatten() for part in self.on_retaining]).mean().clamp_min(1e-30)
        newton = [slope / (curve + damping) for slope, curve in zip(self.on_forgetting, self.on_retaining, strict=True)]
        # The number of the original's training photos is unknown, so the step's length is a setting.
        length = torch.cat([part.flatten() for part in newton]).square().mean().sqrt().clamp_min(1e-30)
        for parameter, part in zip(self.parameters, newton, strict=True):
            parameter -= self.settings.learning_rate * self.settings.steps**0.5 * part / length
