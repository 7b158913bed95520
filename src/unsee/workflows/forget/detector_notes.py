"""Say in words what a run on a detector protected, what it left, and what its figures rest on."""

from collections.abc import Collection, Mapping, Sequence

from unsee.concepts.detector.nouns import NounIndex
from unsee.concepts.detector.target import Target
from unsee.eval.measurements import Measurements
from unsee.memory import WeightMemory
from unsee.methods.detector.base import DetectorMethod
from unsee.methods.detector.splits import Splits
from unsee.models.detectors import Detector
from unsee.report import ConceptSummary

_SHOWN = 8


def summaries(
    targets: Mapping[str, Target], splits: Splits, changed: Mapping[Target, list[str]]
) -> list[ConceptSummary]:
    return [
        ConceptSummary(
            id=concept_id,
            name=target.name,
            names=list(target.spellings),
            synonyms=list(target.synonyms),
            also_changed=changed.get(target, []),
            training_photos=len(splits.training.get(target, ())),
            held_back_photos=len(splits.unseen(target)),
        )
        for concept_id, target in targets.items()
    ]


def protected(splits: Splits, noun_index: NounIndex, fitted: Sequence[Target], method: DetectorMethod) -> list[str]:
    lines = [f"{method.protects_by}: {_some(splits.retained)}."] * bool(splits.retained)
    if fitted and method.needs != "boxes":
        lines.append(f"{len(noun_index.words):,} nouns from WordNet, as far as they can be told from the concepts.")
        lines += [f"Broader than {t.name}: {_some(t.broader)}." for t in fitted if t.broader]
        lines += [f"Told apart from {t.name}: {_some(t.rivals)}." for t in fitted if t.rivals]
    if splits.training:
        lines.append(f"What the edited layers see in {len(splits.protected)} photos of other things.")
    return lines


def not_protected(
    detector: Detector, memories: Mapping[Target, WeightMemory], by_name: Collection[Target], measurements: Measurements
) -> list[str]:
    text_only = [t for t in by_name if all(detector.reads_text_alone(name) for name, _, _ in memories[t].updates)]
    lines = ["A phrase that holds a concept's name is lost with it. --keep protects one."] * bool(memories)
    if found := dict.fromkeys(
        f.concept or "" for f in measurements.findings() if f.probe == "example" and f.outcome == "failed"
    ):
        lines.append(f"A query by example still finds {', '.join(found)}, and `unsee audit` will fail for that.")
    if len(text_only) < len(by_name):
        lines.append(
            "The image side was fitted to a few photos. It may miss a concept that looks unlike them, and take a "
            "look-alike with it. --retain protects photos of look-alikes, and `unsee audit` measures both."
        )
    if text_only:
        whose = f" for {', '.join(target.name for target in text_only)}" * (len(text_only) < len(memories))
        remedy = "With photos in --images, the image side is edited too." * (not detector.classifies)
        lines.append(
            f"The image side is untouched{whose}. A query by example still finds the concept, and so may a description "
            f"or a broader word. {remedy}".strip()
        )
    if len(by_name) < len(memories):
        lines.append("A method that trains is measured with text queries. A query by example may still find a concept.")
    return lines


def notes(splits: Splits, measurements: Measurements) -> list[str]:
    lines = [
        f"Warning: {target.name!r} (to forget) and {name!r} (to keep) are nearly collinear, so either may suffer."
        for target in splits.targets
        for name in target.collinear
        if name in splits.retained
    ]
    for target in splits.targets:
        if not splits.showing[target]:
            lines.append(
                f"{target.name}: no photo of it was given, so it is not shown that the original detects it. Its "
                "figures rest on the text encoder and on other photos. --images or --data measures detection."
            )
        elif not splits.unseen(target):
            lines.append(f"{target.name}: too few photos to hold any back, so it was measured on those it trained on.")
    if any(splits.showing.values()):
        lines += [*measurements.notes, *(f"Not tested: {line}" for line in measurements.not_tested)]
    return [*lines, "Anyone with the original checkpoint has every concept whole."]


def _some(names: Collection[str]) -> str:
    return ", ".join(list(names)[:_SHOWN]) + f" and {len(names) - _SHOWN} more" * (len(names) > _SHOWN)
