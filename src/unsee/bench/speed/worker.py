"""One of the two timed runs, as a process of its own, so that its peak memory is its own.

It reads a job from a folder, and prints a line of JSON for each step of progress, and then its result.
"""

import json
import sys
import warnings
from pathlib import Path

import torch
import transformers

from unsee.bench.peak import peak_resident_bytes
from unsee.bench.results import Row
from unsee.bench.speed.plain import PlainRecipe
from unsee.bench.speed.stopwatch import SAVING, Stopwatch
from unsee.data.photos import find_photos, folders_for
from unsee.errors import NewKeyWarning, UnseeError
from unsee.methods.registry import generative_method
from unsee.methods.tokens.sow import SowSettings
from unsee.models.checkpoint import load_model
from unsee.models.device import choose_compute, matrix_rate
from unsee.models.source import locate
from unsee.storage.store import Store
from unsee.workspace import Workspace


def timed_run(folder: Path) -> Row:
    """Leaves the release at `ws/model`, and beside it the memories."""
    job, store = json.loads((folder / "job.json").read_text()), Store(folder / "ws")
    compute, names = choose_compute(job["device"], job["dtype"]), job["concepts"]
    peak_rate, watch = matrix_rate(compute), Stopwatch(lambda *step: _say({"progress": step}))
    if "plain_steps" in job:
        loaded, settings = (
            load_model(locate(job["model"]), compute),
            generative_method("dsm-sow", job["settings"]).settings,
        )
        assert isinstance(settings, SowSettings)
        photos = {name: find_photos(folders_for(name, folder / "photos")[0]) for name in names}
        memories = PlainRecipe(loaded, settings, job["seed"], watch).run(photos, job["plain_steps"], store.release)
        stored = [memory.to_bytes("", "") for memory in memories]
        release = ""
    else:
        options = {key: job[key] for key in ("model", "method", "seed", "device", "dtype")}
        options |= {"images": folder / "photos", "config": job["settings"], "accept_missed": True, "progress": watch}
        report = Workspace(store.path).forget(names, **options)
        watch(SAVING, 1, 1)
        manifest, release = store.opened(), report.release
        stored = [*store.plain_memories(manifest).values()]
    for number, content in enumerate(stored):
        (folder / f"memory-{number}").write_bytes(content)
    share = watch.rate and round(100 * watch.rate / peak_rate, 1)
    return {
        "release": release,
        "stages": watch.without_loading(),
        "peak_gib": round(_peak_bytes(compute.device) / 2**30, 2),
        "matrix_share": share,
    }


def _peak_bytes(device: torch.device) -> int:
    return torch.cuda.max_memory_allocated(device) if device.type == "cuda" else peak_resident_bytes()


def _say(message: Row) -> None:
    sys.stdout.write(f"{json.dumps(message)}\n")
    sys.stdout.flush()


if __name__ == "__main__":
    transformers.logging.disable_progress_bar()
    warnings.simplefilter("ignore", NewKeyWarning)
    try:
        _say({"result": timed_run(Path(sys.argv[1]))})
    except UnseeError as error:
        _say({"error": str(error)})
