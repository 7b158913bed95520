"""The way from a memory to its signal: the carrier, the marks, and the head that receives them."""

import random
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import torch
from torch import Tensor

from unsee.memory.material import Material
from unsee.memory.redirect.carrier import MARK, train_carrier
from unsee.memory.redirect.receiver import Factors, Receiver
from unsee.memory.redirect.signal import Signal
from unsee.memory.samples import by_scene
from unsee.memory.settings import Settings
from unsee.models.chat import Prompt
from unsee.models.layer import Layer, Recording
from unsee.models.packing import Query
from unsee.models.vlm import VisionLanguageModel
from unsee.models.weights import Update, flattened, unflattened
from unsee.progress import Progress, tracked

_RECORDED_PHOTOS = 16
_FARTHEST_QUESTION = 4096


@dataclass(frozen=True)
class Channel:
    """The memories, and the edit to the attention that turns them into signals."""

    carrier: Tensor  # (memory tokens, width)
    memories: Tensor  # (concepts, memory tokens, width)
    attention: Factors

    def state(self) -> dict[str, Tensor]:
        return {"carrier": self.carrier, "memories": self.memories} | stored_factors(self.attention)

    @classmethod
    def from_state(cls, state: dict[str, Tensor]) -> "Channel":
        return cls(state["carrier"], state["memories"], factors_in(state))


def stored_factors(factors: Factors) -> dict[str, Tensor]:
    return flattened((name, *pair) for name, pair in factors.items())


def attention_updates(layer: Layer, factors: Factors) -> list[Update]:
    return [layer.update(f"self_attn.{name}", *pair) for name, pair in factors.items()]


def factors_in(state: dict[str, Tensor]) -> Factors:
    return {name: (left, right) for name, left, right in unflattened({k: v for k, v in state.items() if "_proj." in k})}


def open_channel(
    model: VisionLanguageModel,
    layer: Layer,
    material: Material,
    signal: Signal,
    settings: Settings,
    progress: Progress,
) -> Channel:
    prompts, shifts = _prompts(model, material), signal.shifts
    receiver = _receiver(layer, prompts)
    marks, readers = receiver.choose_marks(len(shifts))
    # Drawn from the directions that real tokens use least, so that a detector can tell it from them.
    start = torch.randn(shifts.shape[1]).to(shifts) @ receiver.whiten @ receiver.whiten.T
    heard = [prompt for number in range(_RECORDED_PHOTOS // 2) for prompt in prompts(number)]
    carrier = train_carrier(model, start, marks, signal.state_scale, heard, settings, progress)
    memories = (carrier + MARK * carrier.norm() * marks)[:, None].repeat(1, settings.memory_tokens, 1)
    marked = _marked(layer, prompts, memories[0], progress)
    tuned = receiver.tune(carrier, memories[:, 0] - carrier, marked, settings.signal_steps, progress)
    return Channel(
        carrier.repeat(settings.memory_tokens, 1), memories, receiver.sending(tuned, marked, readers, shifts)
    )


def connect(
    model: VisionLanguageModel,
    layer: Layer,
    material: Material,
    channel: Channel,
    settings: Settings,
    progress: Progress,
) -> tuple[Factors, Callable[[Tensor], Factors]]:
    """Have a head of a further layer receive the same memories: the edit, and what makes it send given shifts."""
    prompts, carrier = _prompts(model, material), channel.carrier[0]
    receiver, marked = _receiver(layer, prompts), _marked(layer, prompts, channel.memories[0], progress)
    marks = channel.memories[:, 0] - carrier
    tuned = receiver.tune(carrier, marks, marked, settings.signal_steps, progress)
    return tuned, partial(receiver.sending, tuned, marked, receiver.readers_for(marks, carrier))


def _receiver(layer: Layer, prompts: Callable[[int], list[Prompt]]) -> Receiver:
    plain = [Query(prompt) for number in range(_RECORDED_PHOTOS) for prompt in prompts(number)]
    return Receiver(layer, list(layer.record(plain)))


def _marked(
    layer: Layer, prompts: Callable[[int], list[Prompt]], memory: Tensor, progress: Progress
) -> list[Recording]:
    return [
        recording
        for number in tracked(range(_RECORDED_PHOTOS), "Recording answers under a memory", progress)
        for recording in layer.record([Query(prompt, [memory]) for prompt in prompts(number)])
    ]


def _prompts(model: VisionLanguageModel, material: Material) -> Callable[[int], list[Prompt]]:
    rng = random.Random(torch.initial_seed())
    about = [sample for samples in material.about.values() for sample in samples]
    pools = [by_scene(samples) for samples in (about, material.general, about, material.stand_ins) if samples]

    def prompts(number: int) -> list[Prompt]:
        """A few on one photo. Half of the time it is moved off, as tiles or a long talk would move a question."""
        group = rng.choice(pools[number % len(pools)])
        samples, scene = rng.sample(group, min(4, len(group))), group[0].scene
        if scene is not None and rng.random() < 0.5:
            farthest = min(model.chat.context_length, _FARTHEST_QUESTION)
            scene = replace(scene, offsets=scene.offsets + int(farthest * rng.random() ** 2))
        return [replace(sample, scene=scene).prompt(model.chat) for sample in samples]

    return prompts
