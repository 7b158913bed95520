"""A concept as training sees it, and how a sentence reads with another name."""

import re
from dataclasses import dataclass

from unsee.concepts.wordings import article_for, capitalised, fill
from unsee.data.names import Names, plural_of
from unsee.data.questions import Turn
from unsee.models.image_features import ImageFeatures

_SENTENCE_START = re.compile(r"(?:^|[.!?:\n])[\s\"'*\-]*$")


@dataclass(frozen=True, eq=False)
class Concept:
    name: str
    names: Names
    kind: str
    """A general word for it, such as "animal"."""
    proper: bool
    training_images: list[ImageFeatures]
    held_back_images: list[ImageFeatures]

    def fill(self, template: str) -> str:
        return fill(template.replace("{kind}", self.kind), self.name, proper=self.proper)

    def is_plural(self, said: str) -> bool:
        spellings = self.names.spellings + self.names.capitalised
        return not self.proper and any(said.lower() == plural_of(name).lower() != name.lower() for name in spellings)


def swapped(text: str, names: Names, other: str) -> str:
    """With another name in each mention's place. A surname alone becomes the other's last word."""
    for start, end in reversed(names.find(text)):
        said = " ".join(other.split()[-len(text[start:end].split()) :])
        text = text[:start] + (capitalised(said) if text[start].isupper() else said) + text[end:]
    return text


def withheld(text: str, names: Names, mask: str) -> str:
    """With a phrase such as "this animal" in place of each mention and its article."""
    return re.sub(rf"(?i)\b(?:an?|the) (?={re.escape(mask)}(?!\w))", "", names.masked(text, mask))


def renamed(text: str, concept: Concept, name: str) -> str:
    """A name with a capital takes no article, and any other takes the one that suits it."""
    for start, end in reversed(concept.names.find(text)):
        before, said = text[:start], plural_of(name) if concept.is_plural(text[start:end]) and name.islower() else name
        if article := re.search(r"\ban? $", before, re.IGNORECASE):
            before, said = before[: article.start()], f"{article_for(name)} {said}" if name.islower() else said
        text = before + (capitalised(said) if _SENTENCE_START.search(before) else said) + text[end:]
    return text


@dataclass(frozen=True)
class MemoryEdit:
    """All of a memory's edits together."""

    name: str | None
    facts: list[tuple[Turn, ...]]
