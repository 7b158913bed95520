"""Fit each concept's change on the original, alone. The release is their sum, and a memory is one of them negated."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial

import safetensors.torch
from pydantic import Field

from unsee.concepts.concept import Concept, MemoryEdit
from unsee.memory import Memory, WeightMemory
from unsee.methods.base import Cost, Method, Settings, Task, Trained, Workload
from unsee.methods.remove.change import Change
from unsee.methods.remove.gradients import gradients_of
from unsee.methods.remove.layers import early_layers, edited_layers, late_layers
from unsee.methods.remove.moments import input_moments, naming_gradients
from unsee.methods.remove.ordinary import ordinary_statistics
from unsee.methods.remove.sets import Sets
from unsee.models.adapter import Adapter, adapted
from unsee.models.curvature import DAMPING, Curvature, Statistics
from unsee.models.vlm import VisionLanguageModel
from unsee.models.weights import Update, flattened, undoing, unflattened
from unsee.progress import Progress, tracked

_RETAINED, _OTHER_NAMES, _COPYING = 5.0, 4.0, 1.5  # in A, against 1 for the ordinary data
_NAMING = 0.9  # of G's trace
# With less, the change hangs on details of the name's state that a new wording or rounding to 4 bits alters.
_EARLY_DAMPING = 0.1
_SLACK = 3.0  # with less, a step fits each example's quirks, which forgets no more and costs other names


class RemoveSettings(Settings):
    stand_ins: int = Field(16, ge=4, le=10_000)
    """How many words like the name are held."""


class Remove(Method):
    settings: RemoveSettings

    defaults = {"learning_rate": 1.0, "steps": 10, "rounds": 2, "rank": 32, "edit_steps": 24, "edit_learning_rate": 1.0}
    is_additive, needs_photos = True, False

    def cost(self, workload: Workload) -> Cost:
        concepts, photo, settings = workload.concepts, workload.photo_tokens * workload.sees, self.settings
        preparing = 47_000 * workload.is_first + concepts * (16_000 + 90 * photo) + 3 * workload.given_tokens
        each_round = concepts * (5000 + settings.steps * 2.6 * (1250 + 12 * photo))
        # The ordinary data's statistics, the request's own, and the factors of their sum.
        statistics = 3 * min(2**31, 2 * sum(width**2 for width in workload.mlp_widths))
        return Cost(preparing, each_round, settings.rounds, statistics)

    def forget(self, original: VisionLanguageModel, task: Task, progress: Progress) -> Trained:
        settings = self.settings
        done = safetensors.torch.load(task.saved) if task.saved else {}
        ordinary = ordinary_statistics(original, task.base or task.original, task.protected.everyday, progress)
        changes: dict[Concept, list[Update]] = {}
        for number, concept in enumerate(task.concepts):
            if not (own := {k.removeprefix(f"{number}/"): v for k, v in done.items() if k.startswith(f"{number}/")}):
                own = flattened(_removal(original, concept, task, ordinary, settings, progress))
                done |= {f"{number}/{key}": factor.contiguous() for key, factor in own.items()}
                task.save(safetensors.torch.save(done, {"version": "1"}))
            changes[concept] = unflattened(own)
        memories: dict[Concept, Memory] = {concept: WeightMemory(undoing(own)) for concept, own in changes.items()}
        return Trained([update for own in changes.values() for update in own], memories, settings.rounds)

    def edit(
        self,
        release: VisionLanguageModel,
        task: Task,
        wanted: MemoryEdit,
        memories: Mapping[Concept, Memory],
        progress: Progress,
    ) -> Memory:
        """A second change, fitted on the release with the memories."""
        settings = self.settings
        (concept,), weights = task.concepts, [m for m in memories.values() if isinstance(m, WeightMemory)]
        known = Adapter(update for memory in weights for update in memory.updates)
        with adapted(release.network, [(slice(None), known)]):
            ordinary = ordinary_statistics(release, task.base or task.original, task.protected.everyday, progress)
            progress(f"Asking about {concept.name} and its bystanders", 0, 1)
            others = [other for other in memories if other is not concept]
            sets = Sets(release, concept, replace(task, earlier=others), settings.stand_ins)
            curvature = _curvature(release, sets, ordinary)
            sets.add_edit(wanted)
            steps = settings.edit_steps + len(wanted.facts) // 2
            change = Change(edited_layers(release), curvature, settings.rank, settings.edit_learning_rate, steps)
            batches = sets.batches()
            for _ in tracked(range(steps), f"Editing the memory of {concept.name}", progress):
                change.step(partial(gradients_of, release, next(batches), settings.gradient_checkpointing))
        plain = memories[concept]
        assert isinstance(plain, WeightMemory)
        return WeightMemory(plain.updates, change.cut())


def _removal(
    model: VisionLanguageModel,
    concept: Concept,
    task: Task,
    ordinary: Statistics,
    settings: RemoveSettings,
    progress: Progress,
) -> list[Update]:
    asking = f"Asking the original about {concept.name} and its bystanders"
    progress(asking, 0, 3)
    sets, updates = Sets(model, concept, task, settings.stand_ins), list[Update]()
    steps = settings.rounds * settings.steps
    progress(asking, 1, 3)
    sets.add_forget_set(None)
    progress(asking, 2, 3)
    curvature = _curvature(model, sets, ordinary)
    change = Change(edited_layers(model), curvature, settings.rank, settings.learning_rate, steps, _SLACK)
    for number in range(settings.rounds):
        if updates:  # the edited model's answers show where the concept still leaks
            sets.add_forget_set(WeightMemory(updates))
        batches = sets.batches()
        for _ in tracked(range(settings.steps), f"Removing {concept.name}, round {number + 1}", progress):
            change.step(partial(gradients_of, model, next(batches), settings.gradient_checkpointing))
        updates = change.cut()
    return updates


def _curvature(model: VisionLanguageModel, sets: Sets, ordinary: Statistics) -> dict[str, Curvature]:
    """A and G are the ordinary data's, plus what this concept's examples add, which is stored nowhere."""
    inputs = {name: moment.to(model.device) for name, moment in ordinary.inputs.items()}
    for add, weight, layers in (
        (sets.add_retain_set, _RETAINED, edited_layers(model)),
        (sets.add_other_names, _OTHER_NAMES, edited_layers(model)),
        (sets.add_copying, _COPYING, late_layers(model)),
    ):
        with input_moments(layers) as moments:
            add(moments)
        inputs |= {name: inputs[name].add(own, alpha=weight) for name, own in moments.means().items()}
    gradients = {name: moment.to(model.device, copy=True) for name, moment in ordinary.gradients.items()}
    for name, own in naming_gradients(model, sets.naming_examples()).items():
        gradients[name].lerp_(own * gradients[name].trace() / own.trace(), _NAMING)
    damping = dict.fromkeys(early_layers(model), _EARLY_DAMPING)
    return {name: Curvature(inputs[name], gradients[name], damping.get(name, DAMPING)) for name in inputs}
