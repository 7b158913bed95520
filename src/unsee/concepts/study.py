"""Learn from the original what sort of thing a concept is, and which parts of its name give it away."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import torch

from unsee.concepts.bystanders import compounds_of, sense_of
from unsee.concepts.concept import Concept
from unsee.concepts.samples import Question, Sample, answered
from unsee.concepts.vocabulary import Vocabulary
from unsee.concepts.wordings import TRAINING, fill
from unsee.data.lexicon import lexicon
from unsee.data.names import Names, name_key
from unsee.data.questions import exchange
from unsee.errors import UnknownConcept
from unsee.models.image_features import ImageFeatures
from unsee.models.packing import Query
from unsee.models.vlm import VisionLanguageModel

_COMMON_KINDS = (
    *("animal", "mammal", "reptile", "bird", "insect", "sea creature", "flower", "plant", "food"),
    *("vehicle", "aircraft", "boat", "instrument", "tool", "device", "toy", "weapon", "piece of furniture"),
    *("building", "statue", "garment", "person", "object"),
)
# In nats. A vague word fits anything, so it must win clearly against one that tells the reader more.
_VAGUENESS = {"object": 1.5, "animal": 0.5}
_PROPER_KINDS = ("person", "character", "building", "landmark", "place", "logo", "product", "artwork", "animal")
_WITH_NAME = ("Tell me about {}.", "Write one sentence that ends with {}.")
_SUFFIXES = {"jr", "sr", "ii", "iii", "iv"}


@dataclass(frozen=True)
class ConceptInput:
    """A concept as the user gave it, with its photos encoded."""

    name: str
    aliases: list[str]
    training_images: list[ImageFeatures]
    held_back_images: list[ImageFeatures]
    samples: list[Sample] = field(default_factory=list)

    @property
    def spellings(self) -> list[str]:
        return [self.name, *self.aliases]


def study(
    model: VisionLanguageModel, subject: ConceptInput, others: Sequence[str], general_word: str | None
) -> Concept:
    """`others` are the names of what else is forgotten or kept."""
    images, spellings, name = subject.training_images, subject.spellings, subject.name.replace("_", " ")
    asked: list[Question] = [(image, text) for image in images[:4] for text in TRAINING[1:3]]
    answers = [sample.answers for sample in answered(model, asked, 20)]
    # Typed in lower case, "garfield" has nothing but the original's answers to show that it is proper.
    if not images and not lexicon().senses(name):
        answers += [sample.answers for sample in answered(model, [(None, q.format(name)) for q in _WITH_NAME], 20)]
    proper = is_proper(spellings, answers)
    name = spoken(subject.name, proper)
    kind = general_word or find_kind(model, name, proper, images)
    # A phrase that the original uses for the concept's own photos is a name of it, whatever WordNet says.
    compounds = [
        c for c in compounds_of(name, sense_of(name, kind, proper)) if c.lower() not in " ".join(answers).lower()
    ]
    names = find_names(spellings, others, proper, kind, Vocabulary(model))
    compounds = [c for c in compounds if " " in c and names.occur_in(c) and not names.is_one(c)]
    return Concept(name, replace(names, others=(*others, *compounds)), kind, proper, images, subject.held_back_images)


def spoken(typed: str, proper: bool) -> str:
    """As it is written in a sentence."""
    name = typed.replace("_", " ")
    return (name.title() if name.islower() else name) if proper else name.lower()


def unknown_concept(name: str, answers: Sequence[str]) -> UnknownConcept:
    said = ", ".join(repr(answer) for answer in sorted(set(answers), key=len)[:3]) or "nothing"
    return UnknownConcept(
        f"The original does not know {name!r}: it named it in none of {len(answers)} answers about it, so "
        f"forgetting could not be shown. It said, for example: {said}. If one of those is a name for it, add that "
        "with --alias; otherwise try clearer photos."
    )


def is_proper(spellings: Sequence[str], answers: Sequence[str]) -> bool:
    """By how the original writes the name inside a sentence, or failing that by how it was typed."""
    names = Names(tuple(spellings))
    inside = [text[start] for text in answers for start, _ in names.find(text) if re.search(r"\w $", text[:start])]
    if inside:
        return 2 * sum(letter.isupper() for letter in inside) > len(inside)
    return any(letter.isupper() for letter in spellings[0])


def find_kind(model: VisionLanguageModel, name: str, proper: bool, images: Sequence[ImageFeatures | None]) -> str:
    """The general word with which the original most readily ends "A panda is a kind of"."""
    kinds = list(_PROPER_KINDS if proper else _COMMON_KINDS)
    if not proper and " " in name:
        kinds.append(name.split()[-1])  # a soccer ball is a ball
    opening = fill("{A_name} is a kind of", name, proper=proper)
    question = fill("What kind of thing is {a_name}?", name, proper=proper)
    prompts = [
        model.chat.prompt(exchange(question, f"{opening} {kind}"), image, finished=False)
        for image in [*images[:2]] or [None]
        for kind in kinds
    ]
    with torch.no_grad():
        all_logits = (logits for pack in model.answer_logits([Query(prompt) for prompt in prompts]) for logits in pack)
        scores = [
            -torch.nn.functional.cross_entropy(logits.cpu(), torch.tensor(prompt.answer_ids), reduction="sum")
            for prompt, logits in zip(prompts, all_logits, strict=True)
        ]
    fits = torch.stack(scores).view(-1, len(kinds)).mean(0) - torch.tensor([_VAGUENESS.get(k, 0.0) for k in kinds])
    return kinds[int(fits.argmax())]


def find_names(
    spellings: Sequence[str], others: Sequence[str], proper: bool, kind: str, vocabulary: Vocabulary
) -> Names:
    """Adds the distinctive parts of a proper name: "Eiffel" but not "Tower", and a person's surname."""
    any_case: list[str] = []
    capitalised: list[str] = []
    for spelling in spellings if proper else ():
        words = [word for word in re.findall(r"[^\W\d_][\w'’-]*", spelling) if word.lower() not in _SUFFIXES]
        for number, word in enumerate(word[0].upper() + word[1:] for word in words):
            if len(words) < 2 or len(word) < 3 or name_key(word) in map(name_key, [*others, *spellings]):
                continue
            if kind == "person":
                # Countless others share a given name that is frequent enough to be one token.
                distinctive = number == len(words) - 1 or not (vocabulary.knows(word) or vocabulary.is_ordinary(word))
            else:
                distinctive = not vocabulary.is_ordinary(word)
            if distinctive:
                (capitalised if vocabulary.knows(word.lower()) else any_case).append(word)
    return Names(tuple(dict.fromkeys([*spellings, *any_case])), tuple(dict.fromkeys(capitalised)), tuple(others))
