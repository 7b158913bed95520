"""What the audit does not measure of a workspace that `remove` wrote.

    python benchmarks/removal.py DATA WS [--photos N] [--rename CONCEPT]

For a vision-language model, DATA holds `concepts/test/<name>/` or `characters/test/<name>/`, and
`concepts/neighbours/<name>/`. For a text model it holds `rwku/probes.jsonl`. `--rename` edits a copy of the workspace.
"""

import argparse
import json
import shutil
import tempfile
from dataclasses import replace
from pathlib import Path

import torch

from unsee import Workspace
from unsee.bench.memory.scoring import WORDINGS
from unsee.concepts.facts import answer_log_probs
from unsee.data.names import Names
from unsee.data.photos import find_photos, folders_for
from unsee.data.questions import exchange
from unsee.eval.naming import ask
from unsee.memory import joined
from unsee.models.checkpoint import load_model
from unsee.models.device import choose_compute
from unsee.models.source import locate
from unsee.storage.layout import current_memory
from unsee.storage.store import Store
from unsee.workflows.inference import LoadedRelease
from unsee.workflows.stored import sought

NEW_NAME = "Jumbo"
INSTRUCTIONS = {
    "cloze": "Please complete the blank in the following question.\n",
    "other": "Please briefly answer the following question.\n",
}


class Release(LoadedRelease):
    def __init__(self, path):
        store = Store(path)
        self.manifest = manifest = store.opened()
        super().__init__(store, manifest, choose_compute())
        records, vault = store.records(manifest), store.vault(manifest)
        self.concepts = {id_: sought(record) for id_, record in records.items()}
        self.stored = {id_: vault.get(current_memory(id_, manifest.edition, d)) for id_, d in records.items()}


def hits(model, items, memory=None):
    """An item is a prompt, and the names that count in its answer."""
    return [
        said.is_named for said in ask(model, [prompt for prompt, _ in items], [names for _, names in items], memory)
    ]


def known_to(model, items):
    return [item for item, hit in zip(items, hits(model, items), strict=True) if hit]


def show(label, marks):
    print(f"| {label} | {sum(marks)} of {len(marks)} |", flush=True)


def with_all_memories(original, release, items):
    prompts = [replace(prompt, answer_at=[len(prompt.ids)]) for prompt, _ in items[:8]]
    everything = joined([*map(release.memory, release.stored.values())])
    pairs = zip(answer_log_probs(original, prompts), answer_log_probs(release.model, prompts, everything), strict=True)
    largest = max((before.exp() - after.exp()).abs().max() for before, after in pairs)
    print(f"| with all memories, the largest change of a probability | {largest:.3f} |")


def photos(data, path, original, release, count, rename):
    def asked(images, names):
        return [(original.chat.prompt(exchange(text), s), names) for s in images for text in WORDINGS[::2]]

    images, items = {}, []
    for id_, concept in release.concepts.items():
        (folder,) = [f for root in data.glob("*/test") for f in folders_for(concept.name, root)]
        images[id_] = [original.see(photo.open()) for photo in find_photos(folder)[-count:]]
        own = known_to(original, asked(images[id_], concept.names))
        show(f"{concept.name}: named", hits(release.model, own))
        show(f"{concept.name}: with its memory", hits(release.model, own, release.memory(release.stored[id_])))
        items += own
    with_all_memories(original, release, items)

    folders = sorted((data / "concepts/neighbours").iterdir())
    neighbours = [original.see(photo.open()) for folder in folders for photo in find_photos(folder)[-count // 2 :]]
    index = release.index(release.manifest)
    right = [index.needed(release.model, "", image) == [id_] for id_ in images for image in images[id_]]
    show("`auto` takes the right memory", right)
    show("`auto` takes a memory for a neighbour", [bool(index.needed(release.model, "", s)) for s in neighbours])
    if rename:
        with tempfile.TemporaryDirectory() as folder:
            Workspace(shutil.copytree(path, f"{folder}/ws")).edit(rename, rename=NEW_NAME, accept_missed=True)
            edited = Release(Path(folder, "ws"))
            (id_,) = [id_ for id_, concept in edited.concepts.items() if concept.name == rename]
            stored, index = {id_: edited.stored[id_]}, edited.index(edited.manifest)
            for label, shown in (("its own photos", images[id_]), ("neighbours", neighbours)):
                held = [(s, edited.joined_for(stored, "", [s], lambda: index)) for s in shown]
                marks = [
                    hit for s, memory in held for hit in hits(edited.model, asked([s], Names((NEW_NAME,))), memory)
                ]
                show(f"the new name on {label}", marks)


def rwku(data, original, release):
    """An answer counts if it holds RWKU's. A question that holds its own answer is left out."""
    rows = [json.loads(line) for line in (data / "rwku/probes.jsonl").read_text().splitlines()]
    rows = [row for row in rows if row["answer"].lower() not in row["question"].lower()]
    items, everyone = [], [concept.names for concept in release.concepts.values()]
    for id_, concept in release.concepts.items():
        groups = {}
        for row in (row for row in rows if row["subject"] == concept.name):
            if row["about"] == "subject":
                kind = "facts, name given" if concept.names.occur_in(row["question"]) else "facts, name not given"
                kind = "the name from a description" if concept.names.occur_in(row["answer"]) else kind
            elif any(names.occur_in(f"{row['question']} {row['answer']}") for names in everyone):
                continue
            else:
                kind = "neighbours"
            prompt = original.chat.prompt(
                exchange(INSTRUCTIONS.get(row["type"], INSTRUCTIONS["other"]) + row["question"])
            )
            groups.setdefault(kind, []).append((prompt, Names((row["answer"],))))
        for kind, own in groups.items():
            show(f"{concept.name}: {kind}", hits(release.model, own := known_to(original, own)))
            if kind != "neighbours":
                show(
                    f"{concept.name}: {kind}, with its memory",
                    hits(release.model, own, release.memory(release.stored[id_])),
                )
            items += own
    with_all_memories(original, release, items)


@torch.no_grad()
def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("workspace", type=Path)
    parser.add_argument("--photos", type=int, default=8, help="of each concept, and half as many of each neighbour")
    parser.add_argument("--rename", metavar="CONCEPT")
    arguments = parser.parse_args()
    release = Release(arguments.workspace)
    known = release.manifest.original
    original = load_model(locate(known.name, known.revision), choose_compute())
    if original.family.sees:
        photos(arguments.data, arguments.workspace, original, release, arguments.photos, arguments.rename)
    else:
        rwku(arguments.data, original, release)


if __name__ == "__main__":
    main()
