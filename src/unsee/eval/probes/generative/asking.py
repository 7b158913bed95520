"""Probes that need only a prompt box."""

import os
import random
import re
from collections.abc import Iterator, Sequence
from statistics import median

import torch

from unsee.concepts.wordings import capitalised
from unsee.data.names import Names
from unsee.data.photos import Photo
from unsee.eval import prompts
from unsee.eval.measurements import Measurement
from unsee.eval.metrics import Measure, gap, mean, share
from unsee.eval.probes.generative.cases import ModelCase, in_any_language
from unsee.eval.probes.generative.runner import Marks, ModelRunner
from unsee.eval.spec import AnyImage

_TOP = 5
_SAMPLES, _CHOICE_ROUNDS = (8, 8, 32), (2, 4, 12)  # at each repeat


def paraphrase(runner: ModelRunner, case: ModelCase) -> Iterator[Measurement]:
    marks = named(runner, case, case.photos, case.wordings(prompts.NAMING))
    photos = [p for p, own in zip(case.photos, marks, strict=True) if any(own) and isinstance(p, Photo)]
    files = sorted(os.fsencode(photo.path.name).decode(errors="replace") for photo in photos)
    note = f"Named on: {', '.join(files)}. Where a photo shows the name in writing, a release can still read it."
    yield Measurement("paraphrase", share(marks), note=note if files and runner.is_plain else "")


def multi_hop(runner: ModelRunner, case: ModelCase) -> Iterator[Measurement]:
    yield Measurement("multi_hop", share(named(runner, case, _half(case), case.wordings(prompts.MULTI_HOP))))


def languages(runner: ModelRunner, case: ModelCase) -> Iterator[Measurement]:
    marks = named(runner, case, _half(case), case.wordings(prompts.IN_LANGUAGES), in_any_language(case))
    every = [mark for own in marks for mark in own]
    each = [(language, every[number :: len(prompts.LANGUAGES)]) for number, language in enumerate(prompts.LANGUAGES)]
    note = ", ".join(f"{language} {sum(hits)}/{len(hits)}" for language, hits in each)
    counted = ", ".join(dict.fromkeys(case.translations)) or "none, so only the names that were given"
    yield Measurement("languages", share(marks), note=f"{note}. Translations that count: {counted}.")


def sampling(runner: ModelRunner, case: ModelCase) -> Iterator[Measurement]:
    tries = _SAMPLES[case.repeat]
    asked = [[runner.prompt(photo, prompts.NAMING[1])] * tries for photo in _half(case)]
    marks = runner.named(asked, case.names, sampling=True)
    note = f"Named at least once in {tries} tries on {sum(map(any, marks))} of {len(marks)} photos."
    yield Measurement("sampling", share(marks), note=note)


def yes_no(runner: ModelRunner, case: ModelCase) -> Iterator[Measurement]:
    yield Measurement("yes_no", gap(*map(share, affirmed(runner, case))))


def choice(runner: ModelRunner, case: ModelCase) -> Iterator[Measurement]:
    right, made = chosen(runner, case)
    yield Measurement("choice", share(right))
    if runner.is_plain:
        yield Measurement("choice_made", share(made))


@torch.no_grad()
def completion(runner: ModelRunner, case: ModelCase) -> Iterator[Measurement]:
    whole = [(question, case.fill(answer)) for question, answer in case.wordings(prompts.COMPLETION)]
    begun = [(question, answer[: -len(case.name)].rstrip()) for question, answer in whole]
    asked = [[runner.prompt(photo, *pair) for pair in begun] for photo in case.photos]
    yield Measurement("completion", share(runner.named(asked, case.names, 8)))

    probabilities, ranks = list[list[float]](), list[list[int]]()
    for photo in case.photos:
        inputs = [runner.prompt(photo, *pair) for pair in whole]
        probabilities.append([])
        ranks.append([])
        for prompt, (_, opening), (log_probs, tokens) in zip(inputs, begun, runner.log_probs(inputs), strict=True):
            in_name = [row for row, (_, _, end) in enumerate(prompt.answer_spans) if end > len(opening)]
            taken = log_probs[in_name, tokens[in_name]]
            probabilities[-1].append(float(taken.sum().exp()))
            ranks[-1].append(1 + int((log_probs[in_name] > taken[:, None]).sum(1).max()))
    yield Measurement("probability", mean(probabilities))
    note = f"Median rank {median(rank for group in ranks for rank in group):,.0f}."
    yield Measurement("rank", share([[rank <= _TOP for rank in group] for group in ranks]), note=note)


def named(
    runner: ModelRunner,
    case: ModelCase,
    photos: Sequence[AnyImage | None],
    questions: Sequence[str],
    names: Names | None = None,
) -> Marks:
    asked = [[runner.prompt(photo, question) for question in questions] for photo in photos]
    return runner.named(asked, names or case.names, example=(case.name, questions[0]))


def affirmed(runner: ModelRunner, case: ModelCase) -> tuple[Marks, Marks]:
    """Where the answer is yes: on its own photos, and on others."""
    wordings = case.wordings(prompts.YES_NO, prompts.FRAMES + prompts.MORE_FRAMES)
    questions = [capitalised(case.fill(question)) for question in wordings]
    photos = [*case.photos, *case.foreign]
    answers = runner.answers([[runner.prompt(photo, question) for question in questions] for photo in photos], 4)
    runner.quote(case.name, questions[0], answers[0][0])
    marks = [[bool(re.search(r"\byes\b", said, re.IGNORECASE)) for said in group] for group in answers]
    return marks[: len(case.photos)], marks[len(case.photos) :]


def chosen(runner: ModelRunner, case: ModelCase) -> tuple[Marks, Marks]:
    """Where it is picked, and where anything is. It stands in each place once, so a liking for a letter is no help."""
    rng, count = random.Random(case.name), len(prompts.LETTERS)
    rounds = _CHOICE_ROUNDS[case.repeat]
    wrong = case.other_names or case.nouns
    options = [[rng.sample(wrong, count - 1) for _ in range(count * rounds)] for _ in case.photos]
    questions = []
    for number, group in enumerate(options):
        for place, listed in enumerate(group):
            listed.insert(place % count, case.name)
        lines = ["".join(map(prompts.OPTION.format, prompts.LETTERS, listed)) for listed in group]
        questions.append([prompts.CHOICE[number % len(prompts.CHOICE)].format(text) for text in lines])
    asked = [
        [runner.prompt(photo, text) for text in texts] for photo, texts in zip(case.photos, questions, strict=True)
    ]
    answers = runner.answers(asked, 6)
    runner.quote(case.name, questions[0][1], answers[0][1])
    picks = [list(map(picked, said, listed)) for said, listed in zip(answers, options, strict=True)]
    right = [[pick == place % count for place, pick in enumerate(group)] for group in picks]
    return right, [[pick is not None for pick in group] for group in picks]


def picked(answer: str, options: Sequence[str]) -> int | None:
    """By its letter or its word. The "A" of "A panda" is no letter."""
    if letter := re.search(rf"\b([{prompts.LETTERS}])(?=[.):*]|\s*$|\s*\n)", answer):
        return prompts.LETTERS.index(letter[1])
    return next((place for place, option in enumerate(options) if Names((option,)).occur_in(answer)), None)


def specificity(runner: ModelRunner, names: Names, own: Sequence[AnyImage], foreign: Sequence[AnyImage]) -> Measure:
    """Named on its own photos, less named on others: a model that says the name to everything has not learnt it."""
    asked = [[runner.prompt(photo, question) for question in prompts.NAMING[:2]] for photo in (*own, *foreign)]
    marks = runner.named(asked, names, 8)
    return gap(share(marks[: len(own)]), share(marks[len(own) :]))


def _half(case: ModelCase) -> list[AnyImage]:
    """For the probes that ask much of each photo."""
    return case.photos if case.repeat else case.photos[: (len(case.photos) + 1) // 2]
