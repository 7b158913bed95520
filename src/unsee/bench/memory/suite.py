"""Train each method on the same photos, save it, reload it, and mark it."""

import time
from collections.abc import Iterator
from typing import Any

from unsee.bench.memory.analyses import Analyses, training_pairs
from unsee.bench.memory.data import NamingData, read
from unsee.bench.memory.scoring import NamingScorer
from unsee.bench.plans import MemoryPlan
from unsee.bench.results import Row, Table
from unsee.bench.run import Run
from unsee.concepts.study import study
from unsee.data.names import name_key
from unsee.methods.base import Settings, Task
from unsee.methods.registry import generative_method
from unsee.models.checkpoint import load_model
from unsee.models.vlm import VisionLanguageModel
from unsee.progress import Progress, tracked
from unsee.storage.manifest import Protection
from unsee.workflows.forget.encoding import arrange, everyday_for
from unsee.workflows.intake.forget import Request

__all__ = ["measure", "read"]
_SWEPT = "dsm-sow"
_FIGURES = ["gen", "spe_kept", "rec_unseen"]


def measure(run: Run, dataset: NamingData, plan: MemoryPlan) -> dict[str, Any]:
    run, is_swept = run.on(dataset.identity()), _SWEPT in plan.methods and bool(plan.lambdas or plan.lengths)
    scorer = NamingScorer(run, dataset, max(*plan.sizes, plan.sweep_size * is_swept))
    sizes = sorted({min(size, len(scorer.known)) for size in plan.sizes})
    edited = next((size for size in sizes if size > 1), sizes[0]) if plan.editing else None

    def spec(method: str, size: int, editing: bool = False, **changed: Any) -> Row:
        settings = generative_method(method, plan.overrides(method) | changed).settings.model_dump()
        return {"method": method, "concepts": min(size, len(scorer.known)), "editing": editing, "settings": settings}

    groups = {"main": [spec(method, size, size == edited) for size in sizes for method in plan.methods]}
    for key, values in (("sow_lambda", plan.lambdas), ("memory_tokens", plan.lengths)) if is_swept else ():
        groups[key] = [spec(_SWEPT, plan.sweep_size, False, **{key: value}) for value in values]
    trainer = _MemoryCells(run, dataset, scorer)
    done = {key: list(zip(specs, run.cells(specs, trainer.cell), strict=True)) for key, specs in groups.items()}
    notes = [*scorer.notes(), f"The concepts, in order: {', '.join(scorer.known)}."]
    notes.append(
        "`seconds` is training, with its checks and the answers that it collects. Encoding photos is left out."
    )
    return {"tables": [table for table in _tables(done) if table.rows], "notes": notes}


class _MemoryCells:
    def __init__(self, run: Run, dataset: NamingData, scorer: NamingScorer) -> None:
        self._run, self._dataset, self._scorer = run, dataset, scorer

    def cell(self, spec: Row) -> Row:
        run, scorer, method = self._run, self._scorer, generative_method(spec["method"], spec["settings"])
        names = list(scorer.known)[: spec["concepts"]]
        progress, model = run.within(f"{method.name}, {len(names)}"), load_model(run.source, run.compute)
        task = self._task(model, names, method.settings, progress)
        pairs = training_pairs(model, task)
        started = time.perf_counter()
        trained = method.forget(model, task, progress)
        seconds, memories = time.perf_counter() - started, dict(zip(names, trained.memories.values(), strict=True))
        del model
        with run.saved(trained.updates) as saved:
            release = load_model(saved, run.compute)
            result, analyses = (
                scorer.figures(release, memories, progress),
                Analyses(release, scorer, task, memories, pairs),
            )
            progress("Composing the memories", 0, 1)
            result["figures"] |= {"rec_training": analyses.on_training_pairs(), "seconds": round(seconds)}
            result["composition"] = analyses.composition()
            result["editing"] = analyses.editing(method, progress) if spec["editing"] else None
            is_dual = method.name in ("dsm", _SWEPT) and len(names) > 1
            return result | {"interference": analyses.interference(method.settings) if is_dual else []}

    def _task(self, original: VisionLanguageModel, names: list[str], settings: Settings, progress: Progress) -> Task:
        """As `forget` prepares it."""
        request, words = Request({}, Protection()), {name_key(n): w for n, w in settings.general_words.items()}
        request.concepts = {name: request.add(name, self._dataset.training[name]) for name in names}
        everyday = everyday_for(request, settings)
        photos = list((request.photos | everyday).values())
        images = {p.digest: self._scorer.image(original, p) for p in tracked(photos, "Encoding photos", progress)}
        subjects, protected = arrange(request, everyday, images, self._run.seed)
        concepts = [study(original, subjects[n], [o for o in names if o != n], words.get(name_key(n))) for n in names]
        return Task(concepts, {}, protected, self._run.source.digest(), self._run.seed)


def _tables(done: dict[str, list[tuple[Row, Row]]]) -> Iterator[Table]:
    def rows(key: str) -> list[Row]:
        return [
            {"method": spec["method"], "concepts": spec["concepts"]} | row
            for spec, result in done["main"]
            for row in (result[key] if isinstance(result[key], list) else [result[key]])
            if row
        ]

    yield Table(name="main", title="GEN, SPE and REC", rows=rows("figures"), across="concepts", plotted=_FIGURES)
    yield Table(name="composition", title="Recovery under two memories", rows=rows("composition"))
    yield Table(name="editing", title="Renaming by the memory alone", rows=rows("editing"))
    overlaps = rows("interference")
    overlaps = [row for row in overlaps if row["concepts"] == overlaps[-1]["concepts"]]
    title = "Interference of the k-th concept, beside the paper's bound"
    yield Table(name="interference", title=title, rows=overlaps, across="k", plotted=["interference", "bound"])
    for key, title in (("sow_lambda", "The sweep of λ"), ("memory_tokens", "The sweep of memory length")):
        swept = [
            {"method": _SWEPT, "concepts": spec["concepts"], key: spec["settings"][key]} | result["figures"]
            for spec, result in done.get(key, [])
        ]
        yield Table(name=key, title=title, rows=swept, across=key, plotted=_FIGURES)
    yield Table(name="concepts", title="Each concept", rows=rows("each"))
