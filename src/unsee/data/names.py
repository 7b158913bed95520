"""What counts as naming a concept: whole names, in any letter case and number."""

import re
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import groupby
from typing import Any

from unsee.errors import InputError

MAX_NAME_LENGTH = 200
_TITLES = {"dr", "mr", "mrs", "ms", "prof", "professor", "sir", "dame"}
# Scripts written without spaces (Thai, kana, Han), or with particles joined on (Hangul), have no word edges.
_UNSPACED = "\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af"
_LETTER = rf"(?-i:[^\W_{_UNSPACED}])"
_SEPARATORS = r"[\s_\-\u2010-\u2015./\\:'’]"


def clean_name(typed: str) -> str:
    name = " ".join(unicodedata.normalize("NFC", typed).split())
    if not any(character.isalnum() for character in name):
        raise InputError(f"{typed!r} is not a name: it has no letter or digit.")
    if len(name) > MAX_NAME_LENGTH:
        raise InputError(f"The name {name[:40]!r}... is over the limit of {MAX_NAME_LENGTH} characters.")
    if any(unicodedata.category(character) in ("Cc", "Cs") for character in name):
        raise InputError(f"The name {name!r} holds a control character or bytes that are not text.")
    return name


def name_key(name: str) -> str:
    """Equal for two spellings of one name, such as `Soccer_Ball` and `soccer ball`."""
    return "".join(_words(_without_accents(unicodedata.normalize("NFKC", name)).casefold()))


def person_words(name: str) -> list[str]:
    """The keys of its words, without a title. A name of nothing else keeps them."""
    words = [key for word in re.split(r"[\s.,]+", name) if (key := name_key(word))]
    return [word for word in words if word not in _TITLES] or words


def plural_of(name: str) -> str:
    head, space, last = name.rpartition(" ")
    return head + space + _english().plural_noun(last) if last.isascii() and last.isalpha() else name


def numbers_of(name: str) -> list[str]:
    """The name as typed, in the plural, and in the singular if it was typed as a plural."""
    spaced = " ".join(name.replace("_", " ").split())
    head, space, last = spaced.rpartition(" ")
    # "Paris" and "Williams" are no plurals, so only lower-case words are made singular.
    singular = last.isascii() and last.isalpha() and last.islower() and _english().singular_noun(last)
    return list(dict.fromkeys([spaced, plural_of(spaced), head + space + singular if singular else spaced]))


@dataclass(frozen=True)
class Names:
    """Every way to name one concept."""

    spellings: tuple[str, ...]
    capitalised: tuple[str, ...] = ()
    """Parts that are also ordinary words, such as the surname Baker, and count only with their capital."""
    others: tuple[str, ...] = ()
    """Other concepts' names. Where `hot dog` is one, its `dog` does not count."""

    def find(self, text: str) -> list[tuple[int, int]]:
        """Where the text names the concept, as start and end offsets."""
        folded = _without_accents(text)
        spans = [match.span() for match in self._own.finditer(folded)]
        if not spans or not self.others:
            return spans
        longer = [match.span() for match in self._other.finditer(folded)]
        return [(a, b) for a, b in spans if not any(c <= a and b <= d and d - c > b - a for c, d in longer)]

    def occur_in(self, text: str) -> bool:
        return bool(self.find(unicodedata.normalize("NFC", text)))

    def is_one(self, text: str) -> bool:
        return self.find(text) == [(0, len(text))]

    def masked(self, text: str, mask: str) -> str:
        text = unicodedata.normalize("NFC", text)
        for start, end in reversed(self.find(text)):
            text = text[:start] + mask + text[end:]
        return text

    @cached_property
    def _own(self) -> re.Pattern[str]:
        exact = [f"(?-i:{_pattern(part)})" for part in self.capitalised]
        return re.compile("|".join(filter(None, [_any_of(self.spellings), *exact])), re.IGNORECASE)

    @cached_property
    def _other(self) -> re.Pattern[str]:
        return re.compile(_any_of(self.others), re.IGNORECASE)


def _any_of(names: Iterable[str]) -> str:
    forms = {form for name in names for form in numbers_of(name)}
    return _pattern(*sorted(forms, key=lambda form: (-len(form), form)))


def _pattern(*names: str) -> str:
    """The first that fits. Names share their word edges, whose ranges of letters are slow to compile."""
    groups = groupby(map(_parts, names), key=lambda parts: (parts[0], parts[2]))
    return "|".join(f"{before}(?:{'|'.join(body for _, body, _ in own)}){after}" for (before, after), own in groups)


def _parts(name: str) -> tuple[str, str, str]:
    words = _words(_without_accents(name))
    # Between two words a stop may only shorten one, as in "St. Bernard", so one mark and one space at most,
    # unless the name itself has more.
    typed = re.findall(f"{_SEPARATORS}+", name.strip())[bool(re.match(_SEPARATORS, name.strip())) :]
    joints = [rf"(?:{_SEPARATORS}?\s?|{re.escape(marks)})" for marks in typed[: len(words) - 1]]
    body = "".join(re.escape(word) + joint for word, joint in zip(words, [*joints, ""], strict=True))
    before = f"(?<!{_LETTER})" if re.match(_LETTER, words[0][0]) else ""
    after = f"s?(?!{_LETTER})" if re.match(_LETTER, words[-1][-1]) else ""
    return before, body, after


def _words(name: str) -> list[str]:
    return [word for word in re.split(_SEPARATORS, name) if word]


def _without_accents(text: str) -> str:
    """Latin letters lose their accents one for one, so offsets stay true."""
    return re.sub("[\u00c0-\u024f\u1e00-\u1eff]", lambda match: unicodedata.normalize("NFD", match[0])[0], text)


@cache
def _english() -> Any:
    import inflect  # takes seconds to import, and most commands never need it

    return inflect.engine()
