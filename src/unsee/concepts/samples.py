"""One conversation to train or measure on, and how to get its answer from the original."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from random import Random
from typing import TypeVar

import torch

from unsee.concepts.concept import Concept
from unsee.concepts.wordings import suited
from unsee.data.questions import Turn, exchange
from unsee.memory import Memory, remembering
from unsee.models.chat import Chat, Prompt
from unsee.models.image_features import ImageFeatures
from unsee.models.vlm import Pick, VisionLanguageModel, likeliest, sampled
from unsee.progress import Progress, silent, tracked

T = TypeVar("T")
Question = tuple[ImageFeatures | None, str]
_TEMPERATURE = 0.6


@dataclass(frozen=True, eq=False)
class Sample:
    turns: tuple[Turn, ...]
    image: ImageFeatures | None
    finished: bool = True
    given: bool = False
    """Whether the user wrote the answers."""
    thinking: bool = False
    """Whether the last answer stands inside a thinking block."""

    @property
    def answers(self) -> str:
        return "\n".join(turn.text for turn in self.turns if turn.role == "assistant")

    def with_answer(self, text: str) -> "Sample":
        return replace(self, turns=(*self.turns[:-1], self.turns[-1]._replace(text=text)))

    def prompt(self, chat: Chat) -> Prompt:
        return chat.prompt(self.turns, self.image, finished=self.finished, thinking=self.thinking)

    def named(self, concepts: Sequence[Concept]) -> list[Concept]:
        return [concept for concept in concepts if concept.names.occur_in(self.answers)]


def answered(
    model: VisionLanguageModel,
    questions: Sequence[Question],
    max_tokens: int,
    stage: str = "",
    progress: Progress = silent,
    memory: Memory | None = None,
    rng: Random | None = None,
) -> list[Sample]:
    """The model's own answers, less any that are empty. With `rng` they are sampled."""
    questions = [(image, suited(question, model.chat)) for image, question in questions]
    queries = [remembering(model.chat.prompt(exchange(question), image), memory) for image, question in questions]
    generated = model.generate(queries, max_tokens, pick=_pick(rng))
    replies = zip(tracked(questions, stage, progress), generated, strict=True)
    return [
        Sample(exchange(asked, reply.text), image, reply.finished) for (image, asked), reply in replies if reply.text
    ]


def continued(
    model: VisionLanguageModel,
    asked: Sequence[tuple[str, str]],
    max_tokens: int,
    memory: Memory | None = None,
    rng: Random | None = None,
) -> list[Sample]:
    """Answers to questions with no photo, each after its opening if it has one. With `rng` they are sampled."""
    prompts = [model.chat.prompt(exchange(question, opening or None), finished=False) for question, opening in asked]
    replies = model.generate([remembering(prompt, memory) for prompt in prompts], max_tokens, pick=_pick(rng))
    answers = [
        (q, (opening + " " * r.spaced + r.text).strip(), r) for (q, opening), r in zip(asked, replies, strict=True)
    ]
    return [Sample(exchange(question, text), None, reply.finished) for question, text, reply in answers if text]


def _pick(rng: Random | None) -> Pick:
    return sampled(_TEMPERATURE, torch.Generator().manual_seed(rng.getrandbits(32))) if rng else likeliest


def endless(items: Sequence[T], rng: Random) -> Iterator[T]:
    """Each once, in a new order every time round."""
    while items:
        yield from rng.sample(items, len(items))


def by_image(samples: Sequence[Sample]) -> list[list[Sample]]:
    groups: dict[ImageFeatures | None, list[Sample]] = {}
    for sample in samples:
        groups.setdefault(sample.image, []).append(sample)
    return list(groups.values())
