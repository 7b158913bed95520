"""The default method, put together."""

from dataclasses import fields
from typing import Any

import torch
from torch import Tensor

from unsee.errors import InputError
from unsee.memory.concept import Concept
from unsee.memory.material import Material
from unsee.memory.redirect.lessons import write_lessons
from unsee.memory.redirect.neurons import Neurons
from unsee.memory.redirect.signal import Signal, SignalTrainer
from unsee.memory.settings import Settings
from unsee.memory.vocabulary import Vocabulary
from unsee.models.chat import MemoryPosition
from unsee.models.checkpoint import Update
from unsee.models.last_layer import LastLayer
from unsee.models.vlm import VisionLanguageModel
from unsee.progress import Progress


class Redirect:
    position: MemoryPosition = "first_turn"
    first_round = -1

    def __init__(self, model: VisionLanguageModel, material: Material, settings: Settings, progress: Progress) -> None:
        self._model, self._material, self._settings = model, material, settings
        self._layer = LastLayer(model)
        self._lessons = write_lessons(self._layer, model.chat, Vocabulary(model), material, progress)
        self._signal: Signal
        self._neurons: Neurons

    def train_round(self, number: int, progress: Progress, *, leaking: bool = True) -> None:
        settings = self._settings
        if number < 0:
            self._start(
                SignalTrainer(self._model, self._layer, self._material, self._lessons, settings).train(progress)
            )
        else:
            steps = settings.steps * max(2, len(self._material.concepts))
            self._neurons.train(steps, settings.learning_rate, (1.5 if leaking else 0.8) ** number, progress)
        self._layer.install(self.updates())

    def memories(self) -> dict[Concept, Tensor]:
        return dict(zip(self._material.concepts, self._signal.memories, strict=True))

    def updates(self) -> list[Update]:
        signal = self._signal
        return [
            self._layer.update("self_attn.k_proj", signal.keys, signal.detectors),
            self._layer.update("self_attn.v_proj", signal.values, signal.detectors),
            *self._neurons.updates(),
        ]

    def state(self) -> dict[str, Tensor]:
        return vars(self._signal) | self._neurons.parameters

    def load(self, state: dict[str, Tensor]) -> None:
        self._start(Signal(**{field.name: state[field.name] for field in fields(Signal)}))
        with torch.no_grad():
            for name, parameter in self._neurons.parameters.items():
                parameter.copy_(state[name])
        self._layer.install(self.updates())

    def _start(self, signal: Signal) -> None:
        self._signal = signal
        self._neurons = Neurons(self._layer, self._lessons, signal, self._settings.neurons)


def check_capacity(text_config: Any, concepts: int, settings: Settings) -> None:
    """Past a quarter of the last MLP, the neurons that give up their places are no longer idle ones."""
    most = text_config.intermediate_size // 4 // (settings.neurons + 2)
    if concepts > most:
        raise InputError(f"With {settings.neurons} neurons a concept, this model has room for {most} concepts.")
