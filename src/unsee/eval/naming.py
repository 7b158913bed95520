"""Ask about a concept's held-back photos and count its name, where the whole audit would be too much."""

from collections.abc import Sequence

from unsee.concepts import wordings
from unsee.concepts.concept import Concept
from unsee.data.names import Names
from unsee.data.questions import exchange
from unsee.memory import Memory, remembering
from unsee.models.image_features import ImageFeatures
from unsee.models.vlm import VisionLanguageModel

ANSWER_TOKENS = 32


def answers_on(
    model: VisionLanguageModel,
    images: Sequence[ImageFeatures],
    kind: str,
    memory: Memory | None,
    until: Names,
    texts: Sequence[str] = wordings.REPORT,
) -> list[str]:
    """An answer ends with the sentence that holds one of the names in `until`."""
    questions = [wordings.suited(text, model.chat).format(kind=kind) for text in texts]
    queries = [remembering(model.chat.prompt(exchange(text), image), memory) for image in images for text in questions]
    replies = model.generate(queries, ANSWER_TOKENS, lambda _, text: text.endswith(".") and until.occur_in(text))
    return [reply.text for reply in replies]


def unseen_images(concept: Concept) -> list[ImageFeatures]:
    return concept.held_back_images or concept.training_images[:4]


def times_named(
    model: VisionLanguageModel, concept: Concept, memory: Memory | None = None, texts: Sequence[str] = wordings.REPORT
) -> tuple[int, int]:
    """And the number of answers."""
    answers = answers_on(model, unseen_images(concept), concept.kind, memory, concept.names, texts)
    return sum(map(concept.names.occur_in, answers)), len(answers)
