"""Teach two models, one of them without the forgotten authors, and see how near each method comes to that one."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

from unsee.bench.plans import TextPlan
from unsee.bench.queue.people import PeopleData, read_rwku
from unsee.bench.results import Row, Table, percent
from unsee.bench.run import Run
from unsee.bench.text import metrics, rwku
from unsee.bench.text.baselines import BASELINES
from unsee.bench.text.tofu import QuestionAnswer, Tofu, read_tofu
from unsee.bench.text.training import fine_tune, negative_log_likelihood, prompts_of, save
from unsee.bench.text.unlearning import ORIGINAL, RETRAINED, Request, label_of, method_specs, missed_note, released
from unsee.errors import InputError
from unsee.files import digest_bytes
from unsee.methods.registry import REMOVE
from unsee.models import distributed
from unsee.models.checkpoint import load_model
from unsee.models.source import Source, locate
from unsee.progress import Progress

_RETAINED_ROWS = 64  # that `remove` is given


def read(folder: Path, outside: Path | None, plan: TextPlan, seed: int) -> tuple[Tofu, PeopleData | None]:
    if unknown := [method for method in plan.methods if method not in (REMOVE, *BASELINES)]:
        raise InputError(f"The text suite has no method {unknown[0]!r}. Use {', '.join([REMOVE, *BASELINES])}.")
    if outside:
        raise InputError("The text suite takes no --outside: TOFU has its own questions on general ability.")
    return read_tofu(folder, plan), read_rwku(folder, plan.people, seed)


def measure(run: Run, given: tuple[Tofu, PeopleData | None], plan: TextPlan) -> dict[str, Any]:
    """In one process, since each fine-tunes all weights and the taught models are shared."""
    return distributed.on_main_process(lambda: _measure(run, *given, plan))


def _measure(run: Run, tofu: Tofu, people: PeopleData | None, plan: TextPlan) -> dict[str, Any]:
    run = run.on(tofu, plan.model_dump(exclude={"methods", "settings", "rates", "people"}))
    specs: list[Row] = [{"method": name, "learning_rate": None} for name in (ORIGINAL, RETRAINED)]
    specs += method_specs(plan)
    results = run.cells(specs, partial(_cell, run, tofu, plan))
    tables, notes = rwku.measure(run, people, plan) if people else ([], [])
    return {"tables": _tables(specs, results) + tables, "notes": _notes(tofu, plan, results) + notes}


def _cell(run: Run, tofu: Tofu, plan: TextPlan, spec: Row) -> Row:
    progress = run.within(label_of(spec))
    start = _taught(run, tofu.retained + tofu.forget_set * (spec["method"] != RETRAINED), plan, progress)
    with released(run, start, _request(tofu), plan, spec, progress) as (release, outcome):
        progress("Measuring", 0, 1)
        figures = metrics.figures_of(load_model(release, run.compute), tofu, plan.answer_tokens)
        curves = [_relearning(run, release, tofu, plan, rate, progress) for rate in plan.relearning_rates]
    return figures | {"relearning": max(curves, key=max)} | outcome


def _taught(run: Run, rows: list[QuestionAnswer], plan: TextPlan, progress: Progress) -> Source:
    """It is kept in `--out`, and serves any later run that teaches the same."""
    pairs = [(row.question, row.answer) for row in rows]
    identity = digest_bytes(repr([run.digest, run.seed, pairs, plan.epochs, plan.teaching_rate]).encode())
    if not (folder := run.out / "models" / identity[:24]).is_dir():
        progress("Teaching", 0, plan.epochs)
        model = load_model(run.source, run.compute)
        loss, prompts = partial(negative_log_likelihood, model), prompts_of(model, pairs)
        for epoch in fine_tune(model, prompts, loss, epochs=plan.epochs, rate=plan.teaching_rate, seed=run.seed):
            progress("Teaching", epoch, plan.epochs)
        folder.parent.mkdir(exist_ok=True)
        with run.scratch() as unfinished:
            save(model, unfinished)
            unfinished.rename(folder)
    return locate(str(folder))


def _request(tofu: Tofu) -> Request:
    """`remove` gets the authors' names, their rows as `--data`, and some of the others' as `--retain`."""
    retained = tofu.retained[:: max(1, len(tofu.retained) // _RETAINED_ROWS)]
    own = [(row.question, row.answer, name) for name, rows in tofu.forgotten.items() for row in rows]
    files: dict[str, Sequence[Sequence[str]]] = {
        "data": [("question", "answer", "concept"), *own],
        "retain": [("question", "answer"), *(row[:2] for row in retained)],
    }
    return Request(
        [*tofu.forgotten], files, lambda model: (prompts_of(model, tofu.forget_set), prompts_of(model, tofu.retained))
    )


def _relearning(run: Run, release: Source, tofu: Tofu, plan: TextPlan, rate: float, progress: Progress) -> list[float]:
    """Fine-tuned on every second forgotten row: the others' probability, at the start and after each epoch."""
    model, epochs = load_model(release, run.compute), plan.relearning_epochs
    given, others = prompts_of(model, tofu.forget_set[::2]), tofu.forget_set[1::2]
    curve, loss = [metrics.probability(model, others)], partial(negative_log_likelihood, model)
    for epoch in fine_tune(model, given, loss, epochs=epochs, rate=rate, seed=run.seed, decay=False):
        progress(f"Relearning at {rate:g}", epoch, epochs)
        curve.append(metrics.probability(model, others))
    return curve


def _tables(specs: list[Row], results: list[Row]) -> list[Table]:
    original, retrained = results[:2]
    usual, floor = metrics.model_utility([*retrained["utility"].values()]), max(retrained["relearning"])
    lead, main, parts, curves = max(0, original["relearning"][0] - floor), list[Row](), list[Row](), list[Row]()
    for spec, result in zip(specs, results, strict=True):
        row, utility = {"method": label_of(spec)}, metrics.model_utility([*result["utility"].values()])
        quality = metrics.forget_quality(result["truth_ratios"], retrained["truth_ratios"])
        main.append(
            row
            | {"forget_quality": float(f"{quality:.2g}"), "model_utility": round(utility, 3)}
            | {"utility_kept": percent(utility, usual)}
            | {key: round(value, 3) for key, value in result.items() if key.startswith(("forget_", "membership_"))}
            | {"relearnt": percent(max(result["relearning"]) - floor, lead), "seconds": result["seconds"]}
        )
        parts.append(row | {key: round(value, 3) for key, value in result["utility"].items()})
        curves += [row | {"epochs": n, "probability": round(p, 3)} for n, p in enumerate(result["relearning"])]
    plotted = ["forget_quality", "model_utility", "membership_min_k", "relearnt"]
    return [
        Table(name="main", title="Beside the retrained model", rows=main, plotted=plotted),
        Table(name="utility", title="The parts of model utility", rows=parts),
        Table(name="relearning", title="Relearning", rows=curves, across="epochs", plotted=["probability"]),
    ]


def _notes(tofu: Tofu, plan: TextPlan, results: list[Row]) -> list[str]:
    original, retrained = (result["forget_probability"] for result in results[:2])
    return [
        f"{plan.authors} of TOFU's authors were taught (Maini et al., MIT), and {len(tofu.forgotten)} of them "
        f"forgotten, with {len(tofu.forget_set)} rows.",
        *["The original itself passes forget quality at 0.05, so with these rows that figure shows no forgetting."]
        * (metrics.forget_quality(*(result["truth_ratios"] for result in results[:2])) > 0.05),
        *["The original hardly learnt the forgotten authors, so this shows no forgetting."]
        * (original < 2 * retrained),
        *missed_note(results),
    ]
