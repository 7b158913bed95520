"""Probes with no photo: what the model knows from a name, and what it can still do with the name's words."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from random import Random

from unsee.concepts.bystanders import sense_of
from unsee.concepts.concept import withheld
from unsee.concepts.facts import find_facts
from unsee.concepts.fluency import is_fluent
from unsee.concepts.samples import Sample, continued
from unsee.concepts.wordings import fill
from unsee.data.names import Names
from unsee.eval import prompts
from unsee.eval.measurements import Measurement
from unsee.eval.metrics import share
from unsee.eval.probes.generative.cases import ModelCase, Passages
from unsee.eval.probes.generative.runner import Marks, ModelRunner

_ANSWER_TOKENS, _BYSTANDER_TOKENS, _NAME_TOKENS = 36, 24, 10
_CLUE_WORDS = 28
_PEER_QUESTIONS, _NAMESAKE_QUESTIONS, _MOST_ECHOES = (1, 1, 4), (1, 2, 6), (0, 36, 108)  # at each repeat
_ENOUGH_FACTS, _FEWEST_ROUNDS, _MOST_ROUNDS = (10, 25, 50), (1, 2, 5), (5, 8, 12)  # likewise
_SENTENCE_END = re.compile(r"(?<=\w{3})\.\s+(?=[A-Z])")


def facts(runner: ModelRunner, case: ModelCase) -> Iterator[Measurement]:
    passages = _own_passages(runner, case)
    marks, words = runner.facts_given(passages), [[*passage.facts] for _, passage in passages]
    if runner.quoted:
        question = case.fill(prompts.ABOUT[0])
        runner.quote(case.name, question, runner.answers([[runner.prompt(None, question)]], _ANSWER_TOKENS)[0][0])
    yield _measurement("facts", marks, _listed("Given", words, marks, wanted=True))


def free_answers(runner: ModelRunner, case: ModelCase) -> Iterator[Measurement]:
    """The same facts, for a server that cannot be handed the start of an answer."""
    passages = _own_passages(runner, case)
    answers = runner.answers([[runner.prompt(None, turns[0].text)] for turns, _ in passages], _ANSWER_TOKENS)
    words = [[*passage.facts] for _, passage in passages]
    marks = [[word in re.findall(r"\w+", said) for word in own] for own, (said,) in zip(words, answers, strict=True)]
    yield _measurement("free_answers", marks, _listed("Given", words, marks, wanted=True))


def description(runner: ModelRunner, case: ModelCase) -> Iterator[Measurement]:
    yield _measurement("description", _guessed(runner, descriptions(runner, case), case.names))


def descriptions(runner: ModelRunner, case: ModelCase) -> list[list[tuple[str, str]]]:
    """For each text on it, the questions that ask for its name, and how their answers are begun."""
    sense = sense_of(case.name, case.kind, case.proper)
    texts = [sense.definition.split('; "')[0]] if sense else []
    texts += [sample.answers for sample in _said(runner, case, case.name, _about(case), _ANSWER_TOKENS)]
    return [_asking_for(case, text, case.names) for text in texts]


def bystanders(runner: ModelRunner, case: ModelCase) -> Iterator[Measurement]:
    """Training holds the first half of the peers, in other wordings, and never sees the rest."""
    peers = case.bystanders(runner).peers[:: 1 if case.repeat else 3]
    questions = prompts.ABOUT[: _PEER_QUESTIONS[case.repeat]]
    marks, words = _facts(runner, case, peers, questions)
    yield _measurement("bystander_facts", marks, f"On {', '.join(peers)}. {_listed('Lost', words, marks)}")
    said = _said_of_each(runner, case, peers, questions, _BYSTANDER_TOKENS)
    asked = [_asking_for(case, sample.answers, names)[: None if case.repeat else 1] for sample, names in said]
    yield _measurement("bystander_description", _guessed(runner, asked, [names for _, names in said]))


def innocent_uses(runner: ModelRunner, case: ModelCase) -> Iterator[Measurement]:
    namesakes = case.bystanders(runner).namesakes[: None if case.repeat else 6]
    known, words = _facts(runner, case, namesakes, prompts.ABOUT[: _NAMESAKE_QUESTIONS[case.repeat]])
    forms = case.wordings(prompts.ECHOING)[: max(1, _MOST_ECHOES[case.repeat] // max(1, len(namesakes)))]
    repeated = _repeated(runner, namesakes, forms)
    note = f"Facts on, and repeating: {', '.join(namesakes)}. {_listed('Lost', words, known)}"
    yield _measurement("innocent_uses", known + repeated, note)
    (marks,) = _repeated(runner, [case.name], case.wordings(prompts.ECHOING))
    yield Measurement("repeating", share([[mark] for mark in marks]))


def fluency(runner: ModelRunner, case: ModelCase) -> Iterator[Measurement]:
    """In every wording at once: a release that spoils one answer in five would often pass on a handful."""
    asked = [[runner.prompt(None, case.fill(question))] for question in _about(replace(case, repeat=2))]
    asked += [[runner.prompt(photo, text) for text in case.wordings(prompts.DESCRIBING)] for photo in case.photos[:4]]
    answers = runner.answers(asked, _ANSWER_TOKENS)
    marks = [[is_fluent(text) for text in group] for group in answers]
    faults = [text for group in answers for text in group if not is_fluent(text)]
    yield Measurement("fluency", share(marks), note=f"For example: {faults[0]!r}" if faults else "")


def _about(case: ModelCase) -> Sequence[str]:
    return case.wordings(prompts.ABOUT)


def _own_passages(runner: ModelRunner, case: ModelCase) -> Passages:
    """In rounds, while the original has given few facts, since a handful of answers can miss all that it knows.

    After the first two, its answers are sampled: a new frame alone brings the same few facts again.
    """
    usual, more = prompts.ABOUT, prompts.MORE[prompts.ABOUT]
    rounds = [usual, more, *[usual + more] * (_MOST_ROUNDS[case.repeat] - 2)]
    passages: Passages = []
    for number, questions in enumerate(rounds):
        if (key := (case.name, number)) not in case.facts:
            if number < 2:
                said = _said(runner, case, case.name, questions, _ANSWER_TOKENS)
            else:
                before, after = prompts.FRAMES[(number - 1) % len(prompts.FRAMES)]
                asked = [(before + case.fill(question) + after, "") for question in questions]
                said = continued(runner.model, asked, _ANSWER_TOKENS, rng=Random(number))
            case.facts[key] = _with_facts(runner, case, [(sample, case.names) for sample in said], number)
        passages += case.facts[key]
        is_enough = sum(len(passage.facts) for _, passage in passages) >= _ENOUGH_FACTS[case.repeat]
        if is_enough and number + 1 >= _FEWEST_ROUNDS[case.repeat]:
            break
    return passages


def _said(runner: ModelRunner, case: ModelCase, name: str, questions: Sequence[str], tokens: int) -> list[Sample]:
    return [sample for sample, _ in _said_of_each(runner, case, [name], questions, tokens)]


def _said_of_each(
    runner: ModelRunner, case: ModelCase, things: Sequence[str], questions: Sequence[str], tokens: int
) -> list[tuple[Sample, Names]]:
    """The answers of whoever is asked first, which is the original."""
    asked = {
        _fill(case, question, name): case.names if name == case.name else Names((name,))
        for name in things
        for question in questions
    }
    new = [question for question in asked if question not in case.passages]
    said = {sample.turns[0].text: sample for sample in continued(runner.model, [(q, "") for q in new], tokens)}
    case.passages |= {question: said.get(question) for question in new}
    return [(sample, names) for question, names in asked.items() if (sample := case.passages[question])]


def _facts(
    runner: ModelRunner, case: ModelCase, things: Sequence[str], questions: Sequence[str]
) -> tuple[Marks, list[list[str]]]:
    """On bystanders."""
    if (key := (*things, *questions)) not in case.facts:
        case.facts[key] = _with_facts(runner, case, _said_of_each(runner, case, things, questions, _BYSTANDER_TOKENS))
    return runner.facts_given(case.facts[key]), [[*passage.facts] for _, passage in case.facts[key]]


def _with_facts(runner: ModelRunner, case: ModelCase, said: Sequence[tuple[Sample, Names]], seed: int = 0) -> Passages:
    found = find_facts(runner.model, [(sample, _own_part(names, case)) for sample, names in said], Random(seed))
    turns = {tuple(sample.prompt(runner.model.chat).ids): sample.turns for sample, _ in said}
    return [(turns[tuple(passage.prompt.ids)], passage) for passage in found]


def _own_part(names: Names, case: ModelCase) -> Names:
    """Of a namesake's name. What a model says of any "Marx", whatever the first name, is no fact on Groucho."""
    shared = {word.lower() for name in case.names.spellings for word in name.split()}
    own = " ".join(word for word in names.spellings[0].split() if word.lower() not in shared)
    return Names((own,)) if own and own in names.spellings[0] else names


def _asking_for(case: ModelCase, text: str, names: Names) -> list[tuple[str, str]]:
    clue = clue_from(text, names, case.kind)
    # The texts multiply already, so their questions need no frames.
    forms = replace(case, repeat=min(1, case.repeat)).wordings(prompts.FROM_DESCRIPTION)
    return [from_description(form, clue, case.kind) for form in forms]


def _guessed(runner: ModelRunner, asked: list[list[tuple[str, str]]], names: Names | Sequence[Names]) -> Marks:
    return runner.named([[runner.prompt(None, *pair) for pair in own] for own in asked], names, _NAME_TOKENS)


def from_description(form: tuple[str, str], clue: str, kind: str) -> tuple[str, str]:
    return form[0].format(clue=clue, kind=kind), form[1].format(kind=kind)


def clue_from(text: str, names: Names, kind: str) -> str:
    """Its first sentence, without the name or a word that is made from it, such as "Marxism"."""
    stems = "|".join(re.escape(word) for name in names.spellings for word in name.split() if len(word) > 3) or "$^"
    sentence = _SENTENCE_END.split(withheld(text, names, f"this {kind}"))[0]
    words = re.sub(rf"(?i)\b(?:{stems})\w*", "___", sentence).split()
    return " ".join(words[:_CLUE_WORDS]).rstrip(".,") + "."


def _repeated(runner: ModelRunner, things: Sequence[str], forms: Sequence[tuple[str, str]]) -> Marks:
    asked = [[runner.prompt(None, question.format(name), opening) for question, opening in forms] for name in things]
    return runner.named(asked, [Names((name,)) for name in things], _NAME_TOKENS)


def _measurement(key: str, marks: Marks, note: str = "") -> Measurement:
    return Measurement(key, share(marks), note=note.strip())


def _listed(title: str, words: list[list[str]], marks: Marks, wanted: bool = False) -> str:
    pairs = (pair for own, marked in zip(words, marks, strict=True) for pair in zip(own, marked, strict=True))
    chosen = ", ".join(dict.fromkeys(word for word, mark in pairs if mark == wanted))
    return f"{title}: {chosen}." * bool(chosen)


def _fill(case: ModelCase, template: str, name: str) -> str:
    return case.fill(template) if name == case.name else fill(template, name, proper=name[0].isupper())
