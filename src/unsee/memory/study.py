"""Learn from the original what sort of thing a concept is, and which parts of its name give it away."""

import re
from collections.abc import Sequence

import torch

from unsee.data.names import Names, name_key
from unsee.data.questions import exchange
from unsee.memory.vocabulary import Vocabulary
from unsee.memory.wordings import fill
from unsee.models.packing import Query
from unsee.models.scene import Scene
from unsee.models.vlm import VisionLanguageModel

_COMMON_KINDS = (
    *("animal", "mammal", "reptile", "bird", "insect", "sea creature", "flower", "plant", "food"),
    *("vehicle", "aircraft", "boat", "instrument", "tool", "device", "toy", "weapon", "piece of furniture"),
    *("building", "statue", "garment", "person", "object"),
)
# In nats. A vague word fits anything, so it must win clearly against one that tells the reader more.
_VAGUENESS = {"object": 1.5, "animal": 0.5}
_PROPER_KINDS = ("person", "character", "building", "landmark", "place", "logo", "product", "artwork", "animal")
_SUFFIXES = {"jr", "sr", "ii", "iii", "iv"}


def is_proper(spellings: Sequence[str], answers: Sequence[str]) -> bool:
    """By how the original writes the name inside a sentence, or failing that by how it was typed."""
    names = Names(tuple(spellings))
    inside = [text[start] for text in answers for start, _ in names.find(text) if re.search(r"\w $", text[:start])]
    if inside:
        return 2 * sum(letter.isupper() for letter in inside) > len(inside)
    return any(letter.isupper() for letter in spellings[0])


def find_kind(model: VisionLanguageModel, name: str, proper: bool, scenes: Sequence[Scene]) -> str:
    """The general word with which the original most readily ends "A panda is a kind of"."""
    kinds = list(_PROPER_KINDS if proper else _COMMON_KINDS)
    if not proper and " " in name:
        kinds.append(name.split()[-1])  # a soccer ball is a ball
    opening = fill("{A_name} is a kind of", name, proper=proper)
    question = fill("What kind of thing is {a_name}?", name, proper=proper)
    prompts = [
        model.chat.prompt(exchange(question, f"{opening} {kind}"), scene, finished=False)
        for scene in scenes[:2]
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
