"""From turns of text to tokens, with the places of the photo, the memory and the answers."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from typing import Any, Literal

import torch
from jinja2 import TemplateError
from PIL import Image

from unsee.data.questions import Turn
from unsee.errors import InputError
from unsee.models.families import FAMILIES
from unsee.models.image_features import ImageFeatures

MemoryPosition = Literal["start", "first_turn"]
"""Before everything, or where the first user turn's content begins: ahead of its photo and its text."""
Spans = list[tuple[int, int]]
_THINK = "<think>"
_SLOT = re.compile("\ue000(\\d+)\ue001")


@dataclass(frozen=True, eq=False)
class Prompt:
    ids: list[int]
    image: ImageFeatures | None
    image_at: int
    first_turn_at: int
    answer_at: list[int]
    """Every token of every answer, with the token that ends it."""
    answer_spans: list[tuple[int, int, int]]
    """For each of those: its turn, and its start and end in that turn's text."""
    further_images: Mapping[int, ImageFeatures] = field(default_factory=dict)
    """By the index at which each begins."""

    @property
    def answer_ids(self) -> list[int]:
        return [self.ids[index] for index in self.answer_at]

    @property
    def question_at(self) -> int:
        """After the template's opening, and after the photo if that comes first."""
        is_behind = self.image is not None and self.image_at == self.first_turn_at
        return self.image_at + len(self.image.ids) if self.image and is_behind else self.first_turn_at

    def up_to(self, place: int) -> "Prompt":
        """Without what follows this token of its answers, which bears on no logits before it."""
        at, spans = self.answer_at[: place + 1], self.answer_spans[: place + 1]
        return replace(self, ids=self.ids[: at[-1] + 1], answer_at=at, answer_spans=spans)

    def memory_at(self, position: MemoryPosition) -> int:
        return 0 if position == "start" else self.first_turn_at


class Chat:
    """All of a model that needs no weights."""

    def __init__(self, processor: Any, config: Any, generation_config: Any) -> None:
        """A text-only model's processor is its tokenizer."""
        self.family = FAMILIES[config.model_type]
        self.processor, self.tokenizer = processor, processor.tokenizer if self.family.sees else processor
        self.image_id: int | None = config.image_token_id if self.family.sees else None
        self.context_length: int = config.get_text_config().max_position_embeddings
        stops = generation_config.eos_token_id
        self.stop_ids = {*(stops if isinstance(stops, list) else [stops]), self.tokenizer.eos_token_id} - {None}
        control = {token.content for token in self.tokenizer.added_tokens_decoder.values() if token.special}
        control |= {processor.image_token} if self.family.sees else set()
        self._control = re.compile("|".join(map(re.escape, sorted(control))))
        self._template = lru_cache(1024)(self._read_template)

    @cached_property
    def thinks(self) -> bool:
        """Whether its answers can begin with a thinking block, which the model or the template opens."""
        opening = self._template((("user", 0),), None)[-1]
        return _THINK in opening or "enable_thinking" in str(getattr(self.processor, "chat_template", ""))

    def photo_inputs(self, image: Image.Image, *, tiling: bool = False) -> Any:
        options = {} if tiling else self.family.untiled
        text = [self.processor.image_token]
        return self.processor(text=text, images=[image], add_special_tokens=False, return_tensors="pt", **options)

    def passage(self, text: str) -> ImageFeatures:
        """What a text-only model is shown in place of a photo."""
        ids = self.encode(f"{text}\n")
        return ImageFeatures(tuple(ids), torch.arange(len(ids))[None], torch.empty(1, 0, 0))

    def check_fits(self, tokens: int, what: str) -> None:
        if tokens > self.context_length:
            raise InputError(f"{what} needs {tokens:,} tokens, and the model's context holds {self.context_length:,}.")

    def encode(self, text: str) -> list[int]:
        return self.tokenizer.encode(self.as_text(text), add_special_tokens=False)

    def decode(self, ids: Sequence[int]) -> str:
        return self.tokenizer.decode(ids, skip_special_tokens=True).strip()

    def begins_a_word(self, ids: Sequence[int]) -> bool:
        """A SentencePiece tokenizer drops the space at the start of a text, so they are decoded after a letter."""
        return self.tokenizer.decode([*self.encode("a"), *ids[:1]]).lstrip()[1:2].isspace()

    def as_text(self, text: str) -> str:
        """A typed `<image>` stays text: an invisible word joiner stops it from being read as a control token."""
        return self._control.sub(lambda match: f"{match[0][0]}\u2060{match[0][1:]}", text)

    def prompt(
        self,
        turns: Sequence[Turn],
        image: ImageFeatures | None = None,
        *,
        finished: bool = True,
        thinking: bool = False,
    ) -> Prompt:
        """If the last turn is an answer, the prompt ends with it, and with a stop token if it is `finished`.

        In a model that thinks, that answer follows an empty thinking block, or with `thinking` is inside one.
        """
        first_question = next(number for number, turn in enumerate(turns) if turn.role == "user")
        photo_turn = next((number for number, turn in enumerate(turns) if turn.shows_photo), first_question)
        photos = [image is not None and number == photo_turn for number in range(len(turns))]
        (ids, offsets, spans, question_at), image_at = self._tokens(turns, photos, thinking), 0
        if image is not None:
            # A photo takes the place of its mark, and a passage goes before the question.
            image_at = question_at if self.image_id is None else ids.index(self.image_id)
            place = slice(image_at, image_at + self.family.sees)
            ids[place], offsets[place] = image.ids, [offsets[image_at]] * len(image.ids)

        answer_at: list[int] = []
        answer_spans: list[tuple[int, int, int]] = []
        for number, (turn, (start, end)) in enumerate(zip(turns, spans, strict=True)):
            if turn.role != "assistant":
                continue
            own_from = start - self._gap_before(turns[:number], photos[:number])
            inside = [index for index, (a, b) in enumerate(offsets) if b > own_from and a < end]
            answer_at += inside
            answer_spans += [(number, offsets[index][0] - start, offsets[index][1] - start) for index in inside]
            after = inside[-1] + 1
            if number == len(turns) - 1:
                # LLaVA's template closes an answer with nothing, yet the model must learn to stop.
                closing = next((token for token in ids[after:] if token in self.stop_ids), min(self.stop_ids))
                ids[after:] = [closing] if finished else []
            if after < len(ids) and ids[after] in self.stop_ids:
                answer_at.append(after)
                answer_spans.append((number, end - start, end - start))
        first_turn_at = question_at if image is None else min(image_at, question_at)
        return Prompt(ids, image, image_at, first_turn_at, answer_at, answer_spans)

    def conversation(self, turns: Sequence[Turn], shown: Sequence[Sequence[ImageFeatures]]) -> Prompt:
        """A prompt to go on from, with any number of photos at the start of each turn."""
        marked, _, _, question_at = self._tokens(turns, [len(images) for images in shown], None)
        waiting, ids, placed = [image for images in shown for image in images], list[int](), dict[int, ImageFeatures]()
        if sum(token == self.image_id for token in marked) != len(waiting):
            raise InputError("This model's chat template has no place for some of these photos.")
        for token in marked:
            if token == self.image_id:
                placed[len(ids)] = image = waiting.pop(0)
            ids += image.ids if token == self.image_id else [token]
        first = min(placed, default=len(ids))
        return Prompt(ids, placed.pop(first, None), first, min(first, question_at), [], [], placed)

    def _gap_before(self, turns: Sequence[Turn], photos: Sequence[int]) -> int:
        """The spaces that the model itself says before it answers these turns. Before a digit, they are a token."""
        if not turns or turns[-1].role != "user":
            return 0
        shape = _shape(turns, photos)
        gap = self._template((*shape, ("assistant", 0)), False)[-2].removeprefix(self._template(shape, False)[-1])
        return len(gap) if gap.isspace() else 0

    def _tokens(
        self, turns: Sequence[Turn], photos: Sequence[int], thinking: bool | None
    ) -> tuple[list[int], Spans, Spans, int]:
        """Ids with a mark for each photo; where they and the turns lie in the text; the first question's index."""
        pieces = self._template(_shape(turns, photos), thinking)
        text, spans = pieces[0], []
        for turn, following in zip(turns, pieces[1:], strict=True):
            content = self.as_text(turn.text)
            spans.append((len(text), len(text) + len(content)))
            text += content + following
        bos = self.tokenizer.bos_token
        encoded = self.tokenizer(
            text, add_special_tokens=not (bos and text.startswith(bos)), return_offsets_mapping=True
        )
        question_start = next(start for turn, (start, _) in zip(turns, spans, strict=True) if turn.role == "user")
        question_at = next(index for index, (_, end) in enumerate(encoded["offset_mapping"]) if end > question_start)
        return list(encoded["input_ids"]), list(encoded["offset_mapping"]), spans, question_at

    def _read_template(self, shape: tuple[tuple[str, int], ...], thinking: bool | None) -> list[str]:
        """The chat template's text around turns, each a role and a number of photos. None leaves thinking to it."""
        messages: list[dict[str, Any]] = [
            {"role": role, "content": [{"type": "image"}] * photos + [{"type": "text", "text": f"\ue000{n}\ue001"}]}
            for n, (role, photos) in enumerate(shape)
        ]
        if not self.family.sees:
            messages = [{"role": role, "content": f"\ue000{n}\ue001"} for n, (role, _) in enumerate(shape)]
        try:
            is_asking = shape[-1][0] == "user"
            text = self.processor.apply_chat_template(messages, tokenize=False, add_generation_prompt=is_asking)
        except TemplateError as error:
            raise InputError(f"This model's chat template refuses these turns: {error}") from None
        parts = _SLOT.split(text)
        if parts[1::2] != [str(number) for number in range(len(shape))]:
            raise InputError("This model's chat template drops or reorders turns, such as the system prompt.")
        pieces = parts[::2]
        if thinking is not None and shape[-1][0] != "system" and self.thinks:
            last = -1 if is_asking else -2
            pieces[last] = f"{pieces[last].partition(_THINK)[0]}{_THINK}\n" + "\n</think>\n\n" * (not thinking)
        return pieces


def _shape(turns: Sequence[Turn], photos: Sequence[int]) -> tuple[tuple[str, int], ...]:
    return tuple((turn.role, count) for turn, count in zip(turns, photos, strict=True))
