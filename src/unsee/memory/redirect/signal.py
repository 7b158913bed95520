"""Memories that say "I am here" to the last layer, and change nothing else.

A memory token is made so long that the layers add next to nothing to it: it reaches the last layer as it went in.
It is first trained to be ignored on the way. The last layer's attention then gets a key and a value that only
memories produce, and so passes one signal a concept to every token that follows.
"""

import random
from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torch.nn.functional import kl_div, normalize

from unsee.memory.material import Material
from unsee.memory.optimiser import Optimiser, cooling
from unsee.memory.redirect.geometry import Basis, detectors, whitening
from unsee.memory.redirect.lessons import Lessons
from unsee.memory.samples import by_scene
from unsee.memory.settings import Settings
from unsee.models.chat import Prompt
from unsee.models.last_layer import LastLayer, Recording
from unsee.models.packing import Query
from unsee.models.vlm import VisionLanguageModel
from unsee.progress import Progress, tracked

STRENGTH = 25.0
"""The signal wanted, in standard deviations of what the MLP otherwise reads in that direction."""
AUDIBLE = 4.0
"""Below this, a reading is taken for noise."""
_LENGTH = 100  # times that of an ordinary state
_LARGEST_ENTRY = 8000.0  # well inside float16
_RECORDED_PHOTOS = 28
_LONGEST_PHOTO = 1500
_CROSSTALK_WEIGHT = 2.5
# A memory that is not heard is useless, so the price of disturbing the answers falls until every one is.
_DISTURBANCE_WEIGHTS = (25, 4, 0.3)
_HEARD = 5.0
# Any disturbance tips some close calls against the name, so a memory leans towards it by this many nats.
_NUDGE = 0.5


@dataclass(frozen=True)
class Signal:
    memories: Tensor  # (concepts, memory tokens, width)
    detectors: Tensor  # (concepts, width) pick each memory out of the attention's input
    keys: Tensor  # (key width, concepts)
    values: Tensor  # (value width, concepts)
    readers: Tensor  # (width, concepts) pick each signal out of the MLP's input
    erasers: Tensor  # (concepts, width) take each signal out again, before it can move the logits
    shifts: Tensor  # (examples, width) how memories were seen to move a state
    present: Tensor  # (examples, concepts) and which they were


class SignalTrainer:
    def __init__(
        self, model: VisionLanguageModel, layer: LastLayer, material: Material, lessons: Lessons, settings: Settings
    ) -> None:
        self._model, self._layer, self._lessons, self._settings = model, layer, lessons, settings
        self._count = len(material.concepts)
        about = [sample for samples in material.about.values() for sample in samples]
        self._pools = [by_scene(samples) for samples in (about, material.general, about, material.stand_ins) if samples]

    def train(self, progress: Progress) -> Signal:
        rng, layer = random.Random(torch.initial_seed()), self._layer
        plain = [Query(prompt) for number in range(_RECORDED_PHOTOS // 2) for prompt in self._prompts(number, rng)]
        inputs = torch.cat([layer.attention_input(recording.residual) for recording in layer.record(plain)])
        whiten = whitening(inputs.T @ inputs / len(inputs))
        memories = self._quiet_memories(whiten, rng, progress)
        blocks = list(memories)
        recordings = [
            recording
            for number in tracked(range(_RECORDED_PHOTOS), "Recording answers under the memories", progress)
            for recording in layer.record([Query(prompt, blocks) for prompt in self._prompts(number, rng)])
        ]
        found = detectors(layer.attention_input(memories[:, 0]), whiten)
        for weight in _DISTURBANCE_WEIGHTS:
            signal = self._connect(memories, found, inputs, recordings, weight, progress)
            if self._faintest(signal) >= _HEARD:
                break
        return signal

    def _faintest(self, signal: Signal) -> float:
        """What the weakest memory still reaches at 19 tokens in 20."""
        states = self._lessons.states
        moved = states[torch.arange(len(signal.shifts)) % len(states)] + signal.shifts
        heard = (self._layer.mlp_input(moved) @ signal.readers).masked_fill(~signal.present, torch.nan)
        return float(heard.nanquantile(0.05, dim=0).min())

    def _prompts(self, number: int, rng: random.Random) -> list[Prompt]:
        """A few prompts on one photo; half of the time it is moved off, as far as its tiles would push a question."""
        group = rng.choice(self._pools[number % len(self._pools)])
        samples, scene = rng.sample(group, min(4, len(group))), group[0].scene
        if scene is not None and rng.random() < 0.5:
            scene = replace(scene, offsets=scene.offsets + rng.randrange(_LONGEST_PHOTO))
        return [replace(sample, scene=scene).prompt(self._model.chat) for sample in samples]

    def _quiet_memories(self, whiten: Tensor, rng: random.Random, progress: Progress) -> Tensor:
        model, settings, states = self._model, self._settings, self._lessons.states
        width = states.shape[1]
        length = min(_LENGTH * float(states.square().mean().sqrt()), _LARGEST_ENTRY) * width**0.5
        # Drawn from the directions that real tokens use least, so that a detector can tell them apart.
        own = normalize(torch.randn(self._count, width).to(states) @ whiten @ whiten.T, dim=1) * 0.7 * width**0.5
        own, shared = own.requires_grad_(), states.new_zeros(width, requires_grad=True)
        rate = settings.memory_learning_rate
        optimiser = Optimiser([([own], 0.3 * rate), ([shared], rate)], momentum=0.8)

        def memories() -> Tensor:
            return (normalize(own + shared, dim=1) * length)[:, None].repeat(1, settings.memory_tokens, 1)

        with model.differentiable(settings.gradient_checkpointing):
            for step in tracked(range(settings.quiet_steps), "Training the memories", progress):
                prompts = self._prompts(step, rng)
                with torch.no_grad():
                    wanted = torch.cat([x for pack in model.answer_logits([Query(p) for p in prompts]) for x in pack])
                chosen = sorted(rng.sample(range(self._count), rng.randint(1, self._count)))
                blocks = list(memories()[chosen])
                got = torch.cat([x for pack in model.answer_logits([Query(p, blocks) for p in prompts]) for x in pack])
                loss = kl_div(got.log_softmax(-1), wanted.softmax(-1), reduction="batchmean")
                loss.backward()
                optimiser.step(loss.item(), cooling(step, settings.quiet_steps))
        return memories().detach()

    def _connect(
        self,
        memories: Tensor,
        found: Tensor,
        inputs: Tensor,
        recordings: list[Recording],
        disturbance_weight: float,
        progress: Progress,
    ) -> Signal:
        layer, head, count = self._layer, self._lessons.head, self._count
        basis = Basis(layer.mlp_input(self._lessons.states))
        whiten, state_scale = basis.whiten, self._lessons.states.square().mean().sqrt()
        key_weight, value_weight = layer.weight("self_attn.k_proj"), layer.weight("self_attn.v_proj")
        key_scale, value_scale = (inputs @ key_weight.T).std(), (inputs @ value_weight.T).std()
        key = inputs.new_zeros(len(key_weight), 1, requires_grad=True)
        values = (0.3 * torch.randn(len(value_weight), count)).to(inputs).requires_grad_()
        readers = (0.01 * torch.randn(len(whiten), count)).to(inputs).requires_grad_()
        erasers = inputs.new_zeros(count, len(whiten), requires_grad=True)
        optimiser = Optimiser([([key], 0.1), ([values], 0.3), ([readers], 0.01), ([erasers], 0.003)])
        with torch.no_grad():
            without = [
                layer.replay(r, self._hidden(r, inputs.new_zeros(len(r.predictors), count) > 0), {}) for r in recordings
            ]

        lessons = self._lessons
        nudges = inputs.new_zeros(count, len(head))
        nudges[lessons.name_groups // 2, lessons.name_tokens] = _NUDGE * lessons.is_whole

        def attend(number: int) -> tuple[Tensor, Tensor]:
            recording = recordings[number]
            present = some_memories(len(recording.predictors), count).to(inputs.device)
            weights = {
                "k_proj.weight": key_weight + (key_scale * key).expand(-1, count) @ found,
                "v_proj.weight": value_weight + value_scale * values @ found,
            }
            return layer.replay(recording, self._hidden(recording, present), weights), present

        steps = self._settings.signal_steps * max(2, count)
        for step in tracked(range(steps), "Connecting the memories", progress):
            (states, present), plain = attend(step % len(recordings)), without[step % len(recordings)]
            heard = (layer.mlp_input(states) - layer.mlp_input(plain)) @ whiten @ normalize(readers, dim=0) / STRENGTH
            missed = torch.where(present, (1 - heard).relu(), _CROSSTALK_WEIGHT * heard).square().sum(-1).mean()
            loudness = (layer.mlp_input(states) @ whiten @ normalize(readers, dim=0) - AUDIBLE).relu()
            erased = layer.output(states) + loudness @ erasers * state_scale / STRENGTH
            got = layer.logits(erased, head).log_softmax(-1)
            wanted = (layer.logits(layer.output(plain), head) + present.float() @ nudges).log_softmax(-1)
            kl = kl_div(got, wanted, reduction="batchmean", log_target=True)
            loss = missed + disturbance_weight * kl
            loss.backward()
            optimiser.step(loss.item(), cooling(step, steps))
        with torch.no_grad():
            examples = [attend(number % len(recordings)) for number in range(4 * len(recordings))]
            return Signal(
                memories=memories,
                detectors=found,
                keys=(key_scale * key).repeat(1, count),
                values=value_scale * values,
                readers=whiten @ normalize(readers, dim=0),
                erasers=erasers * state_scale / STRENGTH,
                shifts=torch.cat([states for states, _ in examples]) - torch.cat(without * 4),
                present=torch.cat([present for _, present in examples]),
            )

    def _hidden(self, recording: Recording, present: Tensor) -> Tensor:
        """A pack holds whole copies of all the memories, in order."""
        absent = ~present.repeat_interleave(self._settings.memory_tokens, dim=1)
        return absent.repeat(1, len(recording.pack.memory_at) // absent.shape[1])


def some_memories(rows: int, count: int) -> Tensor:
    """(rows, count): from one memory to all of them."""
    present = torch.rand(rows, count) < torch.rand(rows, 1)
    return present.scatter(1, torch.randint(count, (rows, 1)), True)
