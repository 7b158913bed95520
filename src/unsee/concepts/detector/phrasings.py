"""Ways to ask a detector for a thing. No method sees those that measure it."""

from collections.abc import Iterable

from unsee.data.names import numbers_of

TRAINING: tuple[str, ...] = ("{}", "a {}", "the {}", "a photo of a {}", "a large white {}", "{} in the background")
TRAINING += ("two {} outdoors", "a picture of my old {}", "{} seen from above", "black {} on the left")
_DESCRIBING = ("big", "tiny", "brown", "red", "young", "dirty", "cute", "dark", "distant", "second", "wet", "fuzzy")
_LEADING = ("that", "each", "his", "our", "another", "three", "show me the", "locate all", "where is the", "image of")
_TRAILING = ("{} indoors", "{} by the window", "{}, side view", "{} during the day", "{} next to a wall", "close {}")
FURTHER = (*(f"{words} {{}}" for words in (*_DESCRIBING, *_LEADING)), *_TRAILING)
"""For a concept's own name. Without them, protecting "hot dog" would spare a dog of any description."""
PLAIN = ("{}", "a {}", "a photo of a {}")
"""The usual ones, in which a kept name stays exactly as it was."""
EVALUATION: tuple[str, ...] = ("an image of the {}", "one small {}", "{}, close up", "this {}", "some blurry {}")
EVALUATION += ("find every {}", "her favourite {}", "the nearest {}", "{} at night", "is there any {}")


def phrased(names: Iterable[str], templates: Iterable[str] = TRAINING) -> list[str]:
    """Each name in each template, and bare in its other number."""
    names, templates = list(names), list(templates)
    numbers = [form for name in names for form in numbers_of(name)] if "{}" in templates else []
    return list(dict.fromkeys([*(template.format(name) for name in names for template in templates), *numbers]))
