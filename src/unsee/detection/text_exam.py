"""Measure an edit by name where it was made, in the text encoder. This needs no photo."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import cycle, islice

from torch import Tensor
from torch.nn.functional import normalize

from unsee.detection.delta import Delta
from unsee.detection.phrasings import EXAM, phrased
from unsee.detection.settings import Goals
from unsee.detection.target import Target
from unsee.figures import Figure
from unsee.models.detectors.base import Detector, TextStates
from unsee.models.weights import updated

# Cosines. A gate either drowns a phrase or leaves it, so few phrases lie near these.
_SAME, _EMPTY = 0.95, 0.99


def text_figures(
    original: Detector,
    release: Detector,
    memories: Mapping[Target, Delta],
    kept: Sequence[str],
    nouns: Sequence[str],
    goals: Goals,
) -> Iterator[Figure]:
    """`nouns` are ordinary ones that the edit never saw."""

    def figure(key: str, label: str, counts: tuple[int, int, int], **more: object) -> Figure:
        fields = dict(zip(("before", "after", "total"), counts, strict=True))
        return Figure.model_validate({"key": key, "label": label} | fields | more)

    for target, memory in memories.items():
        wordings, own = original.fitting(phrased(target.spellings, EXAM)), {"concept": target.name}
        wordings = wordings or list(target.spellings)
        counts = _understood(original, release, wordings, target.spellings)
        yield figure("understood", "new wordings still understood", counts, at_most=goals.found, **own)
        if target.other_words:
            counts = _understood(original, release, target.other_words, target.other_words)
            yield figure("synonyms", "the synonyms found, still understood", counts, **own)
        with updated(release.network, memory.updates):
            counts = _intact(original, release, wordings, target.spellings)
        yield figure("reread", "new wordings read as before, with its memory", counts, at_least=goals.recalled, **own)
    pairs = islice(zip(cycle(kept), cycle(EXAM)), max(len(kept), len(EXAM)))
    if wordings := original.fitting([template.format(name) for name, template in pairs]):
        counts = _intact(original, release, wordings, kept)
        yield figure("kept_words", "--keep: new wordings read as before", counts, at_least=goals.kept)
    if unrelated := [noun for noun in nouns if not any(noun in target.claimed for target in memories)]:
        yield figure(
            "words",
            "held-back nouns read as before",
            _intact(original, release, unrelated, unrelated),
            at_least=goals.kept,
        )


def _understood(
    original: Detector, release: Detector, phrases: Sequence[str], names: Sequence[str]
) -> tuple[int, int, int]:
    """In how many phrases each reads the name as more than an empty query."""
    old, new = (detector.text_states(phrases) for detector in (original, release))
    empty, telling = _directions(original.text_states([""]))[0], original.telling(old, names)
    before, after = (len(old.owners[telling & (_directions(s) @ empty < _EMPTY)].unique()) for s in (old, new))
    return before, after, len(phrases)


def _intact(
    original: Detector, release: Detector, phrases: Sequence[str], names: Sequence[str]
) -> tuple[int, int, int]:
    old, new = (detector.text_states(phrases) for detector in (original, release))
    changed = original.telling(old, names) & ((_directions(old) * _directions(new)).sum(1) < _SAME)
    return len(phrases), len(phrases) - len(old.owners[changed].unique()), len(phrases)


def _directions(states: TextStates) -> Tensor:
    """What is left of each row after normalisation."""
    return normalize(states.outputs - states.outputs.mean(1, keepdim=True), dim=1)
