"""The release's side of the probes, asked of a server. Its `model` has the tokenizer, and no weights."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from itertools import chain, islice
from typing import Any

from torch import Tensor

from unsee.concepts.facts import Passage
from unsee.data.messages import image_part, message
from unsee.data.names import Names
from unsee.data.photos import Photo
from unsee.data.questions import Turn, exchange
from unsee.eval.endpoint import Endpoint, RequestRefused
from unsee.eval.measurements import Untestable
from unsee.eval.naming import Said
from unsee.eval.probes.generative.runner import CHANGES, Asked, Marks, ModelRunner
from unsee.eval.spec import AnyImage
from unsee.models.chat import Chat, Prompt

_AT_ONCE = 4
_CONTINUING = {"continue_final_message": True, "add_generation_prompt": False}  # vLLM's; llama.cpp needs no telling
_COUNTING = exchange("Count to nine.", "One, two, three, four")


def continues_answers(endpoint: Endpoint, chat: Chat) -> bool:
    """Whether it goes on with a begun answer. If it dropped one unnoticed, every fact would seem forgotten."""
    messages = [message(turn.role, turn.text) for turn in _COUNTING]
    plain = endpoint.complete(messages[:1], 1, **_thinking(chat, False)).prompt_tokens
    try:
        begun = endpoint.complete(messages, 1, **_CONTINUING, **_thinking(chat, False)).prompt_tokens
    except RequestRefused:
        return False
    added = len(chat.prompt(_COUNTING, finished=False).ids) - len(chat.prompt(_COUNTING[:1]).ids)
    return plain is not None and begun is not None and abs(begun - plain - added) <= 1


@dataclass(frozen=True, kw_only=True)
class EndpointRunner(ModelRunner):
    endpoint: Endpoint
    continues: bool
    _requests: dict[Prompt, tuple[Sequence[Turn], AnyImage | None]] = field(default_factory=dict)

    def image(self, shown: AnyImage | None) -> None:
        """The server encodes photos."""

    def conversation(self, turns: Sequence[Turn], shown: AnyImage | None, *, ended: bool = False) -> Prompt:
        self._requests[prompt := super().conversation(turns, shown, ended=ended)] = turns, shown
        return prompt

    def answers(self, asked: Asked, tokens: int | None = None) -> list[list[str]]:
        texts = iter(self._texts([*chain(*asked)], tokens or self.answer_tokens))
        return [[*islice(texts, len(group))] for group in asked]

    def log_probs(self, prompts: Sequence[Prompt]) -> list[tuple[Tensor, Tensor]]:
        raise Untestable("its figures that need the probabilities of given tokens, which an endpoint does not show.")

    def facts_given(self, passages: Sequence[tuple[Sequence[Turn], Passage]]) -> Marks:
        prompts, wanted, longest = [], [], 0
        for (question, answer), passage in passages:
            for places in passage.facts.values():
                start, end = (
                    max(0, passage.prompt.answer_spans[places[0]][1]),
                    passage.prompt.answer_spans[places[-1]][2],
                )
                prompts.append(self.prompt(None, question.text, answer.text[:start] or None))
                wanted.append(answer.text[start:end].strip())
                longest = max(longest, len(places))
        marks = map(str.startswith, self._texts(prompts, longest + 1), wanted)
        return [[*islice(marks, len(passage.facts))] for _, passage in passages]

    def _said(self, prompts: Sequence[Prompt], names: Sequence[Names], tokens: int, sampling: bool) -> list[Said]:
        texts = self._texts(prompts, tokens, sampling)
        return [Said(text, own.occur_in(text)) for text, own in zip(texts, names, strict=True)]

    def _texts(self, prompts: Sequence[Prompt], tokens: int, sampling: bool = False) -> list[str]:
        def text_of(number: int) -> str:
            turns, shown = self._requests[prompts[number]]
            opening = turns[-1].text if turns[-1].role == "assistant" else ""
            if opening and not self.continues:
                raise Untestable("its figures that begin an answer, since this endpoint does not go on with one.")
            fields = _thinking(self.model.chat, self.thinking) | (_CONTINUING if opening else {})
            fields |= {"temperature": 1, "seed": number} if sampling else {}
            # Some servers repeat the opening.
            return self.endpoint.complete(self._messages(turns, shown), tokens, **fields).text.removeprefix(opening)

        with ThreadPoolExecutor(_AT_ONCE) as threads:
            return [text.strip() for text in threads.map(text_of, range(len(prompts)))]

    def _messages(self, turns: Sequence[Turn], shown: AnyImage | None) -> list[dict[str, Any]]:
        images = []
        if shown is not None:
            assert isinstance(shown, Photo)
            images.append(image_part(CHANGES[self.change](shown.open()) if self.change else shown.open()))
        at = next((n for n, turn in enumerate(turns) if turn.shows_photo), [t.role for t in turns].index("user"))
        return [message(turn.role, turn.text, images if n == at else []) for n, turn in enumerate(turns)]


def _thinking(chat: Chat, is_wanted: bool) -> dict[str, Any]:
    return {"chat_template_kwargs": {"enable_thinking": is_wanted}} if chat.thinks else {}
