"""Run the default and the plain recipe one after the other, and mark both releases alike."""

import json
import os
import re
import subprocess
import sys
from collections import Counter
from pathlib import Path
from typing import Any

import torch

from unsee.bench.memory.data import NamingData, read
from unsee.bench.memory.scoring import NamingScorer
from unsee.bench.plans import SpeedPlan
from unsee.bench.results import Row, Table
from unsee.bench.run import Run
from unsee.bench.speed.stopwatch import TRAINING
from unsee.data.photos import encoded
from unsee.errors import TrainingError
from unsee.memory import read_memory
from unsee.models import distributed
from unsee.models.checkpoint import load_model
from unsee.models.source import locate
from unsee.progress import Progress

__all__ = ["measure", "read"]
_PLAIN = "plain"


def measure(run: Run, dataset: NamingData, plan: SpeedPlan) -> dict[str, Any]:
    """In one process: others would compete with it for the machine."""
    return distributed.on_main_process(
        lambda: _measure(run.on(dataset.identity(), torch.get_num_threads()), dataset, plan)
    )


def _measure(run: Run, dataset: NamingData, plan: SpeedPlan) -> dict[str, Any]:
    scorer, (method,) = (
        NamingScorer(run, dataset, max([plan.concepts, *(count for count, _ in plan.scaling)])),
        plan.methods,
    )

    def spec(method: str, concepts: int, photos: int, **more: Any) -> Row:
        return {
            "method": method,
            "concepts": list(scorer.known)[:concepts],
            "photos": photos,
            "settings": plan.overrides(method),
        } | more

    def cell(spec: Row) -> Row:
        progress = run.within(spec["method"])
        with run.scratch() as folder:
            result = _timed_run(run, dataset, spec, folder, progress)
            stored = [(folder / f"memory-{number}").read_bytes() for number in range(len(spec["concepts"]))]
            original = run.source.digest()
            memories = {
                n: read_memory(m, result["release"], original) for n, m in zip(spec["concepts"], stored, strict=True)
            }
            release = load_model(locate(str(folder / "ws" / "model")), run.compute)
            return result | scorer.figures(release, memories, progress)

    def row(spec: Row, result: Row) -> Row:
        photos = sum(len(dataset.training[name][: spec["photos"]]) for name in spec["concepts"])
        size = {"method": spec["method"], "concepts": len(spec["concepts"]), "photos": photos}
        cost = {"seconds": round(sum(result["stages"].values()), 1)} | {
            k: result[k] for k in ("peak_gib", "matrix_share")
        }
        return size | cost | {key: value for key, value in result["figures"].items() if key != "neighbours"}

    specs = [spec(method, plan.concepts, plan.training_photos)]
    specs.append(spec(_PLAIN, plan.concepts, plan.training_photos, plain_steps=plan.plain_steps))
    specs += [spec(method, *size) for size in plan.scaling]
    results = run.cells(specs, cell)
    rows, stages = list(map(row, specs, results)), Counter[str]()
    for stage, seconds in results[0]["stages"].items():
        stages[re.sub("|".join(map(re.escape, scorer.known)), "each concept", stage)] += seconds
    profile = [
        {"method": method, "stage": stage, "seconds": rounded}
        for stage, seconds in stages.most_common()
        if (rounded := round(seconds, 1))
    ]
    tables = [
        Table(name="main", title="Against the plain recipe", rows=rows[:2], plotted=["seconds", "peak_gib"]),
        Table(name="scaling", title="More concepts, and more photos", rows=rows[2:]),
        Table(name="stages", title="Where the time goes", rows=profile),
    ]
    notes = [
        f"The plain recipe took {plan.plain_steps} steps a concept, and checks nothing. "
        "`forget` includes its own checks and its report. Loading and saving models is left out of both.",
        "`matrix_share` is the percent of this machine's matrix-multiply rate that a step of training used.",
    ]
    if plan.plain_steps < (usual := SpeedPlan().plain_steps):
        projected = rows[1]["seconds"] + results[1]["stages"][TRAINING] * (usual / plan.plain_steps - 1)
        notes.append(
            f"At its pace, the full suite's {usual} steps would take {projected:.0f} seconds. That was not run."
        )
    speedup = round(rows[1]["seconds"] / rows[0]["seconds"], 2)
    return {"tables": [table for table in tables if table.rows], "speedup": speedup, "notes": notes + scorer.notes()}


def _timed_run(run: Run, dataset: NamingData, spec: Row, folder: Path, progress: Progress) -> Row:
    for name in spec["concepts"]:
        (place := folder / "photos" / re.sub(r"[./\\:]", "_", name)).mkdir(parents=True)
        for number, photo in enumerate(dataset.training[name][: spec["photos"]]):
            (place / f"{number}.png").write_bytes(encoded(photo.open(), "PNG"))
    compute = {"device": str(run.compute.device), "dtype": run.compute.dtype_name}
    (folder / "job.json").write_text(json.dumps(spec | compute | {"model": run.source.name, "seed": run.seed}))
    # A key of its own, so that a benchmark never touches the user's.
    environment = os.environ | {"UNSEE_KEY_FILE": str(folder / "key"), "OMP_NUM_THREADS": str(torch.get_num_threads())}
    command, last = [sys.executable, "-m", "unsee.bench.speed.worker", str(folder)], {}
    with subprocess.Popen(command, stdout=subprocess.PIPE, env=environment, text=True) as process:
        for line in process.stdout or ():
            if "progress" in (last := json.loads(line)):
                progress(*last["progress"])
    if "result" not in last:
        raise TrainingError(
            f"{spec['method']} failed: {last.get('error', f'its process ended with status {process.returncode}')}"
        )
    return last["result"]
