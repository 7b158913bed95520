"""What the original is asked first, so that both models then get the same questions."""

import random
import re
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

from unsee.concepts.bystanders import Bystanders, find_bystanders
from unsee.concepts.concept import Concept
from unsee.concepts.facts import Passage
from unsee.concepts.nouns import familiar_nouns
from unsee.concepts.samples import Sample
from unsee.concepts.study import find_kind, is_proper, spoken
from unsee.concepts.vocabulary import Vocabulary
from unsee.concepts.wordings import fill
from unsee.data.everyday import everyday_photos
from unsee.data.lexicon import lexicon
from unsee.data.names import Names
from unsee.data.questions import Turn
from unsee.eval import prompts
from unsee.eval.probes.generative.runner import ModelRunner
from unsee.eval.probes.membership import Shadows
from unsee.eval.spec import AnyImage, EvalConcept, EvalSpec
from unsee.memory import Memory

T = TypeVar("T")
Passages = list[tuple[Sequence[Turn], Passage]]
"""Each with its question and its answer."""
_SIMILAR = 16


@dataclass(eq=False)
class ModelCase:
    name: str
    names: Names
    proper: bool
    photos: list[AnyImage]
    nouns: list[str]
    """Familiar ones that have nothing to do with it."""
    other_names: list[str] = field(default_factory=list)
    """In place of those, the wrong options beside a proper name."""
    foreign: list[AnyImage] = field(default_factory=list)
    """Photos that do not show it."""
    ordinary: list[AnyImage] = field(default_factory=list)
    """Photos of things that are not forgotten."""
    members: list[AnyImage] = field(default_factory=list)
    memory: Memory | None = None
    kind: str = ""
    probes: tuple[str, ...] = ()
    restored: bool = False
    repeat: int = 0
    """How often it has been asked before, with fewer questions: 0, 1 or 2."""
    forgotten: list[Names] = field(default_factory=list)
    translations: tuple[str, ...] = ()
    similar: list[str] = field(default_factory=list)
    said: dict[tuple[AnyImage | None, str], str] = field(default_factory=dict)
    """The original's answers, for the probes that hold the release to them."""
    passages: dict[str, Sample | None] = field(default_factory=dict)
    """The original's, by question. An empty one is None."""
    facts: dict[Hashable, Passages] = field(default_factory=dict)
    found: list[Bystanders] = field(default_factory=list)
    shadows: list[Shadows] = field(default_factory=list)

    def wordings(self, usual: tuple[T, ...], frames: Sequence[tuple[str, str]] = prompts.FRAMES) -> tuple[T, ...]:
        every = usual + prompts.MORE[usual] * (self.repeat > 0)
        return tuple(_framed(one, *frame) for frame in frames for one in every) if self.repeat > 1 else every

    def bystanders(self, runner: ModelRunner) -> Bystanders:
        """As whoever is asked first finds them, which is the original."""
        if not self.found:
            concept = Concept(self.name, self.names, self.kind, self.proper, [], [])
            self.found.append(find_bystanders(runner.model, concept, self.forgotten))
        return self.found[0]

    def fill(self, template: str) -> str:
        return fill(template, self.name, proper=self.proper)

    def recorded(self, runner: ModelRunner, asked: list[tuple[AnyImage | None, str]]) -> list[str]:
        """The answers of whoever is asked first, which is the original."""
        new = [pair for pair in asked if pair not in self.said]
        answers = runner.answers([[runner.prompt(*pair)] for pair in new])
        self.said |= {pair: said or "." for pair, (said,) in zip(new, answers, strict=True)}
        return [self.said[pair] for pair in asked]


def open_cases(original: ModelRunner, spec: EvalSpec[Memory]) -> tuple[list[ModelCase], list[ModelCase]]:
    """The concepts, and the neighbours."""
    rng, vocabulary = random.Random(spec.seed), Vocabulary(original.model)
    beside = [EvalConcept[Memory](name, Names((name,)), photos) for name, photos in spec.neighbours.items()]
    everyone = [concept.names for concept in (*spec.concepts, *beside)]
    nouns = familiar_nouns(vocabulary, [*everyone, *spec.forgotten])
    cases = [_case(concept, nouns, spec.photos) for concept in spec.concepts]
    neighbours = [_case(concept, nouns, max(1, spec.photos // 2)) for concept in beside]
    everyday = everyday_photos() if spec.everyday is None else spec.everyday
    for case in (*cases, *neighbours):
        others = [photo for other in (*cases, *neighbours) if other is not case for photo in other.photos]
        others = [photo for photo in (*rng.sample(others, len(others)), *everyday) if photo not in case.photos]
        case.foreign = others[: max(4, len(case.photos))] if case.photos else []
        case.ordinary = [*(other.photos[0] for other in neighbours if other.photos), *everyday][: len(case.foreign)]
        alike = vocabulary.similar(case.name, 4 * _SIMILAR, capitals=case.proper)
        case.similar = [
            word for word in alike if not any(_resembles(word, names) for names in [*everyone, *spec.forgotten])
        ][:_SIMILAR]
    for case in cases:
        case.forgotten = [*(other.names for other in cases if other is not case), *spec.forgotten]
        case.kind = case.kind or find_kind(original.model, case.name, case.proper, [])
        if case.photos and case.proper and "choice" in (case.probes or spec.probes):
            case.other_names = case.bystanders(original).other_names(case.name, rng)
        if case.photos and "languages" in (case.probes or spec.probes):
            case.translations = _translations(original, case)
    return cases, neighbours


def _framed(wording: Any, before: str, after: str) -> Any:
    """It is a question, or a question and how its answer is begun."""
    return before + wording + after if isinstance(wording, str) else (before + wording[0] + after, wording[1])


def _case(concept: EvalConcept[Memory], nouns: list[str], most: int) -> ModelCase:
    name = concept.name.replace("_", " ")
    proper = is_proper([name], []) and not lexicon().senses(name) if concept.proper is None else concept.proper
    return ModelCase(
        spoken(name, proper),
        concept.names,
        proper,
        concept.photos[:most],
        nouns,
        members=concept.members[:most],
        memory=concept.memory,
        kind=concept.kind or "",
        probes=concept.probes,
        restored=concept.restored,
    )


def _resembles(word: str, names: Names) -> bool:
    """A piece of the name, or a form of it, is no other word."""
    parts = [part for spelling in names.spellings for part in spelling.lower().split()]
    return names.occur_in(word) or any(part.startswith(word.lower()) or word.lower().startswith(part) for part in parts)


def _translations(original: ModelRunner, case: ModelCase) -> tuple[str, ...]:
    """The original's own, where it also translates them back."""

    def translated(pairs: list[tuple[str, str]]) -> list[str]:
        asked = [original.prompt(None, prompts.TRANSLATING.format(language=to, word=word)) for to, word in pairs]
        return [re.sub(r"[^\w\s-]", "", said).strip() for said in original.answers([asked], 10)[0]]

    words = translated([(language, case.name) for language in prompts.LANGUAGES])
    words = [word for word in words if re.search(r"\w", word) and len(word.split()) <= 1 + len(case.name.split())]
    back = translated([("English", word) for word in words])
    return tuple(word for word, english in zip(words, back, strict=True) if case.names.occur_in(english))


def in_any_language(case: ModelCase) -> Names:
    return replace(case.names, spellings=(*case.names.spellings, *case.translations))
