"""Time the commands that read a whole workspace, on one with many made-up concepts."""

import subprocess
import sys
import time

from unsee.bench.results import Row
from unsee.bench.run import Run, own_key
from unsee.files import digest_files
from unsee.progress import Progress, tracked
from unsee.report import Report
from unsee.storage import layout
from unsee.storage.attribution import Attribution
from unsee.storage.manifest import ConceptEntry, ConceptRecord, Manifest, Original, Protection
from unsee.storage.release_folder import other_files_digest
from unsee.storage.store import Store

_REVISION = "a"
# `python -m unsee`, with its processor time and peak memory as the last line.
_MEASURED = (
    "import atexit, runpy, time; from unsee.bench.peak import peak_resident_bytes as peak; "
    "atexit.register(lambda: print(time.process_time(), peak())); runpy.run_module('unsee', run_name='__main__')"
)


def time_commands(run: Run, concepts: int) -> list[Row]:
    commands = {"status": [], "log --verify": [], "grant": ["someone", f"thing {concepts - 1}"]}
    rows = []
    with run.scratch() as folder, own_key(folder):
        store = Store(folder / "ws")
        _fill(store, concepts, run.within(f"{concepts:,} made-up concepts"))
        for command, arguments in commands.items():
            words, started = [*command.split(), *arguments, "-w", str(store.path)], time.perf_counter()
            output = subprocess.check_output([sys.executable, "-c", _MEASURED, *words], stderr=subprocess.PIPE)
            seconds, (cpu_seconds, peak) = time.perf_counter() - started, map(float, output.split()[-2:])
            times = {"seconds": round(seconds, 2), "cpu_seconds": round(cpu_seconds, 2)}
            rows.append({"command": command, "concepts": concepts} | times | {"peak_mib": round(peak / 2**20)})
    return rows


def _fill(store: Store, concepts: int, progress: Progress) -> None:
    """One commit of all concepts, and then a use of each memory."""
    ids = [f"{number:012x}" for number in range(concepts)]
    progress("Writing the vault", 0, 1)
    manifest = _commit(store, ids)
    # Straight to the ledger, since the store would read the manifest again for each entry.
    secret = store.vault(manifest).get(layout.SIGNING_KEY)
    use = {"who": "someone", "action": "ask", "release": manifest.release, "files": manifest.files}
    unset = dict.fromkeys(("request", "workspace", "reason"))
    for id_ in tracked(ids, "Writing the ledger", progress):
        store.ledger.write(store.ledger.seal(secret, concepts=[id_], memories={id_: "0" * 64}, **use, **unset))


def _commit(store: Store, ids: list[str]) -> Manifest:
    with store.changing(None):
        (staged := store.staging(_REVISION)).mkdir()
        (staged / "model.safetensors").write_bytes(b"weights")
        manifest = Manifest(
            kind="generative",
            original=Original(name="made-up", revision=None, digest=""),
            release=digest_files(staged.iterdir()),
            files=other_files_digest(staged),
            concepts=[ConceptEntry(id=id_, revision=_REVISION) for id_ in ids],
            key=store.vault(None).master.id,
            **dict.fromkeys(("edition", "protection", "report"), _REVISION),
        )
        how = {"kind": "generative", "method": "made-up", "seconds": 0, "device": "cpu", "dtype": "float32"}
        report = Report(released=True, release=manifest.release, figures=[], notes=[], **how)
        stored = {
            layout.report_entry(_REVISION): report.to_bytes(),
            layout.record_entry(layout.PROTECTION, _REVISION): Protection().to_bytes(),
        }
        for number, id_ in enumerate(ids):
            stored[layout.record_entry(id_, _REVISION)] = ConceptRecord(name=f"thing {number}").to_bytes()
            stored[layout.memory_entry(id_, _REVISION)] = bytes(5000)
        store.commit(manifest, stored, "forget", ids[:1], {}, Attribution())
    return manifest
