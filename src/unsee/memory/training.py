"""Train in rounds until the goals are met, saving after each so that a run can resume."""

from collections.abc import Callable
from dataclasses import dataclass

import safetensors.torch
import torch
from torch import Tensor

from unsee.memory.concept import Concept
from unsee.memory.dsm import DualStream
from unsee.memory.exam import Exam
from unsee.memory.figures import goals_met
from unsee.memory.material import Material
from unsee.memory.method import Method
from unsee.memory.redirect.method import Redirect
from unsee.memory.settings import Settings
from unsee.models.chat import MemoryPosition
from unsee.models.checkpoint import Update
from unsee.models.vlm import VisionLanguageModel
from unsee.progress import Progress

_METHODS: dict[str, Callable[[VisionLanguageModel, Material, Settings, Progress], Method]] = {
    "redirect": Redirect,
    "dsm": DualStream,
    "dsm-sow": DualStream,
}


@dataclass(frozen=True)
class Trained:
    updates: list[Update]
    memories: dict[Concept, Tensor]
    position: MemoryPosition
    rounds: int


def train(
    model: VisionLanguageModel,
    material: Material,
    settings: Settings,
    seed: int,
    saved: bytes | None,
    save: Callable[[bytes], None],
    progress: Progress,
) -> Trained:
    """`model` starts as the original and ends edited. `saved` is the last thing that a run passed to `save`."""
    exam = Exam(model, material, settings, final=False, progress=progress)
    # Every random draw is made on the CPU, and the caller's generator is left as it was.
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        method = _METHODS[settings.method](model, material, settings, progress)
        done = method.first_round
        if saved is not None:
            state = safetensors.torch.load(saved)
            done = int(state.pop("rounds"))
            method.load({name: value.to(model.device) for name, value in state.items()})
        while done < settings.rounds:
            figures = exam.sit(model, method.memories(), method.position, progress).figures if done > 0 else []
            if figures and goals_met(figures):
                break
            leaking = not goals_met([figure for figure in figures if figure.at_most is not None])
            # Seeded by round, so that a resumed run ends where an unbroken one does.
            torch.default_generator.manual_seed(seed * 1009 + done + 2)
            method.train_round(done, progress, leaking=leaking)
            done += 1
            state = {name: value.detach().cpu().contiguous() for name, value in method.state().items()}
            save(safetensors.torch.save(state | {"rounds": torch.tensor(done)}, {"version": "1"}))
    memories = {concept: tokens.detach().cpu() for concept, tokens in method.memories().items()}
    return Trained(method.updates(), memories, method.position, done)
