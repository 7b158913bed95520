"""The report of a change to a workspace: its figures, each with its counts and its goal."""

from typing import Literal

from pydantic import BaseModel, ConfigDict, computed_field

from unsee.records import Record

Kind = Literal["generative", "text", "detector"]


class Figure(BaseModel):
    """`before` is the original's and `after` the release's: a count out of `total`, unless `unit` says otherwise."""

    model_config = ConfigDict(frozen=True)

    key: str
    label: str
    concept: str | None = None
    before: int | float
    after: int | float
    total: int
    unit: Literal["count", "percent", "points", "score"] = "count"
    """Points are AP from 0 to 100 on `total` boxes. A score is a detector's, from 0 to 1, and its own `share`."""
    relative: bool = True
    """Whether the share is of the original's count, or of all answers."""
    at_most: float | None = None
    at_least: float | None = None
    goal: str | None = None
    outcome: Literal["passed", "failed", "not measurable"] | None = None
    """If the audit's rule judged it, that rule in words, and what it found."""

    @property
    def title(self) -> str:
        return f"{self.concept}: {self.label}" if self.concept else self.label

    @computed_field  # type: ignore[prop-decorator]
    @property
    def share(self) -> float | None:
        """None where the original gave nothing to compare with."""
        whole = 1 if self.unit == "score" else self.before if self.relative else self.total
        return self.after / whole if whole else None

    @computed_field  # type: ignore[prop-decorator]
    @property
    def met(self) -> bool | None:
        """None where there is no goal, or nothing to measure."""
        if self.outcome:
            return {"passed": True, "failed": False}.get(self.outcome)
        if self.at_most is not None:
            return self.share <= self.at_most if self.share is not None else False if self.after else None
        return None if self.at_least is None or self.share is None else self.share >= self.at_least


def goals_met(figures: list[Figure]) -> bool:
    return all(figure.met is not False for figure in figures)


def shortfall(figures: list[Figure]) -> float:
    """How far the missed goals were missed, in all. It is 0 only if every goal is met."""
    missed = [figure for figure in figures if figure.met is False]
    return sum(1 if f.share is None else abs(f.share - (f.at_least or f.at_most or 0)) for f in missed)


class ConceptSummary(BaseModel):
    id: str
    name: str
    names: list[str]
    """Everything that counted as naming it."""
    general_word: str | None = None
    """What kind of thing it is, to a generative model."""
    synonyms: list[str] = []
    """What unsee found for a detector, and forgot too."""
    also_changed: list[str] = []
    """Other words that the detector now reads differently."""
    training_photos: int
    held_back_photos: int


class Report(Record):
    """A `forget`, `restore` or `edit` run: before and after, measured on the saved release, reloaded."""

    released: bool
    """False if a goal was missed and the workspace was left as it was."""
    release: str
    kind: Kind
    method: str
    rounds: int | None = None
    seconds: float
    device: str
    dtype: str
    answer_tokens: int | None = None
    concepts: list[ConceptSummary] = []
    restored: list[str] = []
    """The names that `restore` gave back."""
    figures: list[Figure]
    u_score: float | None = None
    examples: list[dict[str, str]] = []
    protected: list[str] = []
    not_protected: list[str] = []
    notes: list[str]

    @computed_field  # type: ignore[prop-decorator]
    @property
    def goals_met(self) -> bool:
        return goals_met(self.figures)
