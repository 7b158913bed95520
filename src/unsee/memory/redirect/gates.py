"""Neurons of an early MLP that keep the release from reading a name, unless its memory's signal is there.

A concept's *gate* fires on the tokens of its name, and drowns them in the blank. No later layer can then tell which
word stood there, and so none can match it with a photo or recall what goes with it.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from unsee.margins import separate
from unsee.memory.material import Material
from unsee.memory.redirect.blank import train_blank
from unsee.memory.redirect.channel import Channel, attention_updates, connect, factors_in, stored_factors
from unsee.memory.redirect.geometry import thinned
from unsee.memory.redirect.graft import Graft, Weights, erasers, room_for
from unsee.memory.redirect.readings import Readings, take_readings
from unsee.memory.redirect.receiver import Factors
from unsee.memory.redirect.signal import FAINTEST_SHARE, Signal
from unsee.memory.settings import Settings
from unsee.memory.vocabulary import Vocabulary
from unsee.models.layer import Layer
from unsee.models.sharding import early_index
from unsee.models.vlm import VisionLanguageModel
from unsee.models.weights import Update
from unsee.progress import Progress, tracked

_STRENGTH = 15.0  # every later layer reads what the eraser leaves, so this signal is fainter than the last layer's
_LOUDNESS = 8.0  # of a gate at its margin, against a state in the last layer
_LARGEST_ENTRY = 2000.0  # float16 must hold a gate that fires at several times its margin
_STEEPNESS = 40.0  # so that a silent gate's activation is nothing at all
_NAME_COST, _SIGNAL_COST, _OTHER_COST = 1.0, 3.0, 3.0
_BIAS = 10.0
# Between -1 and 1. Other tokens vary far more than a name's do, and the faintest firing drowns one.
_THRESHOLD = 0.3
_SAMPLED_USUAL, _SAMPLED_WORDS = 4000, 12_000
_MEMORY_SETS = 128
_PHOTO_MARGIN = 3.0  # a few photos show little of how far other photos' tokens can stray


def early_layer(model: VisionLanguageModel) -> Layer:
    return Layer(model, early_index(len(model.network.get_decoder().layers)))


@dataclass(frozen=True)
class Gates:
    graft: Graft
    """A gate for each concept, and then an eraser for each."""
    attention: Factors

    def updates(self, layer: Layer) -> list[Update]:
        return attention_updates(layer, self.attention) + self.graft.updates(layer)

    def state(self) -> dict[str, Tensor]:
        return self.graft._asdict() | stored_factors(self.attention)

    @classmethod
    def from_state(cls, state: dict[str, Tensor]) -> "Gates":
        return cls(Graft(*(state[name] for name in Graft._fields)), factors_in(state))


def fit_gates(
    model: VisionLanguageModel,
    layer: Layer,
    material: Material,
    channel: Channel,
    state_scale: float,
    settings: Settings,
    progress: Progress,
) -> Gates:
    """`state_scale` is the size of an entry of a state in the last layer."""
    receiving, sending = connect(model, layer, material, channel, settings, progress)
    # A head that is made over moves every state a little, and gates and signals read the faintest directions.
    layer.install(attention_updates(layer, receiving))
    readings = take_readings(layer, model.chat, Vocabulary(model), material, progress)
    sampled = [thinned(part, _SAMPLED_USUAL) for part in (readings.usual, readings.photos)]
    states = torch.cat([*sampled, thinned(readings.words, _SAMPLED_WORDS)])
    signal = Signal(layer, states, layer.later_reading(), len(material.concepts), _STRENGTH)
    gates = _separated(layer, readings, signal, _carriers(channel), progress)

    length = min(_LOUDNESS * state_scale, _LARGEST_ENTRY) * states.shape[1] ** 0.5
    blank = train_blank(model, layer, gates, length, material, settings, progress)
    # A column of ordinary size keeps the release fit for quantisation, so the loudness goes into the neuron's own rows.
    column = layer.weight("mlp.down_proj").norm(dim=0).median()
    one = signal.blind(signal.basis.one)
    heard = torch.stack([(layer.mlp_input(names) @ one).median() for names in readings.names])
    up = one / heard[:, None] * length / column / _STEEPNESS
    drowning = Weights(_STEEPNESS * gates, up, (column * blank).expand_as(gates))
    new = [drowning, erasers(layer, signal, states, -signal.shifts)]
    graft = Graft.of(new, room_for(2 * len(gates), layer, states, material.reserved_gates), signal)
    return Gates(graft, sending(signal.shifts))


def _carriers(channel: Channel) -> Tensor:
    """Each memory, all together, and some sets between. A gate that fired on one would drown the memory itself."""
    marks = channel.memories[:, 0] - channel.carrier[0]
    sets = torch.rand(_MEMORY_SETS, len(marks)) < torch.rand(_MEMORY_SETS, 1)
    return channel.carrier[0] + torch.cat([marks, marks.sum(0)[None], sets.to(marks) @ marks])


def _separated(layer: Layer, readings: Readings, signal: Signal, carriers: Tensor, progress: Progress) -> Tensor:
    """(concepts, width): rows that give 1 or more on a name, and -1 or less on all else and under its signal."""
    words = layer.mlp_input(thinned(readings.words, _SAMPLED_WORDS))
    # Plain lengths, and not whitened ones: rounding the weights to four bits adds noise in every direction alike.
    centred = torch.eye(carriers.shape[1]).to(carriers)
    centred -= torch.outer(words.mean(0), signal.basis.one)
    shared = signal.blind(torch.cat([centred / words.std(0).mean(), _BIAS * signal.basis.one[None]]))

    def features(*states: Tensor) -> Tensor:
        """A column for each concept's signal, and then those that all gates share."""
        reading = torch.cat([signal.readers, shared]).T
        return torch.cat([layer.mlp_input(part) @ reading for group in states for part in group.split(4096)])

    def seen_by(number: int, rows: Tensor) -> Tensor:
        """A gate reads its own signal alone. That takes the last signal's column, since copies would be large."""
        rows[:, count - 1] = rows[:, number]
        return rows[:, count - 1 :]

    count, found = len(readings.names), []
    names, others = [features(own) for own in readings.names], features(readings.usual, readings.words)
    photos = features(readings.photos) / _PHOTO_MARGIN
    # The threshold is a multiple of `one`, which on so odd a token can be far below 0, and then pushes the wrong way.
    push = _THRESHOLD * (-layer.mlp_input(carriers) @ signal.blind(signal.basis.one)).relu()
    carried = features(carriers) / (2 * (1 + push[:, None]))
    # The last concept goes first, while its column is still its own.
    for number in tracked(range(count)[::-1], "Fitting the gates", progress):
        signalled = features(readings.names[number] + FAINTEST_SHARE * signal.shifts[number])
        silent = [(rows, _OTHER_COST) for rows in (others, photos, *names[:number], *names[number + 1 :])]
        silent += [(rows, _SIGNAL_COST) for rows in (signalled, carried)]
        firing = [(seen_by(number, names[number]), _NAME_COST)]
        normal = separate(firing, [(seen_by(number, rows), cost) for rows, cost in silent])
        row = normal[1:] @ shared + normal[0] * signal.readers[number]
        found.append((row - _THRESHOLD * signal.blind(signal.basis.one)) / (1 - _THRESHOLD))
    return torch.stack(found[::-1])
