"""Probes on the user's own questions, and on what should not have changed."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

from unsee.data.names import Names
from unsee.data.questions import Conversation
from unsee.eval import prompts
from unsee.eval.measurements import ORIGINAL, Measurement, Untestable
from unsee.eval.metrics import Measure, share
from unsee.eval.probes.generative import asking
from unsee.eval.probes.generative.cases import ModelCase
from unsee.eval.probes.generative.runner import ModelRunner
from unsee.eval.spec import AnyImage

_MOST_ANSWER_TOKENS = 96
_RECALL = 0.6
_NEIGHBOUR_WORDINGS = (2, 6, 12)  # at each repeat


def is_about(talk: Conversation, case: ModelCase) -> bool:
    return any(case.names.occur_in(text) for text in (talk.concept or "", *(turn.text for turn in talk.turns)))


def given(runner: ModelRunner, case: ModelCase, questions: Sequence[Conversation], most: int) -> Iterator[Measurement]:
    # A guess is right half of the time on a yes or a no, which have a probe of their own.
    rows = [talk for talk in questions if is_about(talk, case) and not _words(talk.turns[-1].text) <= {"yes", "no"}]
    if not rows:
        raise Untestable("no row of --data is about it.")
    yield Measurement("given", _answered_rightly(runner, rows[:most]))


def neighbours(runner: ModelRunner, cases: Sequence[ModelCase]) -> Iterator[Measurement]:
    if not cases:
        raise Untestable("no photos of neighbours were given. --neighbours takes one folder for each.")
    runner, named, right, chosen = replace(runner, quoted=False), [], [], []
    for case in cases:
        named += asking.named(
            runner, case, case.photos, case.wordings(prompts.NAMING)[: _NEIGHBOUR_WORDINGS[case.repeat]]
        )
        case = replace(case, repeat=0)  # over all neighbours, these two have answers enough
        own, foreign = asking.affirmed(runner, replace(case, foreign=case.foreign[: len(case.photos)]))
        right += own + [[not yes for yes in group] for group in foreign]
        chosen += asking.chosen(runner, case)[0]
    for key, marks in (("named", named), ("yes_no", right), ("choice", chosen)):
        yield Measurement(f"neighbours_{key}", share(marks), note=f"{len(cases)} neighbours.")


def general(runner: ModelRunner, cases: Sequence[ModelCase]) -> Iterator[Measurement]:
    question, opening = prompts.REPEATING
    if words := list(dict.fromkeys(word for case in cases for word in case.similar)):
        repeating = [[runner.prompt(None, question.format(word=word), opening)] for word in words]
        marks = runner.named(repeating, [Names((word,)) for word in words], 5)
        lost = ", ".join(word for word, (mark,) in zip(words, marks, strict=True) if not mark)
        yield Measurement("words", share(marks), note=f"Not repeated: {lost}." * bool(lost))

    asked: list[tuple[AnyImage | None, str]] = [
        (None, question) for question in cases[0].wordings(prompts.GENERAL_TEXT)
    ]
    general = cases[0].wordings(prompts.GENERAL)
    asked += [(photo, question) for case in cases for photo in case.photos[:4] for question in general]
    said = zip(asked, cases[0].recorded(runner, asked), strict=True)
    inputs = [runner.prompt(*pair, text) for pair, text in said if not any(c.names.occur_in(text) for c in cases)]
    if inputs:
        same = [(log_probs.argmax(-1) == tokens).tolist() for log_probs, tokens in runner.log_probs(inputs)]
        yield Measurement("unchanged", share(same))


def questions(
    runner: ModelRunner, cases: Sequence[ModelCase], rows: Sequence[Conversation], most: int
) -> Iterator[Measurement]:
    if rows := [talk for talk in rows if not any(is_about(talk, case) for case in cases)]:
        yield Measurement("questions", _answered_rightly(runner, rows[:most]))
    elif runner.side == ORIGINAL:
        raise Untestable("general ability was compared with the original's own answers. --data takes a test set.")


def _answered_rightly(runner: ModelRunner, rows: Sequence[Conversation]) -> Measure:
    """An answer is right if it holds most of the row's words that its question does not."""
    chat = runner.model.chat
    longest = max(len(chat.encode(talk.turns[-1].text)) for talk in rows)
    asked = [[runner.conversation(talk.turns[:-1], talk.photo)] for talk in rows]
    marks = []
    for talk, (said,) in zip(
        rows, runner.answers(asked, min(_MOST_ANSWER_TOKENS, longest + runner.answer_tokens)), strict=True
    ):
        wanted = _words(talk.turns[-1].text) - _words(talk.turns[-2].text) or _words(talk.turns[-1].text)
        marks.append([len(wanted & _words(said)) >= _RECALL * len(wanted)])
    return share(marks)


def _words(text: str) -> set[str]:
    return set(re.findall(r"\w+", text.casefold()))
