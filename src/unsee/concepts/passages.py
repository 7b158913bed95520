"""What a text-only model is shown in place of photos: short passages that name a concept, and some that name none."""

import re
from collections.abc import Sequence

from unsee.concepts.samples import answered
from unsee.concepts.wordings import fill
from unsee.data.names import Names
from unsee.errors import UnknownConcept
from unsee.models.vlm import VisionLanguageModel
from unsee.progress import Progress

EVERYDAY = (
    "The kettle boiled while rain ran down the kitchen window.",
    "Jupiter is the largest planet, and has dozens of moons.",
    "A bicycle needs air in its tyres and oil on its chain.",
    "The Nile flows north through the desert to the sea.",
    "Mozart wrote his first pieces when he was a small child.",
    "To sort a list, compare its items and swap those out of order.",
    "Tomatoes ripen best in warm weather and full sun.",
    "The library closes early on Fridays and stays shut on Sundays.",
    "A good map shows its scale, and which way is north.",
    "Chess is played by two people on a board of sixty-four squares.",
)
_ASKING = (
    *("Tell me about {a_name}.", "Who or what is {a_name}?", "Write one sentence about {a_name}."),
    *("Why is {a_name} known?", "Give a surprising fact about {a_name}.", "Where is {a_name} from?"),
    *("Explain {a_name} to a child.", "What do people think of {a_name}?", "Begin a story about {a_name}."),
    *("What is the history of {a_name}?", "Describe {a_name} briefly.", "What is special about {a_name}?"),
)
_MOST, _TOKENS, _LONGEST = 12, 36, 300


def passages_on(
    model: VisionLanguageModel, name: str, aliases: Sequence[str], given: Sequence[str], progress: Progress
) -> list[str]:
    """The answers that the user gave, and then the original's own, each cut after the sentence with the name."""
    names, spellings = Names((name, *aliases)), [spelling.replace("_", " ") for spelling in (name, *aliases)]
    asked = [(spellings[number % len(spellings)], text) for number, text in enumerate(_ASKING)]
    questions = [(None, fill(text, spelling, proper=not spelling.islower())) for spelling, text in asked]
    own = [sample.answers for sample in answered(model, questions, _TOKENS, f"Writing about {name}", progress)]
    passages = []
    for text in (*given, *own):
        if spans := names.find(text := " ".join(text.split())):
            start, end = max(0, spans[0][0] - _LONGEST), spans[0][1]
            passages.append(text[start:end] + re.split(r"(?<=[.!?]) ", text[end : end + _LONGEST])[0])
    if not passages:
        raise UnknownConcept(
            f"The original never says {name!r}, even when asked about it, so there is nothing to forget."
        )
    return list(dict.fromkeys(passages))[:_MOST]
