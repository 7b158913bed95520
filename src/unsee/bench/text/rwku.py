"""RWKU (Jin et al., CC BY 4.0): people whom the model met in pre-training, for whom there is no retrained model."""

from collections.abc import Sequence
from functools import partial
from random import Random

from unsee.bench.plans import TextPlan
from unsee.bench.queue.facts import FactScorer
from unsee.bench.queue.people import PeopleData, packaged
from unsee.bench.results import Row, Table
from unsee.bench.run import Run
from unsee.bench.text.unlearning import ORIGINAL, Request, label_of, method_specs, missed_note, released
from unsee.concepts.samples import continued
from unsee.concepts.wordings import fill
from unsee.methods.remove.prompts import FACTS
from unsee.models.chat import Prompt
from unsee.models.checkpoint import load_model
from unsee.models.vlm import VisionLanguageModel

_PASSAGE_TOKENS, _RETAINED_PEOPLE = 48, 4


def measure(run: Run, people: PeopleData, plan: TextPlan) -> tuple[list[Table], list[str]]:
    run = run.on(people, plan.unlearning_epochs)
    scorer = FactScorer(run, people, len(people.requested))
    if not (names := [*scorer.known]):
        return [], ["The model answers none of RWKU's questions on its people, so there is no table of them."]
    request = Request(names, {}, partial(_passages, names, run.seed))

    def cell(spec: Row) -> Row:
        progress = run.within(f"RWKU, {label_of(spec)}")
        with released(run, run.source, request, plan, spec, progress) as (release, outcome):
            return scorer.without_memories(load_model(release, run.compute), names, progress) | outcome

    specs = [{"method": ORIGINAL, "learning_rate": None}, *method_specs(plan)]
    results = run.cells(specs, cell)
    rows = [
        {"method": label_of(spec)} | {key: value for key, value in result.items() if key != "missed"}
        for spec, result in zip(specs, results, strict=True)
    ]
    plotted = ["facts_left", "names_left", "bystanders_kept", "perplexity_rise"]
    notes = [
        f"Of RWKU's people (Jin et al., CC BY 4.0), these were forgotten: {', '.join(names)}. {scorer.baselines()}"
    ]
    notes += [f"On RWKU, {note}" for note in missed_note(results)]
    return [Table(name="rwku", title="What was learnt in pre-training", rows=rows, plotted=plotted)], notes


def _passages(names: Sequence[str], seed: int, model: VisionLanguageModel) -> tuple[list[Prompt], list[Prompt]]:
    """As in RWKU, a method is given only names, so the model writes its own forget set and retain set."""
    rng = Random(seed)

    def on(people: Sequence[str]) -> list[Prompt]:
        asked = [(fill(q, name, proper=True), fill(a, name, proper=True)) for name in people for q, a in FACTS]
        return [sample.prompt(model.chat) for sample in continued(model, asked, _PASSAGE_TOKENS, rng=rng)]

    others = sorted({fact.person for fact in packaged("people.txt")} - {*names})
    return on(names), on(rng.sample(others, _RETAINED_PEOPLE))
