"""The baselines' loop. A baseline overrides `loss`, or else `gradient`.

Each concept has a LoRA of its own. They take turns, with all attached, so that the retain loss sees their sum, as it
would see one joint LoRA.
"""

import copy
import random
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from typing import ClassVar

import torch
from torch import Tensor

from unsee.concepts.detector.target import Target
from unsee.memory import WeightMemory
from unsee.methods.detector.base import DetectorTask, LoraMethod, trainable_layers
from unsee.methods.detector.baselines.batches import Step, TrainingBatch, TrainingData, gradient_of
from unsee.methods.detector.splits import Splits, contrasting_photos
from unsee.models.detectors.base import Detector
from unsee.models.hooks import memoised
from unsee.models.lora import Lora
from unsee.models.optimiser import Optimiser, lr_decay
from unsee.models.weights import undoing
from unsee.progress import Progress, tracked


class Baseline(LoraMethod):
    edits_text: ClassVar[bool] = True

    @property
    def protects_by(self) -> str:
        return "By a retain loss"

    def start(self, parameters: Sequence[Tensor], seed: int) -> None:
        """On a copy for each concept, which keeps that concept's state between steps."""
        self.parameters, self.seed = parameters, seed

    def loss(self, step: Step) -> Tensor:
        raise NotImplementedError

    def gradient(self, step: Step) -> list[Tensor]:
        """What the optimiser descends."""
        return gradient_of(self.loss(step), self.parameters)

    def both_gradients(self, batch: TrainingBatch) -> tuple[list[Tensor], list[Tensor]]:
        """Descending the first forgets, and descending the second retains."""
        return gradient_of(-batch.forget.loss(), self.parameters), gradient_of(batch.retain.loss(), self.parameters)

    def finish(self) -> None:
        """After the last step."""

    def with_retain_set(self, original: Detector, splits: Splits) -> Splits:
        others = contrasting_photos(original, splits, self.settings.retained_photos)
        return replace(splits, spare=others, protected=[each.photo for each in others])

    def forget(self, original: Detector, task: DetectorTask, progress: Progress) -> dict[Target, WeightMemory]:
        settings, targets, rng = self.settings, list(task.splits.training), random.Random(task.seed)
        layers = trainable_layers(original, settings.scope - 1)
        names = [name for name in layers if self.edits_text or not original.reads_text_alone(name)]
        with memoised(original.frozen_text_layers(names)), ExitStack() as stack:
            data = TrainingData(original, task.splits, settings.scope - 1, progress)
            loras = [Lora(original.network, names, settings.rank) for _ in targets]
            stack.callback(loras[0].remove)
            learners = [copy.copy(self) for _ in targets]
            for number, (lora, learner) in enumerate(zip(loras, learners, strict=True)):
                lora.start(task.seed + number)
                learner.start(lora.parameters, task.seed)
            optimisers = [Optimiser([(lora.parameters, settings.learning_rate)]) for lora in loras]
            for turn in tracked(range(settings.steps * len(targets)), f"Training {self.name}", progress):
                number, which = divmod(turn, len(targets))
                target, own = targets[which], task.splits.training[targets[which]]
                photos = own[number % len(own)], rng.choice(data.retained)
                with torch.enable_grad():
                    prompt = original.read(data.queries)
                    now = data.batch(target, *photos, {p: original.predict(data.views[p], prompt) for p in photos})
                    gradient = learners[which].gradient(Step(number, now, data.batch(target, *photos, data.unedited)))
                for parameter, part in zip(learners[which].parameters, gradient, strict=True):
                    parameter.grad = part.clone()
                optimisers[which].step(0.0, lr_decay(number, settings.steps))
            for learner in learners:
                learner.finish()
            return {target: WeightMemory(undoing(lora.updates())) for target, lora in zip(targets, loras, strict=True)}
