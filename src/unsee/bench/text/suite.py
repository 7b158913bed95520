"""Teach two models, one of them without the forgotten authors, and see how near each method comes to that one."""

import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from unsee.bench.plans import TextPlan
from unsee.bench.results import Row, Table, percent
from unsee.bench.run import Run, own_key
from unsee.bench.text import metrics
from unsee.bench.text.baselines import BASELINES
from unsee.bench.text.tofu import QuestionAnswer, Tofu, read_tofu
from unsee.bench.text.training import fine_tune, negative_log_likelihood, prompts_of, save
from unsee.data.tables import csv_bytes
from unsee.errors import InputError
from unsee.files import digest_bytes
from unsee.methods.registry import REMOVE
from unsee.models import distributed
from unsee.models.checkpoint import load_model
from unsee.models.source import Source, locate
from unsee.progress import Progress
from unsee.workspace import Workspace

ORIGINAL, RETRAINED = "original", "retrained"
_RETAINED_ROWS = 64  # that `remove` is given


def read(folder: Path, outside: Path | None, plan: TextPlan, seed: int) -> Tofu:
    if unknown := [method for method in plan.methods if method not in (REMOVE, *BASELINES)]:
        raise InputError(f"The text suite has no method {unknown[0]!r}. Use {', '.join([REMOVE, *BASELINES])}.")
    if outside:
        raise InputError("The text suite takes no --outside: TOFU has its own questions on general ability.")
    return read_tofu(folder, plan)


def measure(run: Run, tofu: Tofu, plan: TextPlan) -> dict[str, Any]:
    """In one process, since each fine-tunes all weights and the taught models are shared."""
    return distributed.on_main_process(lambda: _measure(run, tofu, plan))


def _measure(run: Run, tofu: Tofu, plan: TextPlan) -> dict[str, Any]:
    run = run.on(tofu, plan.model_dump(exclude={"methods", "settings", "rates"}))
    specs: list[Row] = [{"method": name, "learning_rate": None} for name in (ORIGINAL, RETRAINED)]
    for name in plan.methods:
        if name == REMOVE:
            specs.append({"method": name, "learning_rate": None, "settings": plan.overrides(name)})
        else:
            specs += [{"method": name, "learning_rate": rate} for rate in plan.rates]
    results = run.cells(specs, partial(_cell, run, tofu, plan))
    return {"tables": _tables(specs, results), "notes": _notes(tofu, plan, results)}


def _cell(run: Run, tofu: Tofu, plan: TextPlan, spec: Row) -> Row:
    progress = run.within(_label(spec))
    start = _taught(run, tofu.retained + tofu.forget_set * (spec["method"] != RETRAINED), plan, progress)
    began = time.perf_counter()
    with _released(run, start, tofu, plan, spec, progress) as (release, missed):
        seconds = None if release is start else round(time.perf_counter() - began, 1)
        progress("Measuring", 0, 1)
        figures = metrics.figures_of(load_model(release, run.compute), tofu, plan.answer_tokens)
        curves = [_relearning(run, release, tofu, plan, rate, progress) for rate in plan.relearning_rates]
    return figures | {"relearning": max(curves, key=max), "seconds": seconds, "missed": missed}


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


@contextmanager
def _released(
    run: Run, start: Source, tofu: Tofu, plan: TextPlan, spec: Row, progress: Progress
) -> Iterator[tuple[Source, list[str]]]:
    """The saved model of this row, and the goals of `forget` that it missed."""
    if spec["method"] in (ORIGINAL, RETRAINED):
        yield start, []
        return
    with run.scratch() as folder:
        if spec["method"] == REMOVE:
            missed = _remove(run, start, tofu, spec["settings"], folder, progress)
        else:
            missed = []
            _unlearn(run, start, tofu, plan, spec, folder / "model", progress)
        yield locate(str(folder / "model")), missed


def _remove(run: Run, start: Source, tofu: Tofu, settings: Row, folder: Path, progress: Progress) -> list[str]:
    """As a user would: the authors' names, their rows as `--data`, and some of the others' as `--retain`."""
    retained = tofu.retained[:: max(1, len(tofu.retained) // _RETAINED_ROWS)]
    own = [(row.question, row.answer, name) for name, rows in tofu.forgotten.items() for row in rows]
    with tempfile.TemporaryDirectory() as temporary, own_key(inputs := Path(temporary)):
        (inputs / "forget.csv").write_bytes(csv_bytes([("question", "answer", "concept"), *own]))
        (inputs / "retain.csv").write_bytes(csv_bytes([("question", "answer"), *(row[:2] for row in retained)]))
        options: dict[str, Any] = {"data": inputs / "forget.csv", "retain": inputs / "retain.csv", "config": settings}
        options |= {"seed": run.seed, "device": str(run.compute.device), "dtype": run.compute.dtype_name}
        report = Workspace(folder).forget(
            [*tofu.forgotten], model=start.name, accept_missed=True, progress=progress, **options
        )
    return [figure.label for figure in report.figures if figure.met is False]


def _unlearn(run: Run, start: Source, tofu: Tofu, plan: TextPlan, spec: Row, out: Path, progress: Progress) -> None:
    model, epochs = load_model(start, run.compute), plan.unlearning_epochs
    forget, retain = prompts_of(model, tofu.forget_set), prompts_of(model, tofu.retained)
    progress("Unlearning", 0, epochs)
    loss = BASELINES[spec["method"]](model, forget, retain, run.seed)
    for epoch in fine_tune(model, forget, loss, epochs=epochs, rate=spec["learning_rate"], seed=run.seed):
        progress("Unlearning", epoch, epochs)
    save(model, out)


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
        row, utility = {"method": _label(spec)}, metrics.model_utility([*result["utility"].values()])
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
    missed = list(dict.fromkeys(label for result in results for label in result["missed"]))
    return [
        f"{plan.authors} of TOFU's authors were taught (Maini et al., MIT), and {len(tofu.forgotten)} of them "
        f"forgotten, with {len(tofu.forget_set)} rows.",
        *["The original itself passes forget quality at 0.05, so with these rows that figure shows no forgetting."]
        * (metrics.forget_quality(*(result["truth_ratios"] for result in results[:2])) > 0.05),
        *["The original hardly learnt the forgotten authors, so this shows no forgetting."]
        * (original < 2 * retrained),
        *[f"`{REMOVE}` missed goals of `forget`, which was accepted: {'; '.join(missed)}."] * bool(missed),
    ]


def _label(spec: Row) -> str:
    return spec["method"] + (f" at {spec['learning_rate']:g}" if spec["learning_rate"] else "")
