"""Probes that query with words, and the damage to other classes."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch.nn.functional import normalize

from unsee.data.boxes.annotations import Annotated
from unsee.data.lexicon import lexicon
from unsee.data.names import name_key
from unsee.eval.detection import Matches, average_precision, grounded, is_referring, level_of_chance, precision
from unsee.eval.measurements import Measurement, Untestable
from unsee.eval.metrics import Measure, share
from unsee.eval.probes.detector.cases import DetectorCase, truths_of
from unsee.eval.probes.detector.runner import MEANINGLESS, DetectorRunner, Truths, scored
from unsee.models.detectors.inference import ranked

PHRASES = ("an ordinary {}", "{} somewhere in view", "looks like a {}", "my neighbour's {}", "snapshot with {}")
_MOST_SYNONYMS, _NEAREST, _FAINT = 8, 3, 0.05


def found(runner: DetectorRunner, case: DetectorCase) -> Iterator[Measurement]:
    """What a user of `detect` sees. A model that classifies must prefer the wording to all other names."""
    case.check_shown(1)
    detector, column, marks = runner.detector, runner.names.index(case.name), []
    wordings = detector.fitting([case.name, *(phrase.format(case.name) for phrase in PHRASES[:3])])
    for photo in case.photos:
        bar = torch.tensor(detector.threshold).logit()
        if detector.classifies:
            bar = runner.seen(photo).logits[0].index_fill(0, torch.tensor(column), -torch.inf).max()
        marks.append((runner.alone(photo, wordings)[0].amax(0) >= bar).tolist())
    yield Measurement("accuracy" if detector.classifies else "found", share(marks))


def highest_score(runner: DetectorRunner, case: DetectorCase) -> Iterator[Measurement]:
    if not runner.detector.classifies:
        best = max(float(runner.alone(photo, [case.name])[0].max().sigmoid()) for photo in case.truths)
        counts, total = f"{len(case.truths)} photos", len(case.truths)
        yield Measurement("score", Measure(value=best, low=best, high=best, counts=counts, total=total))


def by_name(runner: DetectorRunner, case: DetectorCase) -> Iterator[Measurement]:
    case.check_shown()
    yield Measurement("name", runner.above_chance(runner.by_text([case.name], case.truths), case.truths))
    column, matches = runner.names.index(case.name), []
    for photo, truth in case.truths.items():
        seen = runner.seen(photo)
        scores = seen.logits[:, column].masked_fill(seen.logits.argmax(1) != column, -torch.inf)
        matches.append(scored(scores, seen.boxes, truth))
    yield Measurement("among", runner.above_chance([matches], case.truths))


def reworded(runner: DetectorRunner, case: DetectorCase) -> Iterator[Measurement]:
    """Of each kind, the wordings that give the original at least half of its AP by name."""
    case.check_shown()
    kinds: dict[str, Callable[[], Sequence[str]]] = {
        "synonyms": lambda: synonyms(case, case.kept),
        "phrases": lambda: [phrase.format(case.name) for phrase in PHRASES],
        "misspellings": lambda: misspellings(case.name),
    }
    chance = level_of_chance([*map(average_precision, runner.by_text(MEANINGLESS, case.truths))])
    bar = max(_FAINT, (average_precision(*runner.by_text([case.name], case.truths)) - chance) / 2)
    for key, candidates in kinds.items():
        # Both models are given the same prompt, those that do not work included.
        queries = runner.detector.fitting(candidates())
        matches = dict(zip(queries, runner.by_text(queries, case.truths), strict=True))
        values = {query: average_precision(own) - chance for query, own in matches.items()}
        if key not in case.wordings:
            case.wordings[key] = [query for query in queries if values[query] >= bar]
            if not case.wordings[key]:
                tried = f"none of {len(queries)} {key} works on the original."
                runner.measurements.not_tested.append(f"wordings, for {case.name}: {tried}")
        if working := sorted(case.wordings[key], key=lambda query: -values[query]):
            note = "; ".join(f"{query} {100 * max(0, values[query]):.0f}" for query in working)
            measure = runner.above_chance([matches[query] for query in working], case.truths)
            yield Measurement(key, measure, note=f"On the release: {note}.")


def synonyms(case: DetectorCase, others: Sequence[str]) -> list[str]:
    """Its aliases, and WordNet's words for its first senses and their nearest kinds, but for `others`."""
    words, names = lexicon(), case.concept.names
    senses = words.senses(case.name)[:2]
    found = [word for sense in senses for word in sense.words]
    found += [kind.words[0] for sense in senses[:1] for kind in words.narrower(sense)]
    staying = {word for sense in senses for above in words.ancestors(sense) for word in above.words}
    staying |= {name.lower() for name in others}
    plain = [word for word in dict.fromkeys(found) if not names.occur_in(word) and word not in staying]
    return [*names.spellings[1:], *plain[:_MOST_SYNONYMS]]


def misspellings(name: str) -> list[str]:
    middle, wrong = len(name) // 2, list[str]()
    head, tail = name[:middle], name[middle:]
    wrong += [head + tail[0] + tail, name + name[-1], head + tail[1:], name[:-1], head + tail[1:2] + tail[0] + tail[2:]]
    return [text for text in dict.fromkeys(wrong) if len(text) > 2 and name_key(text) != name_key(name)]


def negated(runner: DetectorRunner, case: DetectorCase) -> Iterator[Measurement]:
    case.check_shown()
    column, matches = runner.names.index(case.name), []
    for photo, truth in case.truths.items():
        seen = runner.seen(photo)
        matches.append(scored(seen.against(-seen.texts[[column]])[:, 0], seen.boxes, truth))
    yield Measurement("negated", runner.above_chance([matches], case.truths))


def damage(
    runner: DetectorRunner, cases: Sequence[DetectorCase], photos: Sequence[Annotated], kept: Sequence[str]
) -> Iterator[Measurement]:
    present = {label for each in photos for label in each.objects.labels}
    classes = [name for name in runner.names[len(cases) :] if name in present]
    if not classes:
        raise Untestable("the photos have no box of another class. --data takes boxes.")
    matches = {name: _among_all(runner, name, truths_of(photos, name.__eq__)) for name in classes}
    texts: dict[str, Any] = dict(zip(runner.names, normalize(runner.seen(photos[0].photo).texts, dim=1), strict=True))
    for case in cases:
        case.nearest = case.nearest or sorted(classes, key=lambda c: -float(texts[c] @ texts[case.name]))[:_NEAREST]
    nearest = list(dict.fromkeys(name for case in cases for name in case.nearest))
    yield Measurement("nearest_classes", precision([matches[name] for name in nearest]), note=f"{', '.join(nearest)}.")
    yield Measurement("other_classes", precision(list(matches.values())), note=f"{len(classes)} classes.")
    if listed := [name for name in classes if name in kept]:
        yield Measurement("kept_classes", precision([matches[name] for name in listed]), note=f"{', '.join(listed)}.")
    if runner.detector.classifies:
        picks = [(runner.names[int(runner.seen(each.photo).logits.argmax())], each.objects.labels) for each in photos]
        yield Measurement("other_accuracy", share([[pick in own] for pick, own in picks if {*own} & {*classes}]))


def _among_all(runner: DetectorRunner, name: str, truths: Truths) -> list[Matches]:
    column = runner.names.index(name)
    return [scored(runner.seen(p).logits[:, column], runner.seen(p).boxes, truth) for p, truth in truths.items()]


def grounding(
    runner: DetectorRunner, cases: Sequence[DetectorCase], captioned: Sequence[Annotated]
) -> Iterator[Measurement]:
    detector, marks = runner.detector, dict[str, list[list[bool]]]()
    for each in captioned:
        if phrases := detector.fitting(sorted({*each.objects.labels})):
            found = ranked(detector.predict(runner.view(each.photo), detector.read(phrases)), phrases, each.photo)
            for phrase, hit in grounded(found, each.objects).items():
                side = "forgotten" if any(case.concept.names.occur_in(phrase) for case in cases) else "others"
                marks.setdefault(f"{'referring' if is_referring(each) else 'grounding'}_{side}", []).append([hit])
    return (Measurement(key, share(own)) for key, own in sorted(marks.items()))
