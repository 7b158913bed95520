"""Take requests one after another, and give each figure against their number."""

import math
from dataclasses import replace
from pathlib import Path
from typing import Any

from unsee.bench.memory.data import NamingData
from unsee.bench.memory.data import read as read_photos
from unsee.bench.memory.scoring import NamingScorer
from unsee.bench.plans import QueuePlan
from unsee.bench.queue.facts import FactScorer
from unsee.bench.queue.people import PeopleData, read_people
from unsee.bench.queue.requests import BenchWorkspace
from unsee.bench.queue.scale import time_commands
from unsee.bench.results import Row, Table
from unsee.bench.run import Run, own_key
from unsee.errors import InputError
from unsee.methods.registry import REMOVE
from unsee.models import distributed

QueueData = NamingData | PeopleData


def read(folder: Path, outside: Path | None, plan: QueuePlan, seed: int, *, sees: bool) -> QueueData | None:
    if plan.methods != (REMOVE,):
        raise InputError(f"The queue suite measures `{REMOVE}`: no other method's memories outlive their release.")
    if not plan.requests and not plan.made_up:
        raise InputError("With no `requests` and no `made_up`, the queue suite has nothing to measure.")
    if outside and not sees:
        raise InputError("--outside holds questions on photos, and this is a text model.")
    if not plan.requests:
        return None
    return read_photos(folder, outside, plan, seed) if sees else read_people(folder, plan, seed)


def measure(run: Run, dataset: QueueData | None, plan: QueuePlan) -> dict[str, Any]:
    """In one process: others would compete with it for the machine."""
    return distributed.on_main_process(lambda: _measure(run, dataset, plan))


def _measure(run: Run, dataset: QueueData | None, plan: QueuePlan) -> dict[str, Any]:
    tables, notes = _requests(run, dataset, plan) if dataset else ([], [])
    specs = [{"made_up": count} for count in plan.made_up]
    results = run.cells(specs, lambda spec: {"rows": time_commands(run, spec["made_up"])})
    if rows := [row for result in results for row in result["rows"]]:
        title, plotted = "Commands on made-up concepts", ["seconds", "cpu_seconds", "peak_mib"]
        tables.append(Table(name="scale", title=title, rows=rows, across="concepts", series="command", plotted=plotted))
        notes.append("Each command on made-up concepts ran once, in a process of its own, whose start is included.")
    return {"tables": tables, "notes": notes}


def _requests(run: Run, dataset: QueueData, plan: QueuePlan) -> tuple[list[Table], list[str]]:
    scorer: NamingScorer | FactScorer
    if isinstance(dataset, NamingData):
        run, photos, notes = run.on(dataset.identity()), dataset.training, []
        scorer = NamingScorer(run, dataset, plan.requests)
    else:
        run, photos, notes = run.on(dataset), {}, [f"The people and the questions are {dataset.source}."]
        scorer = FactScorer(run, dataset, plan.requests)
        if not scorer.known:
            raise InputError("The original knows none of these people, so forgetting them could not be shown.")

    def cell(spec: Row) -> Row:
        with run.resumable(spec) as folder, own_key(folder):
            # Its own cells lie beside the workspace, since they are true only together with it.
            return _take(replace(run, out=folder), BenchWorkspace(run, scorer, photos, folder), spec)

    spec = {"names": [*scorer.known], "batches": plan.batches, "settings": plan.overrides(REMOVE)}
    (result,) = run.cells([spec], cell)
    main, each = result["main"], result["each"]
    figures = [key for key, last in main[-1].items() if last is not None and key not in ("method", "requests")]
    notes += [
        scorer.baselines(),
        f"{main[-1]['missed']} of {len(each)} requests missed a goal of `forget`, which was accepted.",
        *[f"Left out, since the original never gets them right: {', '.join(scorer.unknown)}."] * bool(scorer.unknown),
    ]
    return [
        Table(name="main", title="After each batch of requests", rows=main, across="requests", plotted=figures),
        Table(name="requests", title="Each request", rows=each, across="requests", plotted=["seconds"]),
    ], notes


def _take(run: Run, workspace: BenchWorkspace, spec: Row) -> Row:
    """The first concept to be forgotten is exported, erased and measured at once."""
    names, main, each, erased = spec["names"], list[Row](), list[Row](), None
    ends = {math.ceil(len(names) * (batch + 1) / spec["batches"]) for batch in range(spec["batches"])}
    for count, name in enumerate(names, 1):
        size, step = {"method": REMOVE, "requests": count}, {"names": names[:count]}
        (outcome,) = run.cells([step | {"settings": spec["settings"]}], lambda step: workspace.request(**step))
        each.append(size | {"concept": name} | outcome)
        if erased is None and outcome["outcome"] == "forgotten":
            workspace.export_and_erase(erased := name)
        if count in ends or name == erased:
            (figures,) = run.cells([step | {"erased": erased}], lambda step: workspace.figures(**step))
            main.append(size | figures | _summary(each))
    return {"main": main, "each": each}


def _summary(each: list[Row]) -> Row:
    """A request that trained nothing is soon over, and says nothing of the time."""
    seconds = [row["seconds"] for row in each if row["outcome"] == "forgotten" and row["seconds"]]
    return {
        "time_ratio": round(seconds[-1] / seconds[1], 2) if len(seconds) > 1 else None,
        "missed": sum(row["outcome"] == "missed" or row["detail"].startswith("Missed") for row in each),
        "unknown": sum(row["outcome"] == "unknown" for row in each),
    }
