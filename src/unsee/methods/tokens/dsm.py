"""DSM as a method: all concepts are trained into one edit, with a block of memory tokens for each."""

from collections.abc import Mapping
from typing import ClassVar

from unsee.concepts.concept import Concept, MemoryEdit
from unsee.memory import Memory, TokenMemory
from unsee.methods.base import Cost, Method, Task, Trained, Workload
from unsee.methods.tokens.data import gather
from unsee.methods.tokens.editing import Editor
from unsee.methods.tokens.trainer import DualStream, TokenSettings
from unsee.methods.tokens.training import train
from unsee.models.vlm import VisionLanguageModel
from unsee.progress import Progress


class Dsm(Method):
    settings: TokenSettings

    trainer: ClassVar[type[DualStream]] = DualStream
    defaults = {"learning_rate": 2e-4, "steps": 20, "rounds": 10, "rank": 16}
    defaults |= {"edit_steps": 70, "edit_learning_rate": 0.3}
    is_additive, needs_photos = False, True

    @property
    def memory_tokens(self) -> int:
        return self.settings.memory_tokens

    def forget(self, original: VisionLanguageModel, task: Task, progress: Progress) -> Trained:
        return train(self.trainer, original, gather(original, task, progress), task, self.settings, progress)

    def edit(
        self,
        release: VisionLanguageModel,
        task: Task,
        wanted: MemoryEdit,
        memories: Mapping[Concept, Memory],
        progress: Progress,
    ) -> Memory:
        tokens = {concept: memory for concept, memory in memories.items() if isinstance(memory, TokenMemory)}
        return Editor(release, task.concepts[0], tokens, task.protected.everyday, self.settings).train(wanted, progress)

    def cost(self, workload: Workload) -> Cost:
        concepts, photo = workload.concepts, workload.photo_tokens
        training = concepts * self.settings.steps * 2 * (3 * (photo + 80) + self.memory_tokens)
        checking = concepts * (1500 + 16 * photo) + 2500
        return Cost(workload.photos * 4 * photo + concepts * 2500, training + checking, likely_rounds=1)
