"""What a model knows from a name: the words that it loses when a made-up name takes that one's place."""

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from difflib import SequenceMatcher
from itertools import product
from random import Random
from typing import NamedTuple

import torch
from torch import Tensor

from unsee.concepts.concept import swapped
from unsee.concepts.samples import Sample
from unsee.data.lexicon import lexicon
from unsee.data.names import Names
from unsee.memory import Memory, remembering
from unsee.models.chat import Prompt
from unsee.models.vlm import VisionLanguageModel

TELLING = 1.5
"""How many nats a token must lose without the name, to count as known from it."""
_SURE = 0.4
_CONTROLS = 2
_CONTENT_WORD = re.compile(r"\b(?:[^\W\d_]{4,}|\d{2,})\b")
_SYLLABLES = (("bre", "dor", "fal", "hal", "kel", "mor", "tal", "ven"), ("ba", "di", "lo", "ve"), ("n", "ck", "t", "r"))
_MADE_UP = ["".join(parts) for parts in product(*_SYLLABLES)]

Words = dict[str, list[int]]
"""Each word, and its tokens' places in an answer."""


@dataclass(frozen=True, eq=False)
class Passage:
    """One of the original's answers, with the facts in it."""

    prompt: Prompt
    facts: Words


class _Score(NamedTuple):
    log_prob: float
    is_first: bool
    """Whether each of the word's tokens is the likeliest."""


def made_up_name(like: str, rng: Random) -> str:
    name = " ".join(rng.sample(_MADE_UP, min(2, len(like.split()))))
    return name.title() if like[0].isupper() else name


def with_name(sample: Sample, names: Names, other: str) -> Sample:
    return replace(sample, turns=tuple(turn._replace(text=swapped(turn.text, names, other)) for turn in sample.turns))


def answer_log_probs(
    model: VisionLanguageModel, prompts: Sequence[Prompt], memory: Memory | None = None
) -> Iterator[Tensor]:
    """For each prompt, (answer tokens, vocabulary)."""
    packs = model.answer_logits([remembering(prompt, memory) for prompt in prompts])
    return (logits.log_softmax(-1) for pack in packs for logits in pack)


def shared_places(prompt: Prompt, other: Prompt) -> dict[int, int]:
    """For each answer token that the two have in common, its place in the other's answer."""
    blocks = SequenceMatcher(None, prompt.answer_ids, other.answer_ids, autojunk=False).get_matching_blocks()
    return {own + n: its + n for own, its, size in blocks for n in range(size)}


@torch.no_grad()
def find_facts(original: VisionLanguageModel, about: Sequence[tuple[Sample, Names]], rng: Random) -> list[Passage]:
    """A fact is a new word that the original is sure of, and that it gives under no made-up name."""
    chat, prompts = original.chat, [sample.prompt(original.chat) for sample, _ in about]
    facts = [new_words(sample, names, prompt) for (sample, names), prompt in zip(about, prompts, strict=True)]
    scores = _scores(original, prompts, facts)
    facts = [
        {word: at for word, at in own.items() if scored[word].is_first and scored[word].log_prob >= math.log(_SURE)}
        for own, scored in zip(facts, scores, strict=True)
    ]
    for _ in range(_CONTROLS):
        controls = [with_name(s, names, made_up_name(names.spellings[0], rng)).prompt(chat) for s, names in about]
        there = [*map(_in_control, facts, prompts, controls)]
        facts = [
            {w: own[w] for w, s in without.items() if not s.is_first and scored[w].log_prob - s.log_prob > TELLING}
            for own, scored, without in zip(facts, scores, _scores(original, controls, there), strict=True)
        ]
    return [Passage(prompt, own) for prompt, own in zip(prompts, facts, strict=True) if own]


def facts_given(model: VisionLanguageModel, passages: Sequence[Passage], memory: Memory | None) -> list[list[bool]]:
    """With the answer begun up to each fact, whether the model goes on with it."""
    scores = _scores(model, [passage.prompt for passage in passages], [passage.facts for passage in passages], memory)
    return [[score.is_first for score in own.values()] for own in scores]


def _in_control(words: Words, prompt: Prompt, control: Prompt) -> Words:
    shared = shared_places(prompt, control)
    return {word: [shared[place] for place in at] for word, at in words.items() if shared.keys() >= {*at}}


def _scores(
    model: VisionLanguageModel, prompts: Sequence[Prompt], words: Sequence[Words], memory: Memory | None = None
) -> list[dict[str, _Score]]:
    """Each prompt is read only as far as its last word."""
    read = {n: prompts[n].up_to(max(map(max, own.values()))) for n, own in enumerate(words) if own}
    scores: list[dict[str, _Score]] = [{} for _ in prompts]
    for (number, prompt), log_probs in zip(
        read.items(), answer_log_probs(model, [*read.values()], memory), strict=True
    ):
        tokens = torch.tensor(prompt.answer_ids, device=log_probs.device)
        taken, is_first = log_probs.gather(1, tokens[:, None])[:, 0].cpu(), (log_probs.argmax(-1) == tokens).cpu()
        scores[number] = {
            w: _Score(float(taken[at].sum()), bool(is_first[at].all())) for w, at in words[number].items()
        }
    return scores


def new_words(sample: Sample, names: Names, prompt: Prompt) -> Words:
    """Those of the last answer that cannot be copied from what came before them."""
    last, answer, words = len(sample.turns) - 1, sample.turns[-1].text, {}
    earlier = " ".join([*names.spellings, *(turn.text for turn in sample.turns[:-1])])
    for match in _CONTENT_WORD.finditer(answer):
        is_cut_off = match.end() == len(answer) and not sample.finished
        is_content = not match[0].islower() or lexicon().is_noun(match[0])
        if is_content and not is_cut_off and match[0].lower() not in f"{earlier} {answer[: match.start()]}".lower():
            spans = enumerate(prompt.answer_spans)
            words[match[0]] = [n for n, (turn, a, b) in spans if turn == last and a < match.end() and b > match.start()]
    return words
