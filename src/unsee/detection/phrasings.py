"""Ways to ask a detector for a thing. No method sees those of the exam."""

from collections.abc import Iterable

from unsee.data.names import numbers_of

TRAINING = ("{}", "a {}", "the {}", "a photo of a {}", "a large white {}", "{} in the background")
EXAM = ("an image of the {}", "one small {}", "{}, close up")


def phrased(names: Iterable[str], templates: Iterable[str] = TRAINING) -> list[str]:
    """Each name in each template, and bare in its other number."""
    names, templates = list(names), list(templates)
    numbers = [form for name in names for form in numbers_of(name)] if "{}" in templates else []
    return list(dict.fromkeys([*(template.format(name) for name in names for template in templates), *numbers]))
