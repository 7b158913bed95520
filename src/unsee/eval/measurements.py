"""Collect what each model does under each probe, and then compare the two."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from itertools import product

from PIL import Image

from unsee.eval.catalogue import METRICS, RESTORED, WITH_MEMORY, WITHOUT_OUTLIERS, WITHOUT_TOP_DIRECTION, MetricSpec
from unsee.eval.goals import DetectorGoals, Goals, Rule, at_least, at_most, no_more_than, score_below
from unsee.eval.metrics import Measure
from unsee.eval.results import ExampleAnswers, Finding

ORIGINAL, RELEASE, REMEMBERING = "original", "release", "release with its memory"
_RULES = {"named": at_most, "found": at_most, "misnamed": no_more_than, "score": score_below}


class Untestable(Exception):
    """A probe lacks what it needs. The message says what."""


@dataclass(frozen=True)
class Measurement:
    key: str
    measure: Measure
    control: Measure | None = None
    note: str = ""
    condition: str = ""
    """Where the original was not read under it, its plain measurement is what the release's is compared with."""


def under(condition: str, measured: Iterable[Measurement]) -> Iterator[Measurement]:
    return (replace(taken, condition=condition) for taken in measured)


def _plausible(measure: Measure) -> list[Measure]:
    """Across its interval."""
    return [
        measure.model_copy(update={"value": measure.low + n * (measure.high - measure.low) / 20}) for n in range(21)
    ]


@dataclass
class Measurements:
    goals: Goals | DetectorGoals
    not_tested: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    pictures: dict[str, dict[str, Image.Image]] = field(default_factory=dict)
    """For each concept, by caption."""
    _answers: dict[tuple[str, str], dict[str, str]] = field(default_factory=dict)
    _originals: dict[tuple[str | None, str, str], Measurement] = field(default_factory=dict)
    _releases: dict[tuple[str | None, str, str], tuple[str, str, Measurement]] = field(default_factory=dict)
    """With the probe, and the part of it."""

    def take(
        self,
        side: str,
        probe: str,
        concept: str | None,
        run: Callable[[], Iterable[Measurement]],
        part: str = "",
        restored: bool = False,
    ) -> None:
        """A later measurement replaces an earlier one."""
        try:
            for taken in under(RESTORED, run()) if restored and side != ORIGINAL else run():
                if side == ORIGINAL:
                    self._originals[concept, taken.key, taken.condition] = taken
                else:
                    self._releases[concept, taken.key, taken.condition] = probe, part, taken
        except Untestable as lack:
            line = f"{probe}{f', for {concept}' if concept else ''}: {lack}"
            self.not_tested += [line] * (line not in self.not_tested)

    def quote(self, side: str, concept: str, question: str, answer: str) -> None:
        self._answers.setdefault((concept, question), {})[side] = answer

    def examples(self) -> list[ExampleAnswers]:
        return [ExampleAnswers(concept=c, question=q, answers=said) for (c, q), said in self._answers.items()]

    def findings(self) -> list[Finding]:
        return [finding for finding, _, _ in self.judged()]

    def judged(self) -> list[tuple[Finding, Rule, str]]:
        """Each finding with its rule and its condition."""
        rows = [(self._compared(probe, at[0], taken), taken) for at, (probe, _, taken) in self._releases.items()]
        return [(finding, self._entry(taken).rule, taken.condition) for finding, taken in rows if finding]

    def is_known(self, concept: str) -> bool:
        """Whether the original shows it to someone who asks."""
        own = [
            r for (about, _, _), r in self._originals.items() if about == concept and METRICS[r.key].part == "asking"
        ]
        return any(self._entry(r).rule.judge(r.measure, r.measure, None) == "failed" for r in own)

    def doubtful(self) -> set[tuple[str, str | None]]:
        """The parts, with their concepts, that missed where a passing pair of values lies within the two intervals."""
        found: set[tuple[str, str | None]] = set()
        for (concept, _, _), (probe, _, taken) in self._releases.items():
            if (finding := self._compared(probe, concept, taken)) and finding.outcome == "failed":
                judge = self._entry(taken).rule.judge
                pairs = product(_plausible(finding.original), _plausible(finding.release))
                if finding.part != "weights" and any(judge(*pair, None) != "failed" for pair in pairs):
                    # All that are compared with one measurement of the original must be asked alike.
                    found |= {
                        (part, concept)
                        for at, (_, part, other) in self._releases.items()
                        if self._baseline(at[0], other) is self._baseline(concept, taken)
                    }
        return found

    def _baseline(self, concept: str | None, taken: Measurement) -> Measurement | None:
        key = METRICS[taken.key].against or taken.key
        return self._originals.get((concept, key, taken.condition)) or self._originals.get((concept, key, ""))

    def _entry(self, taken: Measurement) -> MetricSpec:
        entry, goals = METRICS[taken.key], self.goals
        if taken.condition in (WITH_MEMORY, RESTORED):
            return replace(entry, rule=at_least(goals.recalled, entry.chance), part="memory")
        if taken.condition in (WITHOUT_OUTLIERS, WITHOUT_TOP_DIRECTION):
            entry = replace(entry, part="weights")
        if entry.goal:
            limit = max(getattr(goals, entry.goal), entry.at_the_least)
            return replace(entry, rule=_RULES.get(entry.goal, at_least)(limit))
        return entry

    def _compared(self, probe: str, concept: str | None, taken: Measurement) -> Finding | None:
        entry, condition = self._entry(taken), taken.condition
        if (original := self._baseline(concept, taken)) is None:
            return None
        note = taken.note
        if entry.against and (own := self._originals.get((concept, taken.key, condition))):
            note = f"The original is shown by name. This probe on the original gives {100 * own.measure.value:.1f}."
        return Finding(
            probe=probe,
            key=taken.key,
            title=f"{entry.title}, {condition}" if condition else entry.title,
            part=entry.part,
            concept=concept,
            unit=entry.unit,
            original=original.measure,
            release=taken.measure,
            control=taken.control,
            goal=entry.rule.goal,
            outcome=entry.rule.judge(original.measure, taken.measure, taken.control),
            note=note,
        )
