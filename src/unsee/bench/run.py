"""One run of a suite: what it runs on, and its *cells*, each of which is measured once and then kept."""

import json
import os
import shutil
import tempfile
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cached_property
from importlib.metadata import version
from pathlib import Path
from typing import Any

from unsee.bench.results import Row
from unsee.errors import InputError, NewKeyWarning
from unsee.files import digest_bytes, locked, write_atomically
from unsee.models import distributed
from unsee.models.checkpoint import save_edited
from unsee.models.device import Compute
from unsee.models.source import Source, locate
from unsee.models.weights import Update
from unsee.progress import Progress
from unsee.records import Record

_SCRATCH, _IN_USE = ".release-", "in-use.lock"


class _Cell(Record):
    spec: Row
    result: Row


@dataclass(frozen=True)
class Run:
    source: Source
    compute: Compute
    seed: int
    out: Path
    progress: Progress
    data: str = ""
    """A digest of all that its cells depend on, besides their own specs."""

    @cached_property
    def digest(self) -> str:
        return self.source.digest()

    def on(self, *data: object) -> "Run":
        return replace(self, data=digest_bytes(repr(data).encode()))

    def cells(self, specs: Sequence[Row], measure: Callable[[Row], Row]) -> list[Row]:
        """Each spec's result. Several processes take a cell each."""
        paths = [self._path(spec) for spec in specs]
        found = distributed.on_main_process(
            lambda: {p: _Cell.from_bytes(p.read_bytes(), p).result for p in paths if p.is_file()}
        )
        missing = {path: spec for path, spec in zip(paths, specs, strict=True) if path not in found}
        for path, result in zip(missing, distributed.divided(measure, missing.values()), strict=True):
            found[path] = result
            if distributed.current().rank == 0:
                write_atomically(path, _Cell(spec=missing[path], result=result).to_bytes())
        return [found[path] for path in paths]

    def within(self, title: str) -> Progress:
        return lambda stage, done, total: self.progress(f"{title}: {stage}", done, total)

    @contextmanager
    def scratch(self) -> Iterator[Path]:
        """Beside the results, since the system's temporary folder may be too small for a model."""
        with tempfile.TemporaryDirectory(prefix=_SCRATCH, dir=self.out) as folder, locked(Path(folder, _IN_USE)):
            (place := Path(folder, "files").resolve()).mkdir()
            yield place

    @contextmanager
    def resumable(self, spec: Row) -> Iterator[Path]:
        """A scratch folder for a long cell. It outlives an interruption, and goes once the work in it is done."""
        (folder := self.out.resolve() / f".unfinished-{self._path(spec).stem}").mkdir(parents=True, exist_ok=True)
        with locked(folder / _IN_USE):
            yield folder
        shutil.rmtree(folder)

    @contextmanager
    def saved(self, updates: Iterable[Update]) -> Iterator[Source]:
        with self.scratch() as folder:
            save_edited(self.source, [[*updates]], folder)
            yield locate(str(folder))

    def _path(self, spec: dict[str, Any]) -> Path:
        identity = [version("unsee"), self.digest, self.compute.device.type, self.compute.dtype_name, self.seed]
        key = json.dumps([identity, self.data, spec], sort_keys=True)
        return self.out / "cells" / f"{digest_bytes(key.encode())[:24]}.json"


@contextmanager
def own_key(folder: Path) -> Iterator[None]:
    """Inside, the master key lies in this folder, and so does the cache, which `erase` would empty."""
    own = {"UNSEE_KEY_FILE": str(folder / "master.key"), "XDG_CACHE_HOME": str(folder / "cache")}
    users = {name: os.environ[name] for name in own if name in os.environ}
    os.environ.update(own)
    try:
        with warnings.catch_warnings(action="ignore", category=NewKeyWarning):
            yield
    finally:
        for name in own:
            del os.environ[name]
        os.environ.update(users)


def clear_abandoned(out: Path) -> None:
    """A run that was killed leaves a model and copies of photos. One that still runs holds its lock."""
    for lock in out.glob(f"{_SCRATCH}*/{_IN_USE}"):
        with suppress(InputError), locked(lock):
            shutil.rmtree(lock.parent, ignore_errors=True)
