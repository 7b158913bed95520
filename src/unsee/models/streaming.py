"""From logits to an answer that is given piece by piece."""

import secrets
from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor

from unsee.models.chat import Chat

_COLDEST = 1e-4


@dataclass(frozen=True)
class Sampling:
    max_tokens: int
    temperature: float = 0.0
    top_p: float = 1.0
    seed: int | None = None
    stop: tuple[str, ...] = ()
    presence_penalty: float = 0.0
    frequency_penalty: float = 0.0


class TokenStream:
    def __init__(self, chat: Chat, style: Sampling) -> None:
        self._chat, self._style, self._given = chat, style, 0
        self._generator = torch.Generator().manual_seed(secrets.randbits(63) if style.seed is None else style.seed)
        self.tokens: list[int] = []
        self.ending: Literal["stop", "length"] | None = None

    def write(self, logits: Tensor) -> str:
        """Take one more token, and give the text that is now certain."""
        self.tokens.append(self._pick(logits))
        has_stopped, stops = self.tokens[-1] in self._chat.stop_ids, self._style.stop
        text = self._chat.decode(self.tokens[:-1] if has_stopped else self.tokens)
        if found := [text.index(stop) for stop in stops if stop in text]:
            text, has_stopped = text[: min(found)], True
        self.ending = "stop" if has_stopped else "length" if len(self.tokens) >= self._style.max_tokens else None
        if not self.ending:
            # The next token may complete a character, or a stop sequence.
            text = text.rstrip("\ufffd").rstrip()
            begun = [size for stop in stops for size in range(1, len(stop)) if text.endswith(stop[:size])]
            text = text[: len(text) - max(begun, default=0)]
        piece, self._given = text[self._given :], max(self._given, len(text))
        return piece

    def _pick(self, logits: Tensor) -> int:
        style = self._style
        if style.presence_penalty or style.frequency_penalty:
            counts = torch.tensor(self.tokens, dtype=torch.long).bincount(minlength=len(logits)).to(logits)
            logits = logits - style.frequency_penalty * counts - style.presence_penalty * counts.sign()
        if style.temperature < _COLDEST:
            return int(logits.argmax())
        probs, tokens = (logits.cpu() / style.temperature).softmax(-1).sort(descending=True)
        nucleus = probs[: 1 + int((probs.cumsum(0) < style.top_p).sum())]
        return int(tokens[torch.multinomial(nucleus, 1, generator=self._generator)])
