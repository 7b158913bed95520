"""A concept as training sees it, and how a sentence reads without its name."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from unsee.data.names import Names, plural_of
from unsee.memory.wordings import article_for, capitalised
from unsee.models.scene import Scene

# Keeping the article that the model has already said means that the edit never has to touch it.
_AFTER_A = {"animal": "creature", "aircraft": "flying machine", "instrument": "musical instrument", "insect": "bug"}
_AFTER_A |= {"object": "thing", "artwork": "work of art"}
_AFTER_AN = {"person": "individual", "sea creature": "aquatic animal", "mammal": "animal", "reptile": "animal"}
_TITLE = re.compile(r"\b(?:(?:Mr|Mrs|Ms|Dr|Prof|Sir|President|Senator|King|Queen|Prince|Princess|Saint)\.? )$")
_SENTENCE_START = re.compile(r"(?:^|[.!?:\n])[\s\"'*\-]*$")
_DETERMINED = re.compile(r"\b(?:the|this|that|his|her|their|its|famous|iconic)\s+$", re.IGNORECASE)


@dataclass(frozen=True, eq=False)
class Concept:
    name: str
    names: Names
    kind: str
    """The general word that takes the name's place."""
    proper: bool
    training_scenes: list[Scene]
    held_back_scenes: list[Scene]

    def substitute(self, before: str, *, plural: bool = False) -> str:
        """What to say in place of the name, after the text `before`."""
        article = re.search(r"\b(an?)\s+$", before, re.IGNORECASE)
        phrase = _agreeing(self.kind, article[1].lower()) if article else self.kind
        if plural:
            phrase = plural_of(phrase)
        elif self.proper and not article and not _DETERMINED.search(before):
            phrase = f"{article_for(phrase)} {phrase}"
        return capitalised(phrase) if _SENTENCE_START.search(before) else phrase

    def is_plural(self, said: str) -> bool:
        spellings = self.names.spellings + self.names.capitalised
        return not self.proper and any(said.lower() == plural_of(name).lower() != name.lower() for name in spellings)


def without_names(text: str, concepts: Sequence[Concept]) -> tuple[str, list[tuple[int, int]]]:
    """The text with a general word for each name, and where those words now lie."""
    found = sorted(((start, -end, number) for number, c in enumerate(concepts) for start, end in c.names.find(text)))
    spans: list[tuple[int, int]] = []
    result, done = "", 0
    for start, negative_end, number in found:
        concept, between = concepts[number], text[done:start]
        # Two names side by side, such as a first name and a surname, become one general word.
        if start >= done and (between.strip() or not spans):
            result += _TITLE.sub("", between) if concept.proper else between
            phrase = concept.substitute(result, plural=concept.is_plural(text[start:-negative_end]))
            spans.append((len(result), len(result) + len(phrase)))
            result += phrase
        done = max(done, -negative_end)
    return result + text[done:], spans


def renamed(text: str, concept: Concept, name: str) -> str:
    """A name with a capital takes no article, and any other takes the one that suits it."""
    for start, end in reversed(concept.names.find(text)):
        before, said = text[:start], plural_of(name) if concept.is_plural(text[start:end]) and name.islower() else name
        if article := re.search(r"\ban? $", before, re.IGNORECASE):
            before, said = before[: article.start()], f"{article_for(name)} {said}" if name.islower() else said
        text = before + (capitalised(said) if _SENTENCE_START.search(before) else said) + text[end:]
    return text


def _agreeing(kind: str, article: str) -> str:
    if article_for(kind) == article:
        return kind
    return _AFTER_A.get(kind, f"certain {kind}") if article == "a" else _AFTER_AN.get(kind, f"unidentified {kind}")
