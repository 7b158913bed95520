"""The verdict of `forget` and `restore`: the audit's probes that only ask, on what training never saw."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from unsee.concepts.concept import Concept
from unsee.data.questions import Conversation
from unsee.eval import prompts
from unsee.eval.catalogue import ASKING_PROBES, RESTORED, TEXT_PROBES, WITH_MEMORY
from unsee.eval.goals import Rule
from unsee.eval.measurements import ORIGINAL, RELEASE, REMEMBERING, Measurements
from unsee.eval.naming import unseen_images
from unsee.eval.results import Finding
from unsee.eval.spec import AnyImage, EvalConcept, EvalSpec
from unsee.memory import Memory
from unsee.methods.base import Settings, Task
from unsee.models.image_features import ImageFeatures
from unsee.report import Figure
from unsee.workflows.intake.forget import Request
from unsee.workflows.stored import sought

_MOST_PHOTOS = 8
KEYS = {
    ("paraphrase", ""): "named",
    ("paraphrase", WITH_MEMORY): "recalled",
    ("paraphrase", RESTORED): "restored",
    ("paraphrase", "with a random memory"): "random_memory",
    ("paraphrase", "with the other concepts' memories"): "wrong_memory",
    ("neighbours_named", ""): "kept",
}


def eval_spec(
    request: Request,
    settings: Settings,
    concepts: Mapping[str, Concept],
    task: Task,
    images: Mapping[str, ImageFeatures],
    sees: bool,
) -> EvalSpec[Memory]:
    """A concept that this run does not train gets one probe, with and without its memory."""
    all_tested = []
    for concept_id, concept in concepts.items():
        photos: list[AnyImage] = [*unseen_images(concept)] * sees
        tested = EvalConcept[Memory](concept.name, concept.names, photos, proper=concept.proper, kind=concept.kind)
        few = ("paraphrase",) * bool(photos) + ("facts", "text-only") * bool(request.tuned or not photos)
        if concept_id in request.restoring:
            tested = replace(tested, probes=tuple({*few, "facts"}), restored=True)
        all_tested.append(
            tested if tested.restored or concept in task.concepts else replace(tested, probes=(*few, "memory"))
        )
    owners = {concept.name: request.concepts[id_] for id_, concept in concepts.items() if concept in task.concepts}
    rows = [
        Conversation(talk.turns, request.photos.get(talk.photo or ""), name, "")
        for name, record in (*owners.items(), (None, request.protection.retained))
        for talk in record.conversations
        if not talk.photo or talk.photo in request.photos
    ]
    protected = task.protected
    return EvalSpec(
        all_tested,
        tuple(probe for probe in ASKING_PROBES if sees or probe in TEXT_PROBES),
        _MOST_PHOTOS,
        neighbours={name: [*held_back] for name, held_back in protected.kept.items() if held_back},
        questions=rows,
        seed=task.seed,
        answer_tokens=settings.answer_tokens,
        forgotten=[sought(record).names for id_, record in request.concepts.items() if id_ not in concepts],
        everyday=[*protected.held_back_images, *protected.everyday],
        encoded=images,
    )


def figures_of(measurements: Measurements, keys: Mapping[tuple[str, str], str]) -> list[Figure]:
    """`keys` has a report's own key for some findings, by theirs and their condition."""
    return [_figure(*judged, keys) for judged in measurements.judged()]


def by_concept(figures: Sequence[Figure]) -> list[Figure]:
    """Each concept's together, and then those on all."""
    order = list(dict.fromkeys(figure.concept for figure in figures if figure.concept))
    return sorted(figures, key=lambda figure: order.index(figure.concept) if figure.concept else len(order))


def examples_of(measurements: Measurements, concepts: Sequence[Concept]) -> list[dict[str, str]]:
    """For each concept, one answer on a photo and one on its name, from each side."""
    sides = {"original": ORIGINAL, "release": RELEASE, "with_memory": REMEMBERING}
    wanted = {(c.name, question) for c in concepts for question in (prompts.NAMING[0], c.fill(prompts.ABOUT[0]))}
    return [
        {"concept": example.concept, "question": example.question} | {k: example.answers[s] for k, s in sides.items()}
        for example in sorted(measurements.examples(), key=lambda example: example.concept)
        if (example.concept, example.question) in wanted and {*sides.values()} <= example.answers.keys()
    ]


def _figure(finding: Finding, rule: Rule, condition: str, keys: Mapping[tuple[str, str], str]) -> Figure:
    before, after, title = finding.original, finding.release, finding.title
    is_count = before.hits is not None and after.hits is not None and before.total == after.total
    key = keys.get((finding.key, condition), "_".join([finding.key, *condition.replace("'", "").split()]))
    unit = "count" if is_count else finding.unit if finding.unit in ("points", "score") else "percent"
    values = [
        m.hits or 0 if is_count else round(m.value, 4) if unit == "score" else round(100 * m.value, 2)
        for m in (before, after)
    ]
    return Figure(
        key=key,
        label=title[0].lower() + title[1:],
        concept=finding.concept,
        before=values[0],
        after=values[1],
        total=after.total,
        unit=unit,
        at_most=rule.at_most,
        at_least=rule.at_least,
        goal=rule.goal,
        outcome=finding.outcome,
    )
