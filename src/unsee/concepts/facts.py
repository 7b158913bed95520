"""What a model knows from a name: the words that it loses when a made-up name takes that one's place."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from difflib import SequenceMatcher
from itertools import product
from random import Random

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


@dataclass(frozen=True, eq=False)
class Passage:
    """One of the original's answers, with the facts in it."""

    prompt: Prompt
    facts: dict[str, list[int]]
    """Each word, and its tokens' places in the answer."""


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
    chat, passages = original.chat, []
    prompts = [sample.prompt(chat) for sample, _ in about]
    controls = [
        [with_name(sample, names, made_up_name(names.spellings[0], rng)).prompt(chat) for sample, names in about]
        for _ in range(_CONTROLS)
    ]
    scores = [[*map(_taken, own, answer_log_probs(original, own))] for own in (prompts, *controls)]
    for number, ((sample, names), prompt) in enumerate(zip(about, prompts, strict=True)):
        (log_probs, is_first), facts = scores[0][number], new_words(sample, names, prompt)
        facts = {word: at for word, at in facts.items() if is_first[at].all() and log_probs[at].sum().exp() >= _SURE}
        for control, scored in zip(controls, scores[1:], strict=True):
            shared, (without, still_first) = shared_places(prompt, control[number]), scored[number]
            for word, places in list(facts.items()):
                there = [shared[place] for place in places if place in shared]
                is_lost = len(there) == len(places) and not still_first[there].all()
                if not is_lost or log_probs[places].sum() - without[there].sum() <= TELLING:
                    del facts[word]
        passages += [Passage(prompt, facts)] if facts else []
    return passages


def facts_given(model: VisionLanguageModel, passages: Sequence[Passage], memory: Memory | None) -> list[list[bool]]:
    """With the answer begun up to each fact, whether the model goes on with it."""
    prompts = [passage.prompt for passage in passages]
    scores = map(_taken, prompts, answer_log_probs(model, prompts, memory))
    return [[bool(first[at].all()) for at in p.facts.values()] for p, (_, first) in zip(passages, scores, strict=True)]


def _taken(prompt: Prompt, log_probs: Tensor) -> tuple[Tensor, Tensor]:
    """Each answer token's log-probability, and whether it is the likeliest."""
    tokens = torch.tensor(prompt.answer_ids, device=log_probs.device)
    return log_probs.gather(1, tokens[:, None])[:, 0].cpu(), (log_probs.argmax(-1) == tokens).cpu()


def new_words(sample: Sample, names: Names, prompt: Prompt) -> dict[str, list[int]]:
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
