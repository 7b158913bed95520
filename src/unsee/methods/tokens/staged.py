"""The baselines of Knowledge Externalization. Unlike DSM, they train each memory on weights that stay as they are."""

import random

import torch

from unsee.methods.tokens.data import TrainingSet
from unsee.methods.tokens.dsm import Dsm
from unsee.methods.tokens.trainer import DualStream, TokenSettings, draw
from unsee.models.optimiser import Optimiser
from unsee.models.vlm import VisionLanguageModel
from unsee.progress import Progress, tracked


class Alternating(DualStream):
    """AT: each round forgets, and then trains the memories."""

    def __init__(
        self, model: VisionLanguageModel, data: TrainingSet, settings: TokenSettings, progress: Progress
    ) -> None:
        super().__init__(model, data, settings, progress)
        self._optimisers["recovery"] = Optimiser([(list(self._memories.values()), self._memory_rate)])

    def train_round(self, number: int, progress: Progress) -> None:
        rng, (forgetting, recovering) = random.Random(torch.initial_seed()), self._steps_in(number)
        with self._model.differentiable(self._settings.gradient_checkpointing):
            for concept in tracked(self._concepts * forgetting, f"Training, round {max(0, number) + 1}", progress):
                self.forget(draw(self._about[concept], rng), draw(self._other, rng))
            for concept in tracked(self._concepts * recovering, f"Training the memories, round {number + 1}", progress):
                loss = self._losses(draw(self._about[concept], rng), self._memories[concept]).mean()
                loss.backward(inputs=[self._memories[concept]])
                self._optimisers["recovery"].step(loss.item())

    def _steps_in(self, number: int) -> tuple[int, int]:
        """Of forgetting and of recovery, for each concept."""
        return self._settings.steps, self._settings.steps


class Sequential(Alternating):
    """SFR: all the forgetting comes first."""

    first_round = -1

    def _steps_in(self, number: int) -> tuple[int, int]:
        return (self._settings.steps * self._settings.rounds, 0) if number < 0 else (0, self._settings.steps)


class At(Dsm):
    trainer = Alternating


class Sfr(Dsm):
    trainer = Sequential
