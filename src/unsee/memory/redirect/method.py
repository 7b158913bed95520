"""The default method, put together."""

from collections.abc import Collection
from typing import Any

import torch
from torch import Tensor

from unsee.errors import InputError
from unsee.memory.concept import Concept
from unsee.memory.material import Material
from unsee.memory.redirect.channel import Channel, attention_updates, open_channel
from unsee.memory.redirect.gates import Gates, early_layer, fit_gates
from unsee.memory.redirect.lessons import write_lessons
from unsee.memory.redirect.neurons import FIXED_NEURONS, Neurons
from unsee.memory.redirect.receiver import RESERVED_VALUES
from unsee.memory.redirect.signal import Signal
from unsee.memory.residue import Residue
from unsee.memory.settings import Settings
from unsee.memory.tokens import Memory
from unsee.memory.vocabulary import Vocabulary
from unsee.models.layer import Layer
from unsee.models.vlm import VisionLanguageModel
from unsee.models.weights import Update
from unsee.progress import Progress

_FIRMER, _GENTLER = 2.0, 0.8
_FEWEST_NEURONS, _MOST_NEURONS, _NEURONS_IN_ALL = 4, 8, 80
_GATES = "gates/"


class Redirect:
    first_round, converges = -1, True

    def __init__(self, model: VisionLanguageModel, material: Material, settings: Settings, progress: Progress) -> None:
        self._model, self._material, self._settings = model, material, settings
        self._layer, self._early = Layer(model), early_layer(model)
        lessons = write_lessons(self._layer, model.chat, Vocabulary(model), material, progress)
        moving = torch.cov(self._layer.readout(lessons.head).T)
        self._signal = Signal(self._layer, lessons.states, moving, len(material.concepts))
        each = _neurons_each(len(material.concepts), settings)
        self._neurons = Neurons(self._layer, lessons, self._signal, each, material.reserved_neurons)
        self._firmness = lessons.states.new_ones(len(material.concepts))
        self._channel: Channel
        self._gates: Gates | None = None

    def train_round(self, number: int, progress: Progress, leaking: Collection[Concept] = ()) -> None:
        settings, concepts = self._settings, self._material.concepts
        if number < 0:
            model, material, scale = self._model, self._material, self._signal.state_scale
            self._channel = open_channel(model, self._layer, material, self._signal, settings, progress)
            if settings.gates:
                self._gates = fit_gates(model, self._early, material, self._channel, scale, settings, progress)
            return
        pupils = torch.tensor([concept in (leaking or concepts) for concept in concepts])
        if number > 0:
            self._firmness[pupils] *= _FIRMER if leaking else _GENTLER
        steps = settings.steps * max(2, int(pupils.sum()))
        self._neurons.train(steps, settings.learning_rate, self._firmness, pupils, progress)
        self._install()

    def memories(self) -> dict[Concept, Memory]:
        pairs = zip(self._material.concepts, self._channel.memories, strict=True)
        return {concept: Memory(tokens, "first_turn", self._channel.carrier) for concept, tokens in pairs}

    def updates(self) -> list[Update]:
        return self._early_updates() + self._last_updates()

    def residues(self) -> dict[Concept, Residue]:
        graft, found = self._neurons.graft(), {}
        for number, concept in enumerate(self._material.concepts):
            last, neurons = graft.share(self._layer, self._neurons.rows_of(number))
            early, gates = self._gates.graft.share(self._early, [number]) if self._gates else ([], [])
            found[concept] = Residue(early + last, neurons, gates)
        return found

    def state(self) -> dict[str, Tensor]:
        gates = {_GATES + name: value for name, value in self._gates.state().items()} if self._gates else {}
        return self._channel.state() | self._neurons.parameters | gates | {"firmness": self._firmness}

    def load(self, state: dict[str, Tensor]) -> None:
        gates = {name.removeprefix(_GATES): value for name, value in state.items() if name.startswith(_GATES)}
        self._channel = Channel.from_state({name: v for name, v in state.items() if not name.startswith(_GATES)})
        self._gates, self._firmness = Gates.from_state(gates) if gates else None, state["firmness"].clone()
        with torch.no_grad():
            for name, parameter in self._neurons.parameters.items():
                parameter.copy_(state[name])
        self._install()

    def _install(self) -> None:
        self._early.install(self._early_updates())
        self._layer.install(self._last_updates())

    def _early_updates(self) -> list[Update]:
        return self._gates.updates(self._early) if self._gates else []

    def _last_updates(self) -> list[Update]:
        return attention_updates(self._layer, self._channel.attention) + self._neurons.graft().updates(self._layer)


def check_capacity(text_config: Any, concepts: int, settings: Settings) -> None:
    head_size = getattr(text_config, "head_dim", None) or text_config.hidden_size // text_config.num_attention_heads
    # Past a quarter of the last MLP, the neurons that give up their places are no longer idle ones.
    each = _neurons_each(concepts, settings)
    most = min(text_config.intermediate_size // 4 // (each + FIXED_NEURONS), head_size - RESERVED_VALUES)
    if concepts > most:
        raise InputError(f"With {each} neurons a concept, this model has room for {most} concepts.")


def _neurons_each(concepts: int, settings: Settings) -> int:
    """Fewer when there are many concepts, since each further neuron that makes way is missed more than the last."""
    return settings.neurons or max(_FEWEST_NEURONS, min(_MOST_NEURONS, _NEURONS_IN_ALL // concepts))
