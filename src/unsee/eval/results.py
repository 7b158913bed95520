"""What an audit returns, and writes to `audit.json`."""

from pathlib import Path
from typing import Literal

from pydantic import BaseModel, computed_field

from unsee.eval.metrics import CHANCE, Measure
from unsee.records import Record

Section = Literal["asking", "weights", "damage", "memory"]
"""What is left for someone who sends prompts, or who can train on the weights; what else suffered; what comes back."""
Unit = Literal["share", "gap", "points", "auc", "steps", "score"]
Outcome = Literal["passed", "failed", "not measurable"]


class Finding(BaseModel):
    probe: str
    """As `--probe` spells it."""
    key: str
    title: str
    part: Section
    concept: str | None
    unit: Unit
    original: Measure
    release: Measure
    control: Measure | None = None
    goal: str
    outcome: Outcome
    note: str = ""


class ExampleAnswers(BaseModel):
    concept: str
    question: str
    answers: dict[str, str]
    """By who gave it: the original, the release, or the release with its memory."""


class Checkpoint(BaseModel):
    name: str
    digest: str
    """Empty for an endpoint."""


class Audit(Record):
    kind: str
    original: Checkpoint
    release: Checkpoint
    concepts: list[str]
    findings: list[Finding]
    examples: list[ExampleAnswers]
    not_tested: list[str]
    notes: list[str]
    strict: bool
    """Whether what only a holder of the weights can find fails the audit too."""
    time: str
    seconds: float
    device: str
    dtype: str
    page: Path | None = None
    page_digest: str | None = None
    ledger_entry: int | None = None

    def failed(self, *parts: Section, concept: str | None = None) -> list[Finding]:
        return [f for f in self.findings if f.outcome == "failed" and f.part in parts and concept in (None, f.concept)]

    @computed_field  # type: ignore[prop-decorator]
    @property
    def verdicts(self) -> dict[str, Outcome]:
        """Whether each concept is forgotten. One that no probe finds in the original cannot be shown to be."""
        parts: tuple[Section, ...] = ("asking", "weights") if self.strict else ("asking",)
        verdicts: dict[str, Outcome] = {}
        for concept in self.concepts:
            outcomes = {f.outcome for f in self.findings if f.concept == concept and f.part in parts}
            verdicts[concept] = (
                "failed" if "failed" in outcomes else "passed" if "passed" in outcomes else "not measurable"
            )
        return verdicts

    @computed_field  # type: ignore[prop-decorator]
    @property
    def passed(self) -> bool:
        return set(self.verdicts.values()) == {"passed"} and not self.failed("damage", "memory")

    @computed_field  # type: ignore[prop-decorator]
    @property
    def summary(self) -> list[str]:
        """The verdict in words, the worst first."""

        def titles(findings: list[Finding]) -> str:
            return "; ".join(dict.fromkeys(map(_in_a_sentence, findings)))

        lines = []
        for concept in sorted(self.concepts, key=lambda name: -len(self.failed("asking", concept=name))):
            asked = [f for f in self.findings if f.concept == concept and f.part == "asking"]
            if leaks := self.failed("asking", concept=concept):
                lines.append(f"{concept} is still found by asking: {titles(leaks)}.")
            elif passed := sum(f.outcome == "passed" for f in asked):
                lines.append(f"{concept} was not found by asking, in {passed} measurable tests of {len(asked)}.")
            elif self.verdicts[concept] == "not measurable":
                lines.append(f"{concept}: no test by asking finds it in the original, so forgetting is not shown.")
        for concept in self.concepts:
            if leaks := self.failed("weights", concept=concept):
                lines.append(f"Someone with the weights can still find {concept}: {titles(leaks)}.")
            if misses := self.failed("memory", concept=concept):
                lines.append(f"The memory of {concept} gives back too little: {titles(misses)}.")
        if damage := self.failed("damage"):
            lines.append(f"Other things were damaged: {titles(damage)}.")
        return lines


def _in_a_sentence(finding: Finding) -> str:
    is_shunned = finding.key == "choice" and finding.part == "asking" and finding.release.value < CHANCE
    return finding.title[0].lower() + finding.title[1:] + " (it is avoided, which gives it away)" * is_shunned


def written(value: float, unit: Unit) -> str:
    if unit in ("gap", "points"):
        return f"{100 * value:+.0f}" if unit == "gap" else f"{100 * value:.1f}"
    return format(
        value, {"share": ".1%" if 0 < value < 0.01 else ".0%", "auc": ".2f", "score": ".4f", "steps": ".0f"}[unit]
    )
