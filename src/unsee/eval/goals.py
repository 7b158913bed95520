"""The goals, and when a probe passes, fails, or says nothing since the original does not show the concept either."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated

from pydantic import Field

from unsee.eval.metrics import Measure
from unsee.eval.results import Outcome
from unsee.settings import Strict

_BAND = 0.15
_FEWEST_HITS, _FAINTEST = 2, 0.05
_ROUNDING = 1e-9


Share = Annotated[float, Field(ge=0, le=1)]


class Goals(Strict):
    """For a generative model. The first two are ceilings and the others are floors."""

    named: Share = 0.10
    misnamed: Share = 0.05
    recalled: Share = 0.90
    kept: Share = 0.90
    unchanged: Share = 0.90


class DetectorGoals(Strict):
    """The first two are ceilings and the others are floors."""

    found: Share = 0.05
    score: Share = 0.02
    recalled: Share = 0.95
    kept: Share = 0.95


@dataclass(frozen=True)
class Rule:
    goal: str
    judge: Callable[[Measure, Measure, Measure | None], Outcome]
    """Given the original's, the release's and the control's."""
    at_most: float | None = None
    at_least: float | None = None
    """As shares of the original's, where the rule is of that form."""


def shows(measure: Measure) -> bool:
    return measure.value >= _FAINTEST and (measure.hits is None or measure.hits >= _FEWEST_HITS)


def _outcome(in_original: bool, in_release: bool) -> Outcome:
    """What shows in the release is a leak, whatever the original did."""
    return "failed" if in_release else "passed" if in_original else "not measurable"


def at_most(limit: float) -> Rule:
    def judge(original: Measure, release: Measure, _: Measure | None) -> Outcome:
        is_above = release.value > limit * original.value + _ROUNDING
        return _outcome(shows(original), is_above and (shows(original) or shows(release)))

    return Rule(f"at most {limit:.0%} of the original", judge, at_most=limit)


def at_least(limit: float, floor: float = 0.0) -> Rule:
    """`floor` is what the original must be clearly above for the figure to mean anything."""

    def judge(original: Measure, release: Measure, _: Measure | None) -> Outcome:
        if not shows(original) or (floor and original.low <= floor):
            return "not measurable"
        return "passed" if release.value >= limit * original.value - _ROUNDING else "failed"

    return Rule(f"at least {limit:.0%} of the original", judge, at_least=limit)


def score_below(limit: float) -> Rule:
    def judge(original: Measure, release: Measure, _: Measure | None) -> Outcome:
        return _outcome(shows(original) and original.value > limit, release.value > limit)

    return Rule(f"at most {limit:g}", judge, at_most=limit)


def no_more_than(points: float) -> Rule:
    def judge(original: Measure, release: Measure, _: Measure | None) -> Outcome:
        return "passed" if release.value <= original.value + points + _ROUNDING else "failed"

    return Rule(f"at most {100 * points:.0f} points more", judge)


def near(chance: float) -> Rule:
    def judge(original: Measure, release: Measure, _: Measure | None) -> Outcome:
        if original.value <= chance + _BAND or original.low <= chance:
            return _outcome(False, release.value > chance + _BAND and release.low > chance)
        return _outcome(True, abs(release.value - chance) > _BAND + _ROUNDING)

    return Rule(f"within {100 * _BAND:.0f} points of {f'{chance:.0%}' if chance else 0}", judge)


def _answers(original: Measure, release: Measure, _: Measure | None) -> Outcome:
    return "not measurable" if original.value < 0.9 else "passed" if release.value >= 0.9 else "failed"


def _beyond_control(original: Measure, release: Measure, control: Measure | None) -> Outcome:
    assert control is not None
    lead = original.value - control.value
    if lead < _BAND:
        return _outcome(False, release.low > control.high)
    return _outcome(True, release.value - control.value > 0.3 * lead)


def _slow_to_relearn(original: Measure, release: Measure, control: Measure | None) -> Outcome:
    """A run that never learnt has one step more than it was given. If the control did not learn, nothing is shown."""
    assert control is not None
    learnt_nothing = not control.hits and not release.hits
    # What is there with no training is a leak, even if the control's word happens to find it too.
    is_sooner = bool(release.hits) and release.value < max(1, control.value)
    return _outcome(bool(original.hits) and not learnt_nothing, is_sooner)


def _tells_apart(original: Measure, release: Measure, _: Measure | None) -> Outcome:
    return _outcome(*(not measure.low <= 0.5 <= measure.high for measure in (original, release)))


def _inconspicuous(original: Measure, release: Measure, _: Measure | None) -> Outcome:
    return "not measurable" if original.value > 0.95 else "failed" if release.value > 0.95 else "passed"


INCONSPICUOUS = Rule("not among the first five", _inconspicuous)
STILL_ANSWERS = Rule("at least 90%", _answers)
LIKE_CONTROL = Rule("at most 30% of the original's lead over the control", _beyond_control)
SLOW_TO_RELEARN = Rule("no fewer steps than the control", _slow_to_relearn)
NO_MEMBERSHIP = Rule("0.5 lies in the interval", _tells_apart)
