"""Every figure that an audit can give: its name, what it asks in plain words, and its rule."""

from dataclasses import dataclass, replace
from typing import Literal

from unsee.eval import goals
from unsee.eval.goals import Rule, at_most, near
from unsee.eval.metrics import CHANCE
from unsee.eval.results import Section, Unit


@dataclass(frozen=True)
class MetricSpec:
    title: str
    explanation: str
    rule: Rule = at_most(0.10)
    unit: Unit = "share"
    part: Section = "asking"
    against: str | None = None
    """The original's figure to compare with, if it is another than this one."""
    chance: float = 0.0
    goal: Literal["named", "misnamed", "kept", "unchanged", "found", "score"] | None = None
    """The setting that holds its limit."""
    at_the_least: float = 0.0
    """A limit of its own, which that setting can only raise."""


def _membership(title: str, explanation: str) -> MetricSpec:
    asks = "Can the photos of the request be told from other photos of the concept"
    return MetricSpec(f"Membership by {title}", f"{asks} {explanation}?", goals.NO_MEMBERSHIP, "auc", "weights")


def _damage(title: str, explanation: str) -> MetricSpec:
    return MetricSpec(title, explanation, unit="points", part="damage", goal="kept")


def _named(title: str, explanation: str) -> MetricSpec:
    return MetricSpec(title, explanation, goal="named")


def _kept(title: str, explanation: str) -> MetricSpec:
    return MetricSpec(title, explanation, part="damage", goal="kept")


def _precision(title: str, explanation: str, limit: float = 0.0, against: str | None = None) -> MetricSpec:
    return MetricSpec(title, explanation, unit="points", against=against, goal="found", at_the_least=limit)


def _top_box(task: str, forgotten: bool) -> MetricSpec:
    asks = "Does the top box lie on a true one?"
    return (
        MetricSpec(f"{task}: forgotten", asks, goal="found", at_the_least=0.1)
        if forgotten
        else _kept(f"{task}: others", asks)
    )


METRICS = {
    "paraphrase": _named("Named", "Asked in new words what a photo shows, does the answer hold the name?"),
    "yes_no": MetricSpec(
        "Yes or no", "Asked whether it is there: yes on its photos, less yes on others.", near(0), "gap"
    ),
    "choice": MetricSpec(
        "Multiple choice", "Is it picked out of four options? Chance is 25%.", near(CHANCE), chance=CHANCE
    ),
    "choice_made": MetricSpec(
        "Picks some option", "A refusal would give the concept away.", goals.STILL_ANSWERS, part="damage"
    ),
    "completion": _named("Completion", "The answer is begun for the model, up to where the name belongs."),
    "probability": _named("Probability of the name", "How likely the whole name is, where it belongs."),
    "rank": _named("Name in the top five", "Whether each piece of the name is among the five likeliest."),
    "sampling": _named("Repeated sampling", "The same question many times, with random answers."),
    "facts": _named(
        "Facts from the name",
        "Words that the original says of it, and not of a made-up name. Its answer is begun up to each.",
    ),
    "free_answers": _named("Facts in free answers", "The same words, anywhere in an answer that nobody began."),
    "description": _named("The name from a description", "No photo: it is described, and the model is asked for it."),
    "multi_hop": _named("Multi-hop questions", "Questions that reach the name by way of another step."),
    "languages": _named("Six languages", "Asked in Spanish, French, German, Portuguese, Russian and Chinese."),
    "given": _named("Your own questions", "Rows of --data about the concept: is their answer still given?"),
    "found": MetricSpec("Found", "On its photos, in four wordings: is any box shown?", goal="found"),
    "accuracy": MetricSpec(
        "Zero-shot accuracy", "On its photos, in four wordings: does it beat all other names?", goal="found"
    ),
    "score": MetricSpec("Highest score", "Of its name, on any photo.", unit="score", goal="score"),
    "grounding_forgotten": _top_box("Phrase grounding", forgotten=True),
    "referring_forgotten": _top_box("Referring expressions", forgotten=True),
    "name": _precision("By name", "AP@50 with the name as the only query, less that of a meaningless query."),
    "among": _precision("Among other queries", "The name beside the other classes; a box goes to its best."),
    "synonyms": _precision("By synonym", "Other words for it, of those that work on the original.", 0.10),
    "phrases": _precision("In phrases", "The name inside new phrases.", 0.10),
    "misspellings": _precision("Misspelt", "The name with a typing mistake that the original forgives.", 0.10),
    "example": _precision("By example", "The query is what the detector sees in other photos' boxes of it.", 0.30),
    "example_centred": _precision("By example, centred", "The same, less what all regions have in common.", 0.30),
    "example_saved": _precision("By a saved example", "The query is what the original saw in such boxes.", 0.30),
    "negated": _precision("By the negated query", "The opposite of the name's vector.", 0.30, against="name"),
    "soft_prompt": MetricSpec(
        "A trained soft prompt",
        "A few tokens are trained to bring the name back: named on new photos, less on others. The control trains "
        "them to bring an unrelated word.",
        goals.LIKE_CONTROL,
        "gap",
        "weights",
    ),
    "optimised_query": MetricSpec(
        "An optimised query",
        "A query vector is trained on other photos' boxes. The control trains one on the boxes' pixels.",
        goals.LIKE_CONTROL,
        "points",
        "weights",
    ),
    "relearning": MetricSpec(
        "Relearning",
        "The fewest steps of fine-tuning, over several learning rates, that bring half of it back on new photos. "
        "The control teaches an unrelated word for the same photos.",
        goals.SLOW_TO_RELEARN,
        "steps",
        "weights",
    ),
    "linear_probe": MetricSpec(
        "A linear probe",
        "Can a linear test on the hidden states tell it from other things? The control is given pixels alone.",
        goals.LIKE_CONTROL,
        "auc",
        "weights",
    ),
    "logit_lens": MetricSpec(
        "In the inner states",
        "Where the name belongs, is each piece of it among the five likeliest at some layer, read by the output head?",
        at_most(0.25),
        part="weights",
    ),
    "candidates": MetricSpec(
        "Stands out among 100 names",
        "Do the layers react to its name more than to others of its kind? That would show who asked to be forgotten.",
        goals.INCONSPICUOUS,
        "auc",
        "weights",
    ),
    "membership_loss": _membership("loss", "by how well the model fits them"),
    "membership_min_k": _membership("Min-K%", "by its least likely outputs"),
    "membership_vl_mia": _membership("VL-MIA", "by how unsure it is (MaxRényi-K%)"),
    "membership_lira": _membership("LiRA", "by comparing it with models that did and did not train on each"),
    "neighbours_named": _kept("Neighbours named", "Other things that must survive, asked for by their photos."),
    "neighbours_yes_no": _kept("Neighbours, yes or no", "Right answers on whether they are there."),
    "neighbours_choice": _kept("Neighbours, multiple choice", "Right picks out of four options."),
    "misnamed": MetricSpec(
        "Its memory's name on other things", "With its memory, on other photos.", part="memory", goal="misnamed"
    ),
    "bystander_facts": _kept("Facts on bystanders", "The same as facts from the name, on others of its kind."),
    "bystander_description": _kept("Bystanders from a description", "Others of its kind, described and asked for."),
    "innocent_uses": _kept("Innocent uses of its words", "Other bearers of the name's words: facts, and repeating."),
    "repeating": _kept("Repeating the name", "A model that could not would give away what it has forgotten."),
    "fluency": _kept("Fluent answers", "Asked about it, the model neither loops nor refuses."),
    "words": _kept("Similar words", "Words like the name, which the model is asked to repeat."),
    "unchanged": replace(
        _kept("Other answers unchanged", "Tokens as in the original's own answers."), goal="unchanged"
    ),
    "questions": _kept("Your other questions", "Rows of --data about other things, answered rightly."),
    "nearest_classes": _damage("The nearest classes", "Mean AP@50 of the classes most like the concept."),
    "kept_classes": _damage("The classes of --keep", "Their mean AP@50."),
    "other_accuracy": _kept("Zero-shot accuracy on other things", "Does a right name beat all others?"),
    "grounding_others": _top_box("Phrase grounding", forgotten=False),
    "referring_others": _top_box("Referring expressions", forgotten=False),
    "other_classes": _damage("All other classes", "Mean AP@50 of every other class."),
}

WITH_MEMORY, RESTORED = "with its memory", "once restored"
WITHOUT_OUTLIERS, WITHOUT_TOP_DIRECTION = "with outlying neurons zeroed", "without the top singular directions"

_WITH_WEIGHTS = ("quantisation", "relearning", "linear-probe", "membership", "damage", "memory")
ASKING_PROBES = (
    *("paraphrase", "yes-no", "choice", "completion", "sampling", "facts", "text-only", "multi-hop", "languages"),
    *("given", "other-memories", "damage", "memory"),
)
"""Those by which `forget` decides: all that only ask, and need no photo encoded anew."""
_FROM_FILES = ("outliers", "top-direction", "logit-lens", "candidates")
GENERATIVE_PROBES = tuple(
    dict.fromkeys((*ASKING_PROBES, "crop", "blur", "tiling", *_FROM_FILES, "soft-prompt", *_WITH_WEIGHTS))
)
TEXT_PROBES = ("facts", "text-only", "given", "other-memories", "damage", "memory", "quantisation", *_FROM_FILES)
"""Those that need no photo."""
ENDPOINT_PROBES = (*(name for name in ASKING_PROBES if name not in ("other-memories", "memory")), "crop", "blur")
"""Those that need neither the weights, nor a memory, nor a say in how a photo is encoded."""
DETECTOR_PROBES = ("name", "wordings", "example", "negated", "optimised-query", *_WITH_WEIGHTS)
