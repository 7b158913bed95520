"""Measure a change of the text side where it was made. This needs no photo."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import cycle, islice

from torch import Tensor

from unsee.concepts.detector.nouns import NounIndex
from unsee.concepts.detector.phrasings import EVALUATION, phrased
from unsee.concepts.detector.target import Target
from unsee.eval.goals import DetectorGoals
from unsee.memory import WeightMemory
from unsee.models.detectors import Detector
from unsee.models.detectors.inference import null_query
from unsee.models.weights import updated
from unsee.report import Figure

# How far a phrase's vector has moved, as a share of its distance from a query for nothing.
_CHANGED, _LOST = 0.25, 0.5
_REREAD_TOKENS = 2000


def text_figures(
    original: Detector,
    release: Detector,
    memories: Mapping[Target, WeightMemory],
    kept: Sequence[str],
    nouns: Sequence[str],
    goals: DetectorGoals,
) -> Iterator[Figure]:
    """`nouns` are ordinary ones that no change was fitted on."""

    def figure(key: str, label: str, phrases: Sequence[str], below: float, **more: object) -> Figure:
        after, total = int((_moved(original, release, phrases) < below).sum()), len(phrases)
        return Figure.model_validate(
            {"key": key, "label": label, "before": total, "after": after, "total": total} | more
        )

    for target, memory in memories.items():
        wordings, own = (
            original.fitting(phrased(target.spellings, EVALUATION)) or target.spellings,
            {"concept": target.name},
        )
        yield figure("understood", "new wordings still understood", wordings, _LOST, at_most=goals.found, **own)
        if target.other_words:
            yield figure("synonyms", "the synonyms found, still understood", target.other_words, _LOST, **own)
        with updated(release.network, memory.updates):
            label = "new wordings read as before, with its memory"
            reread = figure("reread", label, wordings, _CHANGED, at_least=goals.recalled, **own)
        yield reread
    pairs = islice(zip(cycle(kept), cycle(EVALUATION)), max(len(kept), len(EVALUATION)))
    if memories and (wordings := original.fitting([template.format(name) for name, template in pairs])):
        yield figure("kept_words", "--keep: new wordings read as before", wordings, _CHANGED, at_least=goals.kept)
    if memories and nouns:
        yield figure("words", "held-back nouns still understood", nouns, _LOST, at_least=goals.kept)


def changed_words(
    original: Detector, release: Detector, noun_index: NounIndex, targets: Sequence[Target]
) -> dict[Target, list[str]]:
    """Beside its synonyms. Its relatives and the nouns that are most like it are read again, the most changed first."""
    found, count = {}, _REREAD_TOKENS // len(original.tokens(noun_index.words[:1])[0])
    for target in targets:
        likeness = noun_index.word_meanings @ noun_index.meanings(original.vectors([target.name]))[0]
        nearest = [noun_index.words[row] for row in likeness.argsort(descending=True)[:count].tolist()]
        words = [
            word for word in dict.fromkeys([*target.broader, *target.rivals, *nearest]) if word not in target.claimed
        ]
        moved = sorted(zip(_moved(original, release, words).tolist(), words, strict=True), reverse=True)
        others = {word for other in targets if other is not target for word in other.claimed}
        found[target] = [word for share, word in moved if share >= _CHANGED and word not in others]
    return found


def _moved(original: Detector, release: Detector, phrases: Sequence[str]) -> Tensor:
    with original.fast():
        old, new = (detector.vectors(phrases) for detector in (original, release))
    return (new - old).norm(dim=1) / (null_query(original) - old).norm(dim=1)
