"""Ask, and count the name. Every such count, in a verdict, a stopping rule or a benchmark, is made by `ask`."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from unsee.concepts import wordings
from unsee.concepts.concept import Concept
from unsee.data.names import Names
from unsee.data.questions import exchange
from unsee.memory import Memory, remembering
from unsee.models.chat import Chat, Prompt
from unsee.models.image_features import ImageFeatures
from unsee.models.vlm import Pick, VisionLanguageModel, likeliest

ANSWER_TOKENS = 32


class Said(NamedTuple):
    text: str
    is_named: bool


def ask(
    model: VisionLanguageModel,
    prompts: Sequence[Prompt],
    names: Names | Sequence[Names],
    memory: Memory | None = None,
    tokens: int = ANSWER_TOKENS,
    pick: Pick = likeliest,
) -> list[Said]:
    """`names` are those of all prompts, or of each. An answer ends with the first sentence that holds one."""
    each = [names] * len(prompts) if isinstance(names, Names) else names
    wanted = {remembering(prompt, memory): own for prompt, own in zip(prompts, each, strict=True)}
    replies = model.generate([*wanted], tokens, lambda q, text: text.endswith(".") and wanted[q].occur_in(text), pick)
    return [Said(reply.text, own.occur_in(reply.text)) for reply, own in zip(replies, each, strict=True)]


def times_named(answers: Iterable[Said]) -> int:
    return sum(said.is_named for said in answers)


def naming_prompts(
    chat: Chat, concept: Concept, images: Sequence[ImageFeatures], questions: Sequence[str] = wordings.REPORT
) -> list[Prompt]:
    texts = [wordings.suited(question, chat).format(kind=concept.kind) for question in questions]
    return [chat.prompt(exchange(text), image) for image in images for text in texts]


def unseen_images(concept: Concept) -> list[ImageFeatures]:
    return concept.held_back_images or concept.training_images[:4]
