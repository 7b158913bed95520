"""DSM with Soft Orthogonal Weighting: equations 6 to 8 of Knowledge Externalization."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from pydantic import Field
from torch import Tensor

from unsee.concepts.concept import Concept
from unsee.methods.tokens.dsm import Dsm
from unsee.methods.tokens.trainer import DualStream, TokenSettings


def overlap(gradient: Tensor, history: Sequence[Tensor]) -> float:
    """s = |cos(g, Σ ‖gⱼ‖ gⱼ)|. Equation 6 also divides by the sum of the norms, which a cosine cannot see."""
    composite = torch.stack([other.norm() * other for other in history]).sum(0)
    return float(torch.cosine_similarity(gradient, composite, dim=0, eps=1e-30).abs())


def sow_weight(gradient: Tensor, history: Sequence[Tensor], strength: float) -> float:
    """w = exp(−λ(s + 1)), on one concept's recovery update, given the other concepts' latest recovery gradients."""
    return math.exp(-strength * (overlap(gradient, history) + 1)) if history else 1.0


class SowSettings(TokenSettings):
    sow_lambda: float = Field(0.5, ge=0)


class SowTrainer(DualStream):
    _settings: SowSettings

    def __init__(self, *given: Any) -> None:
        super().__init__(*given)
        self._history: dict[str, Tensor] = {}

    def recovery_weight(self, concept: Concept) -> float:
        key, gradient = f"history.{self._concepts.index(concept)}", self.lora.gradient()
        others = [self._history[other] for other in sorted(self._history) if other != key]
        self._history[key] = gradient
        return sow_weight(gradient, others, self._settings.sow_lambda)

    def state(self) -> dict[str, Tensor]:
        return super().state() | self._history

    def load(self, state: dict[str, Tensor]) -> None:
        super().load(state)
        self._history = {key: gradient.cpu() for key, gradient in state.items() if key.startswith("history.")}


class DsmSow(Dsm):
    settings: SowSettings
    trainer = SowTrainer
