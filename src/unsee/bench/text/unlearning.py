"""One row's release: `remove` as a user runs it, or a baseline's fine-tuning."""

import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from unsee.bench.plans import TextPlan
from unsee.bench.results import Row
from unsee.bench.run import Run, own_key
from unsee.bench.text.baselines import BASELINES
from unsee.bench.text.training import fine_tune, save
from unsee.data.tables import csv_bytes
from unsee.methods.registry import REMOVE
from unsee.models.chat import Prompt
from unsee.models.checkpoint import load_model
from unsee.models.source import Source, locate
from unsee.models.vlm import VisionLanguageModel
from unsee.progress import Progress
from unsee.workspace import Workspace

ORIGINAL, RETRAINED = "original", "retrained"


@dataclass(frozen=True)
class Request:
    names: list[str]
    files: Mapping[str, Sequence[Sequence[str]]]
    """The tables that `remove` is given, by the option of `forget`."""
    sets: Callable[[VisionLanguageModel], tuple[list[Prompt], list[Prompt]]]
    """A baseline's forget set and retain set."""


def method_specs(plan: TextPlan) -> list[Row]:
    specs: list[Row] = []
    for name in plan.methods:
        if name == REMOVE:
            specs.append({"method": name, "learning_rate": None, "settings": plan.overrides(name)})
        else:
            specs += [{"method": name, "learning_rate": rate} for rate in plan.rates]
    return specs


def label_of(spec: Row) -> str:
    return spec["method"] + (f" at {spec['learning_rate']:g}" if spec["learning_rate"] else "")


def missed_note(results: Sequence[Row]) -> list[str]:
    missed = list(dict.fromkeys(label for result in results for label in result["missed"]))
    return [f"`{REMOVE}` missed goals of `forget`, which was accepted: {'; '.join(missed)}."] * bool(missed)


@contextmanager
def released(
    run: Run, start: Source, request: Request, plan: TextPlan, spec: Row, progress: Progress
) -> Iterator[tuple[Source, Row]]:
    """The saved model of this row, with the seconds that it took and the goals of `forget` that it missed."""
    if spec["method"] in (ORIGINAL, RETRAINED):
        yield start, {"seconds": None, "missed": []}
        return
    began, missed = time.perf_counter(), []
    with run.scratch() as folder:
        if spec["method"] == REMOVE:
            missed = _remove(run, start, request, spec["settings"], folder, progress)
        else:
            _unlearn(run, start, request, plan, spec, folder / "model", progress)
        yield locate(str(folder / "model")), {"seconds": round(time.perf_counter() - began, 1), "missed": missed}


def _remove(run: Run, start: Source, request: Request, settings: Row, folder: Path, progress: Progress) -> list[str]:
    with tempfile.TemporaryDirectory() as temporary, own_key(inputs := Path(temporary)):
        options: dict[str, Any] = {option: inputs / f"{option}.csv" for option in request.files}
        for option, rows in request.files.items():
            options[option].write_bytes(csv_bytes(rows))
        options |= {"seed": run.seed, "device": str(run.compute.device), "dtype": run.compute.dtype_name}
        report = Workspace(folder).forget(
            request.names, model=start.name, config=settings, accept_missed=True, progress=progress, **options
        )
    return [figure.label for figure in report.figures if figure.met is False]


def _unlearn(
    run: Run, start: Source, request: Request, plan: TextPlan, spec: Row, out: Path, progress: Progress
) -> None:
    model, epochs = load_model(start, run.compute), plan.unlearning_epochs
    progress("Unlearning", 0, epochs)
    forget, retain = request.sets(model)
    loss = BASELINES[spec["method"]](model, forget, retain, run.seed)
    for epoch in fine_tune(model, forget, loss, epochs=epochs, rate=spec["learning_rate"], seed=run.seed):
        progress("Unlearning", epoch, epochs)
    save(model, out)
