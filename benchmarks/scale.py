"""Time `status` and `log --verify` on large synthetic workspaces.

python benchmarks/scale.py
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from unsee.files import digest_files
from unsee.report import Report
from unsee.storage import layout
from unsee.storage.attribution import Attribution
from unsee.storage.manifest import ConceptEntry, ConceptRecord, Manifest, Original, Protection
from unsee.storage.release_folder import other_files_digest
from unsee.storage.store import Store


def workspace(path, memories, entries):
    store, ids = Store(path), [f"{number:012x}" for number in range(memories)]
    with store.changing(None):
        (staged := store.staging("a")).mkdir()
        (staged / "model.safetensors").write_bytes(b"weights")
        manifest = Manifest(
            kind="generative",
            original=Original(name="synthetic", revision=None, digest=""),
            release=digest_files(staged.iterdir()),
            files=other_files_digest(staged),
            concepts=[ConceptEntry(id=id_, revision="a") for id_ in ids],
            key=store.vault(None).master.id,
            **dict.fromkeys(("edition", "protection", "report"), "a"),
        )
        run = {"kind": "generative", "method": "synthetic", "seconds": 0, "device": "cpu", "dtype": "float32"}
        report = Report(released=True, release=manifest.release, figures=[], notes=[], **run)
        stored = {layout.record_entry(id_, "a"): ConceptRecord(name=f"thing {id_}").to_bytes() for id_ in ids}
        stored |= {layout.memory_entry(id_, "a"): bytes(5000) for id_ in ids}
        stored[layout.report_entry("a")] = report.to_bytes()
        stored[layout.record_entry(layout.PROTECTION, "a")] = Protection().to_bytes()
        store.commit(manifest, stored, "forget", ids[:1], {}, Attribution())
    secret = store.vault(manifest).get(layout.SIGNING_KEY)
    use = {"who": "someone", "action": "ask", "release": manifest.release, "files": manifest.files}
    use |= dict.fromkeys(("request", "workspace", "reason"))
    for number in range(entries - 1):
        id_ = ids[number % memories]
        store.ledger.write(store.ledger.seal(secret, concepts=[id_], memories={id_: "0" * 64}, **use))


def commands(memories, entries):
    with tempfile.TemporaryDirectory() as folder:
        os.environ["UNSEE_KEY_FILE"] = f"{folder}/key"
        workspace(Path(folder) / "ws", memories, entries)
        for words in (["status"], ["log", "--verify"]):
            start = time.perf_counter()
            subprocess.run(
                [sys.executable, "-m", "unsee", *words, "-w", f"{folder}/ws"], check=True, capture_output=True
            )
            print(f"{memories:,} memories, {entries:,} entries: {' '.join(words)} {time.perf_counter() - start:.1f} s")


if __name__ == "__main__":
    commands(1_000, 10_000)
    commands(10_000, 100_000)
