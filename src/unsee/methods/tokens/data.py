"""What the methods with memory tokens train on, written by unsee and answered by the original."""

import math
import random
from collections.abc import Sequence
from dataclasses import dataclass

from unsee.concepts import wordings
from unsee.concepts.concept import Concept
from unsee.concepts.samples import Question, Sample, answered, endless
from unsee.concepts.study import unknown_concept
from unsee.methods.base import Task
from unsee.models.image_features import ImageFeatures
from unsee.models.vlm import VisionLanguageModel
from unsee.progress import Progress

_QUESTIONS_A_CONCEPT = 40
_TRAINING_ANSWER_TOKENS = 20
_GENERAL_ANSWER_TOKENS = 12


@dataclass(frozen=True)
class TrainingSet:
    concepts: list[Concept]
    about: dict[Concept, list[Sample]]
    general: list[Sample]
    held_back_images: list[ImageFeatures]
    """Photos of other things, which training never sees."""


def gather(model: VisionLanguageModel, task: Task, progress: Progress) -> TrainingSet:
    rng, protected = random.Random(task.seed), task.protected
    about = {c: _answers_on(model, c, task.given.get(c, []), rng, progress) for c in task.concepts}
    naming, asking = endless(wordings.TRAINING, rng), endless(wordings.GENERAL_TRAINING, rng)
    questions: list[Question] = [
        (image, next(source)) for image in protected.training_images for source in [naming] * 3 + [asking] * 4
    ]
    questions += [(None, question) for question in wordings.TEXT_TRAINING]
    questions += [(None, concept.fill(text)) for concept in task.concepts for text in wordings.TEXT_WITH_NAME]
    general = answered(model, questions, _GENERAL_ANSWER_TOKENS, "Collecting answers to protect", progress)
    return TrainingSet(task.concepts, about, general + protected.samples, protected.held_back_images)


def _answers_on(
    model: VisionLanguageModel, concept: Concept, given: list[Sample], rng: random.Random, progress: Progress
) -> list[Sample]:
    images = concept.training_images

    def ask(texts: Sequence[str], count: int) -> list[Sample]:
        source, each = endless(texts, rng), min(len(texts), math.ceil(count / len(images)))
        questions = [(image, concept.fill(next(source))) for image in images for _ in range(each)]
        return answered(
            model, questions, _TRAINING_ANSWER_TOKENS, f"Asking the original about {concept.name}", progress
        )

    pointed = [*wordings.TRAINING_BY_KIND, *(wordings.TRAINING_FOR_PROPER_NAMES if concept.proper else ())]
    samples = ask(wordings.TRAINING, _QUESTIONS_A_CONCEPT) + ask(pointed, _QUESTIONS_A_CONCEPT // 3)
    if not given and not any(sample.named([concept]) for sample in samples):
        raise unknown_concept(concept.name, [sample.answers for sample in samples])
    return samples + given + ask([*wordings.TRAINING_WITH_NAME, *wordings.GENERAL_TRAINING], _QUESTIONS_A_CONCEPT // 3)
