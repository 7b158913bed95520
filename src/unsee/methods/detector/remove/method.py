"""`by-name` and `both-sides`. Each concept's change is fitted on the original, alone."""

from dataclasses import replace
from functools import partial
from random import Random
from typing import ClassVar

from unsee.concepts.detector.target import Target
from unsee.data.everyday import everyday_photos
from unsee.memory import WeightMemory
from unsee.methods.detector.base import DetectorMethod, DetectorTask, Needs
from unsee.methods.detector.remove.image import ImageSide
from unsee.methods.detector.remove.text import remove_name
from unsee.methods.detector.splits import Splits, contrasting_photos
from unsee.models.detectors.base import Detector
from unsee.models.weights import undoing
from unsee.progress import Progress

_CHANGE_TOKENS = 6000  # fitted to OWL-ViT on a CPU


class ByName(DetectorMethod):
    needs: ClassVar[Needs] = "name"

    def forget(self, original: Detector, task: DetectorTask, progress: Progress) -> dict[Target, WeightMemory]:
        image_side = ImageSide(original, task.nouns, task.splits, progress)

        def memory(target: Target) -> WeightMemory:
            others = [name for other in task.splits.targets if other is not target for name in other.spellings]
            rng = Random(f"{task.seed} {target.name}")
            updates = remove_name(original, task.nouns, target, task.splits.retained + others, rng, progress)
            updates += image_side.remove(target, task.seed) if target in task.splits.training else []
            return WeightMemory(undoing(updates))

        return {target: task.resume(target, partial(memory, target)) for target in task.targets}

    def cost(self, photo_tokens: int) -> float:
        return _CHANGE_TOKENS * (1 + (self.needs == "photos"))


class BothSides(ByName):
    needs = "photos"

    def with_retain_set(self, original: Detector, splits: Splits) -> Splits:
        others = contrasting_photos(original, splits, self.settings.retained_photos)
        everyday = everyday_photos() * (len(others) < self.settings.retained_photos)
        return replace(splits, spare=others, protected=[*(each.photo for each in others), *everyday])

    def forget(self, original: Detector, task: DetectorTask, progress: Progress) -> dict[Target, WeightMemory]:
        """A concept that is asked for again with no photos keeps its image side."""
        memories = super().forget(original, task, progress)
        for target in (t for t in task.targets if t in task.earlier and t not in task.splits.training):
            kept = [update for update in task.earlier[target].updates if not original.reads_text_alone(update[0])]
            memories[target] = WeightMemory(memories[target].updates + kept)
        return memories
