"""The way from a memory to its signal: the carrier, the marks, and the head that receives them."""

import random
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from unsee.memory.material import Material
from unsee.memory.redirect.carrier import MARK, train_carrier
from unsee.memory.redirect.receiver import Factors, Receiver
from unsee.memory.redirect.signal import Signal
from unsee.memory.samples import by_scene
from unsee.memory.settings import Settings
from unsee.models.chat import Prompt
from unsee.models.last_layer import LastLayer
from unsee.models.packing import Query
from unsee.models.vlm import VisionLanguageModel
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
        factors = {f"{name}.{side}": pair[side] for name, pair in self.attention.items() for side in (0, 1)}
        return {"carrier": self.carrier, "memories": self.memories} | factors

    @classmethod
    def from_state(cls, state: dict[str, Tensor]) -> "Channel":
        names = sorted(key.removesuffix(".0") for key in state if key.endswith("_proj.0"))
        return cls(state["carrier"], state["memories"], {n: (state[f"{n}.0"], state[f"{n}.1"]) for n in names})


def open_channel(
    model: VisionLanguageModel,
    layer: LastLayer,
    material: Material,
    signal: Signal,
    settings: Settings,
    progress: Progress,
) -> Channel:
    rng, shifts = random.Random(torch.initial_seed()), signal.shifts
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

    plain = [Query(prompt) for number in range(_RECORDED_PHOTOS) for prompt in prompts(number)]
    receiver = Receiver(layer, list(layer.record(plain)), len(shifts))
    # Drawn from the directions that real tokens use least, so that a detector can tell it from them.
    start = torch.randn(shifts.shape[1]).to(shifts) @ receiver.whiten @ receiver.whiten.T
    carrier = train_carrier(model, start, receiver.marks, signal.state_scale, prompts, settings, progress)
    memories = (carrier + MARK * carrier.norm() * receiver.marks)[:, None].repeat(1, settings.memory_tokens, 1)
    first = [memories[0]]
    marked = [
        recording
        for number in tracked(range(_RECORDED_PHOTOS), "Recording answers under a memory", progress)
        for recording in layer.record([Query(prompt, first) for prompt in prompts(number)])
    ]
    tuned = receiver.tune(carrier, marked, settings.signal_steps, progress)
    return Channel(carrier.repeat(settings.memory_tokens, 1), memories, receiver.sending(tuned, marked, shifts))
