"""The text side: the concept's phrasings are moved onto a query for nothing, and other words are held."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import cycle, islice
from random import Random
from string import ascii_lowercase

import torch
from torch import Tensor
from torch.nn.functional import normalize

from unsee.concepts.detector.nouns import NounIndex, text_mlps
from unsee.concepts.detector.phrasings import FURTHER, PLAIN, TRAINING, phrased
from unsee.concepts.detector.target import Target
from unsee.concepts.samples import endless
from unsee.data.everyday import everyday_photos
from unsee.data.lexicon import lexicon
from unsee.methods.remove.change import Change, Gradients
from unsee.models.curvature import Curvature, Moments, recording
from unsee.models.detectors import Detector
from unsee.models.detectors.inference import NULL_QUERIES, look, null_query
from unsee.models.weights import Update
from unsee.progress import Progress, tracked

_STEPS, _RANK = 10, 32
_BATCH = {"name": 14, "synonyms": 10, "typos": 5, "kept": 14, "relatives": 10, "near": 12, "ordinary": 6}
_ORDINARY, _FEWEST_KEPT = 50, 24
_TYPOS, _TYPOS_TRIED, _READ_AS_THE_NAME = 12, 60, 0.25
_RETAINED = 3.0  # in A, against 1 for the ordinary nouns
_CLOSE_ENOUGH = 0.4  # going all the way gains nothing, and moves other words more
_TOKENS_A_PHRASE = 12
_AWAY = 0.4


@dataclass(frozen=True, eq=False)
class _Example:
    phrase: str
    target: Tensor  # (rows or 1, width)
    is_held: bool


@torch.no_grad()
def remove_name(
    detector: Detector, noun_index: NounIndex, target: Target, kept: Sequence[str], rng: Random, progress: Progress
) -> list[Update]:
    templates, null, retained = endless(TRAINING + FURTHER, rng), _target(detector), Moments()

    def worded(words: Sequence[str]) -> list[str]:
        return [phrase for word in words for phrase in (word, next(templates).format(word))]

    def lowered(phrases: Sequence[str]) -> list[_Example]:
        return [_Example(phrase, null, False) for phrase in detector.fitting(phrases)]

    ordinary = [word for word in noun_index.words if word not in target.claimed]
    pools = {
        "name": lowered(phrased(target.spellings, TRAINING + FURTHER)),
        "synonyms": lowered(worded(target.synonyms)),
        "typos": lowered(_mistyped(detector, noun_index, target.name, rng)),
        "kept": _held(detector, worded([*islice(cycle(kept), max(len(kept), _FEWEST_KEPT))]), retained),
        "relatives": _held(detector, worded([*target.broader[:12], *target.rivals]), retained),
        "near": _held(detector, target.near[: len(ordinary) // 20], retained),
        "ordinary": _held(detector, worded(rng.sample(ordinary, min(_ORDINARY, len(ordinary)))), retained),
    }
    inputs, gradients = noun_index.statistics.inputs, noun_index.statistics.gradients
    curvature = {
        name: Curvature(inputs[name].to(own) + _RETAINED * own, gradients[name].to(own))
        for name, own in retained.means().items()
    }
    change = Change(text_mlps(detector), curvature, _RANK, 1.0, _STEPS)
    plain, draws = lowered(phrased([target.name], PLAIN)), {kind: endless(own, rng) for kind, own in pools.items()}
    for _ in tracked(range(_STEPS), f"Removing the name {target.name}", progress):
        batch = [e for kind, count in _BATCH.items() for e in islice(draws[kind], min(count, len(pools[kind])))]
        change.step(partial(_gradients, detector, plain + batch))
    return change.cut()


def _target(detector: Detector) -> Tensor:
    """In a classifier, a null query would beat the wrong classes. So there it is turned away from all photos."""
    if not detector.classifies:
        return null_query(detector)
    prompt = detector.read(NULL_QUERIES)
    usual = torch.cat([detector.predict(look(detector, photo), prompt).regions for photo in everyday_photos()]).mean(0)
    return normalize(null_query(detector) - _AWAY * normalize(usual, dim=0), dim=1)


def _mistyped(detector: Detector, noun_index: NounIndex, name: str, rng: Random) -> list[str]:
    """One letter is changed, added, dropped or doubled. Those count that the detector still reads as the name."""
    typos, audited = [], (name[len(name) // 2], name[-1])  # the audit drops and doubles these
    for at in rng.choices(range(1, len(name) + 1), k=_TYPOS_TRIED):
        own = name[at : at + 1]
        other = rng.choice([letter for letter in ascii_lowercase if letter not in name[at - 1 : at + 1]])
        edits = [other, other + own, *["", 2 * own] * (own not in ("", *audited))]
        typos.append(name[:at] + rng.choice(edits) + name[at + 1 :])
    typos = detector.fitting([typo for typo in dict.fromkeys(typos) if not lexicon().is_noun(typo)])
    meanings = noun_index.meanings(detector.vectors([name, *typos]))
    likeness = (meanings[1:] @ meanings[0]).tolist()
    return [typo for typo, alike in zip(typos, likeness, strict=True) if alike > _READ_AS_THE_NAME][:_TYPOS]


def _held(detector: Detector, phrases: Sequence[str], moments: Moments) -> list[_Example]:
    """The original's own vectors. Their tokens join A."""
    phrases, examples = detector.fitting(list(dict.fromkeys(phrases))), list[_Example]()
    with recording(text_mlps(detector)) as seen:
        for numbers, ids in detector.batches(phrases) if phrases else ():
            with detector.fast():
                vectors = detector.encode(ids).float()
            moments.add({name: given for name, (given, _) in seen.items()})
            examples += [_Example(phrases[n], rows, True) for n, rows in zip(numbers, vectors, strict=True)]
    return examples


def _gradients(detector: Detector, examples: Sequence[_Example]) -> Iterator[Gradients]:
    """The loss is the distance from the target as a share of its length, squared for what is held."""
    for numbers, ids in detector.batches([example.phrase for example in examples]):
        is_held = torch.tensor([examples[number].is_held for number in numbers], device=ids.device)
        with recording(text_mlps(detector)) as seen, torch.enable_grad():
            with detector.fast():
                vectors = detector.encode(ids).float()
            wanted = torch.stack([examples[number].target.expand_as(vectors[0]) for number in numbers])
            distances = (vectors - wanted).flatten(1).norm(dim=1) / wanted.flatten(1).norm(dim=1)
            losses = torch.where(is_held, distances.square(), (distances - _CLOSE_ENOUGH).relu())
            found = torch.autograd.grad(losses.sum(), [output for _, output in seen.values()])
        inputs = {name: given.detach().float() for name, (given, _) in seen.items()}
        outputs = {name: _telling(detector, gradient.float()) for name, gradient in zip(seen, found, strict=True)}
        owners = torch.eye(len(numbers)).repeat_interleave(found[0].shape[1], dim=1)
        yield Gradients(losses.detach(), is_held, torch.zeros_like(is_held), owners, inputs, outputs)


def _telling(detector: Detector, gradient: Tensor) -> Tensor:
    """From (phrases, tokens, width) to rows, without a start token that all share, or a long padding's weakest."""
    gradient[:, : detector.shared_tokens] = 0
    lengths = gradient.norm(dim=2)
    weakest = lengths.topk(min(_TOKENS_A_PHRASE, lengths.shape[1])).values[:, -1:]
    return (gradient * (lengths >= weakest)[..., None]).flatten(0, 1)
