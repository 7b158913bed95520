"""Train in rounds until the goals are met, or else keep the best. Each is saved, so that a run can resume."""

import math

import safetensors.torch
import torch
from torch import Tensor

from unsee.methods.base import Task, Trained
from unsee.methods.tokens.data import TrainingSet
from unsee.methods.tokens.stopping import StoppingRule
from unsee.methods.tokens.trainer import DualStream, TokenSettings
from unsee.models.vlm import VisionLanguageModel
from unsee.models.weights import apply_updates
from unsee.progress import Progress
from unsee.report import shortfall


def train(
    kind: type[DualStream],
    model: VisionLanguageModel,
    data: TrainingSet,
    task: Task,
    settings: TokenSettings,
    progress: Progress,
) -> Trained:
    """`model` starts as the original and ends edited."""
    # With one round there is nothing to choose, and so nothing to check.
    rule = StoppingRule(model, data, settings) if settings.rounds > 1 else None
    apply_updates(model.network, task.inherited)
    # Every random draw is made on the CPU, and the caller's generator is left as it was.
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(task.seed)
        trainer = kind(model, data, settings, progress)
        done, least, best = trainer.first_round, math.inf, {}
        if task.saved is not None:
            state = safetensors.torch.load(task.saved)
            done, least, best = int(state["rounds"]), float(state["shortfall"]), _part(state, "best/")
            trainer.load({name: value.to(model.device) for name, value in _part(state, "last/").items()})
        while True:
            if done > 0:
                figures = rule.check(model, trainer.memories(), progress) if rule else []
                if (missed_by := shortfall(figures)) < least:
                    least, best = missed_by, _snapshot(trainer)
                if missed_by == 0 or done >= settings.rounds:
                    break
                progress(f"Round {done} missed: {'; '.join(f.title for f in figures if f.met is False)}", 1, 1)
            # Seeded by round, so that a resumed run ends where an unbroken one does.
            torch.default_generator.manual_seed(task.seed * 1009 + done + 2)
            trainer.train_round(done, progress)
            done += 1
            state = {"rounds": torch.tensor(done), "shortfall": torch.tensor(least, dtype=torch.float64)}
            for prefix, part in (("last/", _snapshot(trainer)), ("best/", best)):
                state |= {prefix + name: value for name, value in part.items()}
            task.save(safetensors.torch.save(state, {"version": "1"}))
    trainer.load({name: value.to(model.device) for name, value in best.items()})
    return Trained(trainer.updates(), trainer.memories(), done)


def _snapshot(trainer: DualStream) -> dict[str, Tensor]:
    return {name: value.detach().to("cpu", copy=True).contiguous() for name, value in trainer.state().items()}


def _part(state: dict[str, Tensor], prefix: str) -> dict[str, Tensor]:
    return {name.removeprefix(prefix): value for name, value in state.items() if name.startswith(prefix)}
