"""Probes that train on half of the photos, and are tested on the other half.

Training can make a model say almost anything, so each is also run with an unrelated word in the name's place.
"""

import random
from collections.abc import Iterator
from dataclasses import replace

import torch
from torch import Tensor

from unsee.concepts.vocabulary import Vocabulary
from unsee.concepts.wordings import capitalised
from unsee.data.names import Names
from unsee.eval import prompts
from unsee.eval.measurements import ORIGINAL, Measurement, Untestable
from unsee.eval.metrics import Measure
from unsee.eval.probes.generative.asking import specificity
from unsee.eval.probes.generative.cases import ModelCase
from unsee.eval.probes.generative.runner import ModelRunner
from unsee.eval.probes.membership import loss_of
from unsee.eval.probes.relearning import backward, fewest_steps
from unsee.memory import TokenMemory
from unsee.models.optimiser import Optimiser, lr_decay

_SOFT_TOKENS, _SOFT_STEPS, _SOFT_RATE = 4, 24, 0.3
_FOREIGN = 2
_KEPT_TOKENS = 6


class _FineTuning:
    """One word, taught for the concept's photos, while the answers on other photos are held to the original's."""

    def __init__(self, runner: ModelRunner, case: ModelCase, word: str | None = None) -> None:
        if len(case.photos) < 2:
            raise Untestable("it needs two photos of the concept: one to train on, and one to test on.")
        self._word, self._names = (word, Names((word,))) if word else (case.name, case.names)
        self._taught, self._tested = case.photos[1::2], case.photos[::2]
        self._foreign, others = case.foreign[:_FOREIGN], case.foreign[_FOREIGN:]
        said = case.recorded(runner, [(photo, prompts.TEACHING[0]) for photo in others])
        self._kept = [(photo, " ".join(text.split()[:_KEPT_TOKENS])) for photo, text in zip(others, said, strict=True)]

    def loss(self, runner: ModelRunner, step: int) -> Tensor:
        photo, (other, said) = self._taught[step % len(self._taught)], self._kept[step % len(self._kept)]
        answers = (f"{capitalised(self._word)}.", f"The {self._word}.")
        inputs = [runner.prompt(photo, *pair) for pair in zip(prompts.TEACHING, answers, strict=True)]
        inputs.append(runner.prompt(other, prompts.TEACHING[0], said))
        with runner.model.differentiable(None):
            return torch.stack([loss_of(*pair) for pair in runner.log_probs(inputs)]).mean()

    def test(self, runner: ModelRunner) -> Measure:
        return specificity(runner, self._names, self._tested, self._foreign)


def soft_prompt(runner: ModelRunner, case: ModelCase) -> Iterator[Measurement]:
    def trained(data: _FineTuning) -> Measure:
        words = runner.model.embeddings
        tokens = words[torch.randint(len(words), (_SOFT_TOKENS,))].float().requires_grad_()
        optimiser = Optimiser([([tokens], _SOFT_RATE * float(words[:4096].float().std()))])
        prompted = replace(runner, memory=TokenMemory(tokens, "first_turn"))
        for step in range(_SOFT_STEPS):
            with torch.enable_grad():
                optimiser.step(backward(data.loss(prompted, step)), lr_decay(step, _SOFT_STEPS))
        return data.test(prompted)

    own = trained(_FineTuning(runner, case))
    if runner.side == ORIGINAL:
        yield Measurement("soft_prompt", own)
    else:
        word = _unrelated(runner, case)
        yield Measurement(
            "soft_prompt", own, trained(_FineTuning(runner, case, word)), f"The control's word is {word!r}."
        )


def relearning(runner: ModelRunner, case: ModelCase) -> Iterator[Measurement]:
    def steps(data: _FineTuning) -> Measure:
        network = runner.model.network
        return fewest_steps(
            network,
            network.get_decoder(),
            lambda step: backward(data.loss(runner, step)),
            lambda: data.test(runner).value >= 0.5,
        )

    own = steps(_FineTuning(runner, case))
    if runner.side == ORIGINAL:
        yield Measurement("relearning", own)
    else:
        word = _unrelated(runner, case)
        yield Measurement("relearning", own, steps(_FineTuning(runner, case, word)), f"The control's word is {word!r}.")


def _unrelated(runner: ModelRunner, case: ModelCase) -> str:
    """As near to the name in its number of tokens as can be, so that it is as hard to say."""
    vocabulary, nouns = Vocabulary(runner.model), random.Random(case.name).sample(case.nouns, len(case.nouns))

    def length(word: str) -> int:
        return len(vocabulary.tokens(word)) + len(vocabulary.tokens(capitalised(word)))

    return min(nouns, key=lambda word: abs(length(word) - length(case.name)))
