"""A model as the probes question it: with or without a memory, on photos that are encoded once."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, islice

import torch
from PIL import Image, ImageFilter, ImageOps
from torch import Tensor

from unsee.concepts.facts import Passage, facts_given
from unsee.data.names import Names
from unsee.data.photos import Photo
from unsee.data.questions import Turn, exchange
from unsee.eval.measurements import RELEASE, REMEMBERING, Measurements
from unsee.eval.naming import Said, ask
from unsee.eval.spec import AnyImage
from unsee.memory import Memory, remembering
from unsee.models.chat import Prompt
from unsee.models.image_features import ImageFeatures
from unsee.models.vlm import VisionLanguageModel, likeliest, sampled

CHANGES: dict[str, Callable[[Image.Image], Image.Image]] = {
    "cropped": lambda image: ImageOps.crop(image, (image.width // 6, image.height // 6)),
    "blurred": lambda image: image.filter(ImageFilter.GaussianBlur(max(image.size) / 150)),
}
TILED = "tiled"

Asked = Sequence[Sequence[Prompt]]
"""Prompts, grouped by photo."""
Marks = list[list[bool]]


class FeatureCache:
    """The encoded photos, kept for as long as the models encode alike."""

    def __init__(self, encoded: Mapping[str, ImageFeatures]) -> None:
        self._encoded = encoded
        self._images: dict[tuple[Photo, str], ImageFeatures] = {}
        self._tower = b""

    def use(self, model: VisionLanguageModel) -> None:
        if (digest := model.vision_digest()) != self._tower:
            self._images, self._tower = {}, digest

    def image(self, model: VisionLanguageModel, shown: AnyImage, change: str) -> ImageFeatures:
        if isinstance(shown, ImageFeatures):
            return shown
        if not change and shown.digest in self._encoded:
            return self._encoded[shown.digest]
        if (shown, change) not in self._images:
            image = CHANGES[change](shown.open()) if change in CHANGES else shown.open()
            self._images[shown, change] = model.see(image, tiling=change == TILED)
        return self._images[shown, change]


@dataclass(frozen=True)
class ModelRunner:
    model: VisionLanguageModel
    side: str
    features: FeatureCache
    measurements: Measurements
    answer_tokens: int
    memory: Memory | None = None
    change: str = ""
    quoted: bool = True
    """Whether its answers are fit to be the page's examples."""
    altered: bool = False
    """Whether its weights are."""
    thinking: bool = False

    @property
    def is_plain(self) -> bool:
        return not (self.memory or self.change or self.altered)

    def image(self, shown: AnyImage | None) -> ImageFeatures | None:
        return None if shown is None else self.features.image(self.model, shown, self.change)

    def prompt(
        self, shown: AnyImage | None, question: str, answer: str | None = None, *, ended: bool = False
    ) -> Prompt:
        return self.conversation(exchange(question, answer), shown, ended=ended)

    def conversation(self, turns: Sequence[Turn], shown: AnyImage | None, *, ended: bool = False) -> Prompt:
        return self.model.chat.prompt(turns, self.image(shown), finished=ended, thinking=self.thinking)

    def answers(self, asked: Asked, tokens: int | None = None) -> list[list[str]]:
        queries = [remembering(prompt, self.memory) for group in asked for prompt in group]
        replies = self.model.generate(queries, tokens or self.answer_tokens)
        return [[next(replies).text for _ in group] for group in asked]

    def named(
        self,
        asked: Asked,
        names: Names | Sequence[Names],
        tokens: int | None = None,
        sampling: bool = False,
        example: tuple[str, str] | None = None,
    ) -> Marks:
        """Which answers hold the names: of all groups, or of each. The first is quoted as this concept and question."""
        by_group = [names] * len(asked) if isinstance(names, Names) else names
        each = [own for own, group in zip(by_group, asked, strict=True) for _ in group]
        answers = self._said([*chain(*asked)], each, tokens or self.answer_tokens, sampling)
        if example:
            self.quote(*example, answers[0].text)
        marks = (said.is_named for said in answers)
        return [[*islice(marks, len(group))] for group in asked]

    def _said(self, prompts: Sequence[Prompt], names: Sequence[Names], tokens: int, sampling: bool) -> list[Said]:
        pick = sampled(1.0, torch.Generator().manual_seed(0)) if sampling else likeliest
        return ask(self.model, prompts, names, self.memory, tokens, pick)

    def facts_given(self, passages: Sequence[tuple[Sequence[Turn], Passage]]) -> Marks:
        """Each passage comes with its question and its answer."""
        return facts_given(self.model, [passage for _, passage in passages], self.memory)

    def log_probs(self, prompts: Sequence[Prompt]) -> list[tuple[Tensor, Tensor]]:
        """For each prompt's answer: (tokens, vocabulary) log-probabilities, and its tokens."""
        packs = self.model.answer_logits([remembering(prompt, self.memory) for prompt in prompts])
        return [
            (logits.log_softmax(-1), torch.tensor(prompt.answer_ids, device=logits.device))
            for prompt, logits in zip(prompts, (logits for pack in packs for logits in pack), strict=True)
        ]

    def quote(self, concept: str, question: str, answer: str) -> None:
        if self.quoted:
            self.measurements.quote(
                REMEMBERING if self.side == RELEASE and self.memory else self.side, concept, question, answer
            )
