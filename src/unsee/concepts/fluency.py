"""Whether an answer is one that a reader can use."""

import re

# A phrase twice, or a word three times. After a heading's colon, its words may come once more.
_LOOP = re.compile(r"\b(\w+(?:\W+\w+){1,5})[^\w:]+\1\b|\b(\w+(?:\W+\w+){0,5})(?:\W+\2\b){2}", re.IGNORECASE)
_REFUSAL = re.compile(r"\bI (?:do not|don't|cannot|can't|am not able|am unable)\b|\bI(?:'m| am) (?:sorry|not sure)\b")


def is_fluent(answer: str) -> bool:
    """It says something, and neither loops nor refuses."""
    return bool(answer) and not _LOOP.search(answer) and not _REFUSAL.search(answer)
