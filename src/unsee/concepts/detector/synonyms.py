"""Find what else a concept is called. WordNet proposes, and the detector's own text encoder decides."""

from collections.abc import Collection, Iterable, Sequence
from itertools import takewhile

import torch
from torch import Tensor

from unsee.concepts.detector.nouns import NounIndex, spelling_cost
from unsee.concepts.detector.target import Target
from unsee.data.lexicon import Sense, is_defined_as, lexicon
from unsee.data.names import Names, name_key, numbers_of
from unsee.models.detectors import Detector

# The likeness to the name from which a word is forgotten with it, by what WordNet says of the two.
_SAME, _NARROWER, _AKIN, _UNLINKED = 0.3, 0.35, 0.6, 0.7
# A sibling with a word of its own is a thing of its own. One of several words is often a paraphrase.
_PARAPHRASE = 0.55
_COLLINEAR = 0.6
_DISTINCT = 0.53  # above this, an unlinked word may be a synonym, and is not held
_MOST_CANDIDATES, _MOST_SYNONYMS, _MOST_RIVALS, _NEAR = 80, 24, 40, 300
_SENSES = 4


def find_target(detector: Detector, noun_index: NounIndex, spellings: Sequence[str], others: Sequence[str]) -> Target:
    """`others` are the names that must stay apart from this one: those kept, and those of other concepts."""
    likeness = _Likeness(detector, noun_index, spellings)
    words, names = lexicon(), Names(tuple(spellings))
    bars: dict[str, float] = {}
    rivals, broader, own = list[str](), list[str](), set[Sense]()
    for spelling in spellings:
        sense = _meant(words.senses(spelling)[:_SENSES], names, likeness)
        mentioning = words.mentioning(spelling)
        narrower = words.narrower(sense) if sense else []
        kinds = [*(other for other in mentioning if is_defined_as(other, spelling)), *narrower]
        own.update(kinds)
        # WordNet lacks many compounds, such as "potted plant", and has others that end alike, such as "houseplant".
        *first, head = spelling.lower().split()
        akin = [word for word in _words_of(words.mentioning(head)) if word.endswith(head)] * bool(first and not sense)
        for found, bar in ((akin, _AKIN), (_words_of(kinds), _NARROWER), (sense.words if sense else (), _SAME)):
            bars |= {word: min(bar, bars.get(word, bar)) for word in found}
        # A compound of the name that is no kind of it, such as "hot dog", is another thing.
        rivals += [word for word in _words_of(mentioning) if spelling.lower() in word.split()]
        rivals += _words_of(words.siblings(sense)) if sense else []
        broader += [*(_words_of(words.ancestors(sense)) if sense else []), *[head] * bool(first and not sense)]

    apart = {name_key(form) for name in (*others, *spellings) for form in numbers_of(name)}

    def free(candidates: Iterable[str]) -> list[str]:
        return [word for word in dict.fromkeys(candidates) if name_key(word) not in apart]

    broader = [word for word in detector.fitting(free(broader)) if bars.get(word) != _SAME]
    apart |= {name_key(word) for word in broader}
    rivalry = likeness.of(likeness.commonest([word for word in free(rivals) if word not in bars], _MOST_RIVALS))
    bars |= {word: _PARAPHRASE if " " in word and not names.occur_in(word) else _UNLINKED for word in rivalry}
    alike = likeness.of(likeness.commonest([w for w in bars if w not in rivalry], _MOST_CANDIDATES))
    alike |= rivalry | likeness.indexed
    ranked = sorted(free(alike), key=lambda word: -alike[word])
    close = [word for word in ranked if alike[word] >= bars.get(word, _UNLINKED)]
    homonyms = [w for w in close if bars.get(w) == _NARROWER and _commoner_sense(w, own, likeness) > alike[w]]
    close = [word for word in close if word not in homonyms]
    synonyms = sorted(close, key=lambda word: (names.occur_in(word), bars.get(word) != _SAME))[:_MOST_SYNONYMS]
    near = [word for word in ranked if word not in bars and alike[word] < _DISTINCT][:_NEAR]
    rivals = [word for word in ranked if (word in rivalry or word in homonyms) and word not in close][:_MOST_RIVALS]
    nearness = likeness.of(detector.fitting(others))
    collinear = [name for name in nearness if nearness[name] >= _COLLINEAR]
    return Target(spellings[0], *map(tuple, (spellings, synonyms, rivals, broader, near, collinear)))


class _Likeness:
    """How like the concept's nearest spelling a word is, from -1 to 1."""

    def __init__(self, detector: Detector, noun_index: NounIndex, spellings: Sequence[str]) -> None:
        self._detector, self._noun_index = detector, noun_index
        self._own = self._meanings(spellings)
        self.indexed = dict(
            zip(noun_index.words, (noun_index.word_meanings @ self._own.T).amax(1).tolist(), strict=True)
        )

    def of(self, words: Sequence[str]) -> dict[str, float]:
        new = [word for word in words if word not in self.indexed]
        values = dict(zip(new, (self._meanings(new) @ self._own.T).amax(1).tolist(), strict=True)) if new else {}
        return {word: values[word] if word in values else self.indexed[word] for word in words}

    def commonest(self, words: Iterable[str], count: int) -> list[str]:
        """Those in the index cost nothing to read, so `count` limits the others: the shortest in tokens."""
        words = self._detector.fitting(list(words))
        new = [word for word in words if word not in self.indexed]
        lengths = dict(zip(new, map(spelling_cost, self._detector.tokens(new)), strict=True)) if new else {}
        return [word for word in words if word in self.indexed] + sorted(new, key=lengths.__getitem__)[:count]

    def nearest(self, word: str, others: Sequence[str]) -> float:
        """How like the nearest of these a word is."""
        if not (others := self._detector.fitting(others)):
            return -1.0
        meanings = self._meanings([word, *others])
        return float((meanings[1:] @ meanings[0]).max())

    def _meanings(self, phrases: Sequence[str]) -> Tensor:
        with self._detector.fast():
            vectors = self._detector.vectors(phrases)
        return self._noun_index.meanings(vectors)


def _meant(senses: Sequence[Sense], names: Names, likeness: _Likeness) -> Sense | None:
    """The sense whose relatives are most like the name to this detector: a "mouse" may be a rodent or a device."""
    if len(senses) < 2:
        return next(iter(senses), None)

    def support(sense: Sense) -> float:
        relatives = [sense, *lexicon().broader(sense), *lexicon().narrower(sense), *lexicon().siblings(sense)]
        evidence = likeness.commonest((word for word in _words_of(relatives) if not names.occur_in(word)), 10)
        values = torch.tensor([*likeness.of(evidence).values(), 0.0, 0.0, 0.0])
        return float(values.topk(3).values.mean())

    return max(senses, key=support)


def _commoner_sense(word: str, own: Collection[Sense], likeness: _Likeness) -> float:
    """How like that sense's other words it is. A "couch" can be a kind of bed, but a detector reads it as "sofa"."""
    commoner = takewhile(lambda sense: sense not in own, lexicon().senses(word))
    return likeness.nearest(word, [other for other in _words_of(commoner) if word not in other])


def _words_of(senses: Iterable[Sense]) -> list[str]:
    return list(dict.fromkeys(word for sense in senses for word in sense.words))
