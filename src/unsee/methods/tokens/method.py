"""A method that trains all concepts into one edit, and a block of memory tokens for each."""

from collections.abc import Mapping
from dataclasses import dataclass

from unsee.concepts.concept import Concept
from unsee.memory import Memory, TokenMemory
from unsee.methods.base import MemoryEdit, Task, Trained
from unsee.methods.settings import Settings
from unsee.methods.tokens.data import gather
from unsee.methods.tokens.editing import Editor
from unsee.methods.tokens.trainer import TrainerClass
from unsee.methods.tokens.training import train
from unsee.models.vlm import VisionLanguageModel
from unsee.progress import Progress


@dataclass(frozen=True)
class TokenMethod:
    trainer: TrainerClass

    def forget(self, original: VisionLanguageModel, task: Task, settings: Settings, progress: Progress) -> Trained:
        return train(self.trainer, original, gather(original, task, progress), task, settings, progress)

    def edit(
        self,
        release: VisionLanguageModel,
        task: Task,
        wanted_edit: MemoryEdit,
        memories: Mapping[Concept, Memory],
        settings: Settings,
        progress: Progress,
    ) -> Memory:
        tokens = {concept: memory for concept, memory in memories.items() if isinstance(memory, TokenMemory)}
        return Editor(release, task.concepts[0], tokens, task.protected.everyday, settings).train(wanted_edit, progress)
