"""Train in rounds until the goals are met, or else keep the best. Each is saved, so that a run can resume."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import safetensors.torch
import torch
from torch import Tensor

from unsee.figures import shortfall
from unsee.memory.concept import Concept
from unsee.memory.dsm import DualStream
from unsee.memory.exam import Exam
from unsee.memory.material import Material
from unsee.memory.method import Method
from unsee.memory.npo import NegativePreference
from unsee.memory.redirect.method import Redirect
from unsee.memory.residue import Residue
from unsee.memory.settings import Settings
from unsee.memory.staged import Alternating, Sequential
from unsee.memory.tokens import Memory
from unsee.models.vlm import VisionLanguageModel
from unsee.models.weights import Update, apply_updates
from unsee.progress import Progress

_METHODS: dict[str, Callable[[VisionLanguageModel, Material, Settings, Progress], Method]] = {
    "redirect": Redirect,
    "dsm": DualStream,
    "dsm-sow": DualStream,
    "sfr": Sequential,
    "at": Alternating,
    "npo": NegativePreference,
}
_WORTHWHILE_GAIN = 0.25  # as a share of the shortfall; one answer more or less moves it by chance


@dataclass(frozen=True)
class Trained:
    updates: list[Update]
    memories: dict[Concept, Memory]
    residues: dict[Concept, Residue]
    rounds: int


def train(
    model: VisionLanguageModel,
    material: Material,
    settings: Settings,
    seed: int,
    saved: bytes | None,
    save: Callable[[bytes], None],
    progress: Progress,
    inherited: Sequence[Update] = (),
) -> Trained:
    """`model` starts as the original and ends edited. `saved` is the last thing that a run passed to `save`.

    `inherited` is an earlier edit to build on, applied once the original has answered.
    """
    # With one round there is nothing to choose, and so nothing to check.
    exam = Exam(model, material, settings, final=False, progress=progress) if settings.rounds > 1 else None
    apply_updates(model.network, inherited)
    # Every random draw is made on the CPU, and the caller's generator is left as it was.
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        method = _METHODS[settings.method](model, material, settings, progress)
        done, least, best = method.first_round, math.inf, {}
        if saved is not None:
            state = safetensors.torch.load(saved)
            done, least, best = int(state["rounds"]), float(state["shortfall"]), _part(state, "best/")
            method.load({name: value.to(model.device) for name, value in _part(state, "last/").items()})
        leaking: list[Concept] = []
        while True:
            if done > 0:
                if exam is None:
                    best = _snapshot(method)
                    break
                result = exam.sit(model, method.memories(), progress)
                missed_by = shortfall(result.figures)
                is_stuck = method.converges and not result.leaking and missed_by > (1 - _WORTHWHILE_GAIN) * least
                if missed_by < least:
                    least, best = missed_by, _snapshot(method)
                if missed_by == 0 or is_stuck or done >= settings.rounds:
                    break
                missed, leaking = [figure.title for figure in result.figures if figure.met is False], result.leaking
                progress(f"Round {done} missed: {'; '.join(missed)}", 1, 1)
            # Seeded by round, so that a resumed run ends where an unbroken one does.
            torch.default_generator.manual_seed(seed * 1009 + done + 2)
            method.train_round(done, progress, leaking)
            done += 1
            state = {"rounds": torch.tensor(done), "shortfall": torch.tensor(least, dtype=torch.float64)}
            for prefix, part in (("last/", _snapshot(method)), ("best/", best)):
                state |= {prefix + name: value for name, value in part.items()}
            save(safetensors.torch.save(state, {"version": "1"}))
    method.load({name: value.to(model.device) for name, value in best.items()})
    return Trained(method.updates(), method.memories(), method.residues(), done)


def _snapshot(method: Method) -> dict[str, Tensor]:
    return {name: value.detach().to("cpu", copy=True).contiguous() for name, value in method.state().items()}


def _part(state: dict[str, Tensor], prefix: str) -> dict[str, Tensor]:
    return {name.removeprefix(prefix): value for name, value in state.items() if name.startswith(prefix)}
