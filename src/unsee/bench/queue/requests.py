"""One workspace that takes a request after another, as a user would give them, and is marked in between."""

import csv
import time
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from peft import PeftModel

from unsee.bench.memory.data import PhotosByName
from unsee.bench.memory.scoring import NamingScorer
from unsee.bench.queue.facts import FactScorer
from unsee.bench.results import Row, percent
from unsee.bench.run import Run
from unsee.data.photos import encoded
from unsee.memory import Memory, read_memory
from unsee.models.checkpoint import load_model
from unsee.models.source import saved_at
from unsee.progress import tracked
from unsee.results import Queue
from unsee.storage.store import Store
from unsee.workspace import Workspace

_STATISTICS = "Measuring ordinary data"


class BenchWorkspace:
    def __init__(self, run: Run, scorer: NamingScorer | FactScorer, photos: PhotosByName, folder: Path) -> None:
        self._run, self._scorer, self._photos, self._folder = run, scorer, photos, folder
        self._workspace, self._exported = Workspace(folder / "ws"), folder / "exported"

    def request(self, names: Sequence[str], settings: Mapping[str, Any]) -> Row:
        """Give the sheet of all these names, of which only the last is new."""
        run, sheet = self._run, self._sheet(names)
        stages = [("", time.perf_counter())]

        def progress(stage: str, done: int, total: int) -> None:
            stages.append((stage, time.perf_counter()))
            run.progress(f"request {len(names)}: {stage}", done, total)

        options: dict[str, Any] = {"model": run.source.name, "config": settings, "seed": run.seed}
        options |= {"device": str(run.compute.device), "dtype": run.compute.dtype_name}
        queue = self._workspace.forget_requests(sheet, accept_missed=True, progress=progress, **options)
        stages.append(("", time.perf_counter()))
        assert isinstance(queue, Queue)
        row = queue.requests[-1]
        # The erasure makes the second request compute the statistics again, which would flatter every later one.
        spans = zip(stages, stages[1:], strict=False)
        once = sum(end - start for (stage, start), (_, end) in spans if stage.startswith(_STATISTICS))
        seconds = None if row.earlier else round(stages[-1][1] - stages[0][1] - once, 2)
        return {"outcome": row.outcome, "seconds": seconds, "statistics_seconds": round(once, 2), "detail": row.detail}

    def export_and_erase(self, name: str) -> None:
        """A run that resumes may have done either already."""
        if not self._exported.exists():
            self._workspace.export(name, format="peft", out=self._exported)
        if any(concept.name == name for concept in self._workspace.status().concepts):
            self._workspace.erase(name)

    def figures(self, names: Sequence[str], erased: str | None) -> Row:
        """A request that was not carried out counts as it stands, and has no memory to recall with."""
        scorer, progress = self._scorer, self._run.within(f"after request {len(names)}")
        release = load_model(saved_at(self._workspace.path / "model"), self._run.compute)

        def answered(asked: Iterable[tuple[str, Memory | None]]) -> float | None:
            counts = [(scorer.times_named(release, name, memory), len(scorer.known[name])) for name, memory in asked]
            return percent(sum(right for right, _ in counts), sum(total for _, total in counts))

        first = [(erased, None)] if erased else []
        figures = scorer.without_memories(release, names, progress)
        figures["recalled"] = answered(tracked(self._memories(), "Asking with each memory", progress))
        figures["erased_left"] = answered(first)
        if erased:
            # Last, since PEFT puts its layers into the release itself.
            PeftModel.from_pretrained(release.network, str(self._exported))
        return figures | {"exported_recalled": answered(first)}

    def _memories(self) -> list[tuple[str, Memory]]:
        store = Store(self._workspace.path)
        records = store.records(manifest := store.opened())
        return [
            (records[id_].name, read_memory(content, manifest.release, manifest.original.digest))
            for id_, content in store.plain_memories(manifest, records).items()
        ]

    def _sheet(self, names: Sequence[str]) -> Path:
        (place := self._folder / f"photos-{len(names)}").mkdir(exist_ok=True)
        for number, photo in enumerate(self._photos.get(names[-1], [])):
            (place / f"{number}.png").write_bytes(encoded(photo.open(), "PNG"))
        rows = [(number, name, f"photos-{number}" if self._photos else "") for number, name in enumerate(names, 1)]
        with (sheet := self._folder / "requests.csv").open("w", encoding="utf-8", newline="") as file:
            csv.writer(file).writerows([("request id", "name", "photos"), *rows])
        return sheet
