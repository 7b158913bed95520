"""Every method at every ratio, SafeDetect's ablations, and their tables."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from unsee.bench.detection.data import TIERS, DetectionData, read
from unsee.bench.detection.phrases import GROUNDING, REFERRING
from unsee.bench.detection.scoring import mean_of
from unsee.bench.detection.trainer import CellRunner
from unsee.bench.plans import DetectionPlan
from unsee.bench.results import Row, Table
from unsee.bench.run import Run
from unsee.eval.detection import u_score
from unsee.methods.registry import detector_method

__all__ = ["measure", "read"]
_ABLATED = "safedetect"
_ABLATIONS: dict[str, tuple[Any, ...]] = {
    "null_space": (False,),
    "flow_weight": (0.0,),
    "decoupling_weight": (0.0,),
    "decoupling_at": ("box-head",),
    "printed": (True,),
    "scope": (1, 2, 4, 5),
    "epsilon": (0.01, 0.1),
    "tau": (0.05, 0.1),
    "rank": (4, 64, 256),
    "coverage": (50, 200),
}


@dataclass(frozen=True)
class _Scored:
    ratio: float
    spec: Row
    before: Row
    after: Row

    @property
    def label(self) -> Row:
        return {"method": self.spec["settings"]["method"], "ratio": self.ratio}

    def figures(self) -> Row:
        forgotten = self.spec["forgotten"]
        others = [name for name in self.before["points"] if name not in forgotten]
        f, r, f_original, r_original = (
            mean_of(side["points"], names) for side in (self.after, self.before) for names in (forgotten, others)
        )
        examples = {"example": self.after["example"], "example_original": self.before["example"]}
        return _fru(f, r, f_original, r_original) | examples | {"seconds": self.after["seconds"]}

    def on_phrases(self, task: str) -> Row:
        (f, count), (r, others), (f_original, _), (r_original, _) = (
            side["phrases"][f"{task}_{split}"] for side in (self.after, self.before) for split in "fr"
        )
        return _fru(f, r, f_original, r_original) | {"f_phrases": count, "r_phrases": others}


def _fru(f: float | None, r: float | None, f_original: float | None, r_original: float | None) -> Row:
    u = None if f is None or r is None or not f_original else round(u_score(f_original, f, r), 1)
    return {"f": f, "r": r, "u": u, "f_original": f_original, "r_original": r_original}


def measure(run: Run, dataset: DetectionData, plan: DetectionPlan) -> dict[str, Any]:
    run, ratios = run.on(dataset.identity()), list(dataset.forgotten)
    trainer = CellRunner(run, dataset)
    originals = run.cells([{"title": "original", "forgotten": dataset.forgotten[r]} for r in ratios], trainer.cell)

    def spec(method: str, title: str, rates: tuple[float, ...], coverage: int = 100, **changed: Any) -> Row:
        chosen = detector_method(method, plan.overrides(method) | changed)
        settings = chosen.settings.model_dump() | {"method": method}
        return {
            "title": title,
            "settings": settings,
            "rates": rates if chosen.needs == "boxes" else (1,),
            "coverage": coverage,
        }

    def scored(specs: list[Row], at: list[float]) -> list[_Scored]:
        cells = [(ratio, each | {"forgotten": dataset.forgotten[ratio]}) for ratio in at for each in specs]
        results = zip(cells, run.cells([each for _, each in cells], trainer.cell), strict=True)
        return [_Scored(ratio, each, originals[ratios.index(ratio)], after) for (ratio, each), after in results]

    main, ablated = scored([spec(method, method, plan.rates) for method in plan.methods], ratios), []
    if plan.ablations and _ABLATED in plan.methods:
        changes = [(f"{key} = {value}", {key: value}) for key, values in _ABLATIONS.items() for value in values]
        specs = [spec(_ABLATED, title, (1,), **changed) for title, changed in [("unchanged", {}), *changes]]
        ablated = scored(specs, sorted({ratios[0], ratios[-1]}))
    notes = [
        f"`f` and `r` are mean AP@50 of the forgotten classes and of the others, on {len(dataset.test)} photos.",
        "`u` is the harmonic mean of the drop in `f`, and `r`.",
        "`example` is `f` by the better of a raw and a centred example.",
        "`seconds` is training at the chosen rate. The frozen layers' work on the photos is shared, and left out.",
        *(f"Forgotten at {ratio:g}%: {', '.join(names)}." for ratio, names in dataset.forgotten.items()),
    ]
    return {
        "tables": [table for table in _tables(dataset, main, ablated) if table.rows],
        "notes": notes + dataset.notes,
    }


def _tables(dataset: DetectionData, main: list[_Scored], ablated: list[_Scored]) -> Iterator[Table]:
    rows = [each.label | each.figures() | {"rate": round(each.after["rate"], 2)} for each in main]
    yield Table(name="main", title="Detection", rows=rows, across="ratio", plotted=["u", "f", "r", "example"])
    for task, title in ((GROUNDING, "Phrase grounding"), (REFERRING, "Referring expressions")):
        rows = [each.label | each.on_phrases(task) for each in main if dataset.phrases]
        yield Table(name=task, title=f"{title}: top box right", rows=rows, across="ratio", plotted=["u"])
    rows = [
        each.label
        | each.after["outside"]
        | {f"{k}_original": each.before["outside"][k] for k in ("overlapping", "rest")}
        for each in main
        if dataset.outside
    ]
    yield Table(
        name="outside",
        title="Zero-shot AP@50 on the outside set",
        rows=rows,
        across="ratio",
        plotted=["overlapping", "rest"],
    )
    rows = [each.label | {"change": each.spec["title"]} | each.figures() for each in ablated]
    yield Table(name="ablations", title="Ablations of SafeDetect", rows=rows)
    rows = []
    for each in main:
        rows.append(each.label)
        for tier in TIERS:
            own, forgotten = [name for name in dataset.tiers if dataset.tiers[name] == tier], each.spec["forgotten"]
            rows[-1][f"f_{tier}"] = mean_of(each.after["points"], [name for name in own if name in forgotten])
            rows[-1][f"r_{tier}"] = mean_of(each.after["points"], [name for name in own if name not in forgotten])
    yield Table(name="tiers", title="By frequency tier", rows=rows)
