"""A concept, as the detector methods see it."""

from dataclasses import dataclass, replace
from functools import cached_property

from unsee.data.names import Names, name_key, numbers_of


@dataclass(frozen=True)
class Target:
    name: str
    spellings: tuple[str, ...]
    """The name and the aliases that the user gave."""
    synonyms: tuple[str, ...] = ()
    """Found by unsee, and forgotten too."""
    rivals: tuple[str, ...] = ()
    """Other things of its kind, and other things that borrow its name, as "hot dog" does."""
    broader: tuple[str, ...] = ()
    near: tuple[str, ...] = ()
    """The ordinary nouns that are most like it without being it."""
    collinear: tuple[str, ...] = ()
    """The names to keep that are nearly the concept itself, to this detector."""

    @cached_property
    def claimed(self) -> frozenset[str]:
        return frozenset(word.lower() for name in (*self.spellings, *self.synonyms) for word in numbers_of(name))

    @property
    def other_words(self) -> list[str]:
        """The synonyms that do not merely hold a spelling, as "guide dog" does."""
        own = Names(self.spellings)
        return [word for word in self.synonyms if not own.occur_in(word)]

    def alone(self) -> "Target":
        return replace(self, synonyms=())

    def covers(self, label: str, is_phrase: bool = False) -> bool:
        """A class is the concept if it is one of its spellings, and a phrase if it holds one, or a synonym."""
        return self._names.occur_in(label) if is_phrase else name_key(label) in self._keys

    @cached_property
    def _keys(self) -> set[str]:
        return {name_key(form) for spelling in self.spellings for form in numbers_of(spelling)}

    @cached_property
    def _names(self) -> Names:
        return Names((*self.spellings, *self.synonyms), others=self.rivals)
