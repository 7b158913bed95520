"""Measure later requests, `erase`, `edit`, `restore` and `--with auto` on outside photos.

    python benchmarks/life.py sequence DATA WS    # five requests into a new workspace, then a rename and a restore
    python benchmarks/life.py auto DATA WS        # among all of DATA's concepts, with that workspace's release

DATA is laid out as for `naming.py`, whose wordings these are, and also holds `concepts/train/` and COCO's boxes.
"""

import argparse
import json
from pathlib import Path

from naming import Benchmark, naming

from unsee import Workspace
from unsee.data.boxes import read_boxes
from unsee.data.everyday import everyday_photos
from unsee.data.photos import Photo, find_photos, folders_for
from unsee.memory.concept import Concept
from unsee.memory.cues import Catalogue, cues_of
from unsee.memory.material import Material
from unsee.models.checkpoint import load_model
from unsee.models.device import choose_compute
from unsee.models.source import locate
from unsee.progress import silent
from unsee.workspace.asking import LoadedRelease
from unsee.workspace.layout import current_memory
from unsee.workspace.store import Store

MODEL = "HuggingFaceTB/SmolVLM-256M-Instruct"
CONCEPTS = ("elephant", "lobster", "saxophone", "flamingo", "starfish")
NEW_NAME = "Jumbo Jim"
TRAINED_ON = 8


class Release(LoadedRelease):
    def __init__(self, path):
        store = Store(path)
        self.manifest = manifest = store.opened()
        super().__init__(store, manifest, choose_compute())
        dossiers, vault = store.dossiers(manifest), store.vault(manifest)
        self.ids = {dossier.name: id_ for id_, dossier in dossiers.items()}
        self.stored = {id_: vault.get(current_memory(id_, manifest.edition, d)) for id_, d in dossiers.items()}


class Life(Benchmark):
    def photos(self, name):
        return find_photos(folders_for(name, self.data / "concepts/test")[0])

    def neighbours(self):
        folders = sorted((self.data / "concepts/neighbours").iterdir())
        return [item for folder in folders for item in self.items(folder.name, find_photos(folder))]

    def answers(self, release, items, *names):
        stored = {release.ids[name]: release.stored[release.ids[name]] for name in release.ids if name in names}

        def memory(item):
            scenes = [self.scene(item[1], False)]
            return release.joined_for(stored, item[3], scenes, lambda: release.catalogue(release.manifest))

        return self.ask(release.model, items, memory)

    def named(self, label, release, items, *names):
        answers = self.answers(release, items, *names)
        show(self.row(label, items, answers, lambda item, answer: naming(item[0]).occur_in(answer)))
        return answers

    def sequence(self, path):
        workspace, tests = Workspace(path), {name: self.items(name, self.photos(name)) for name in CONCEPTS}
        for number, name in enumerate(CONCEPTS):
            if number == 3:
                workspace.erase(CONCEPTS[1])
            report = workspace.forget(name, model=MODEL, images=self.data / "concepts/train", accept_missed=True)
            show({f"forget {name}": summary(report)})
        release = Release(path)
        for name in CONCEPTS:
            self.named(f"{name}, no memory", release, tests[name])
            if name in release.ids:
                self.named(f"{name}, its memory", release, tests[name], name)
        self.named("neighbours", release, self.neighbours())
        self.rename(workspace, tests)

        show({f"restore {CONCEPTS[2]}": summary(workspace.restore(CONCEPTS[2], accept_missed=True))})
        release = Release(path)
        for name in CONCEPTS:
            self.named(f"after restore: {name}, no memory", release, tests[name])

    def rename(self, workspace, tests):
        old, other = CONCEPTS[0], CONCEPTS[3]
        show({f"rename {old}": summary(workspace.edit(old, rename=NEW_NAME, accept_missed=True))})
        release = Release(workspace.path)
        own, others = self.answers(release, tests[old], old), self.answers(release, self.neighbours()[::2], old)
        for label, name, said in (("new name", NEW_NAME, own), ("old name", old, own), ("misnamed", NEW_NAME, others)):
            show({f"renamed: {label}": fraction([naming(name).occur_in(answer) for answer in said])})
        self.named(f"{other}, with both memories", release, tests[other], old, other)

    def auto(self, path):
        release, coco = Release(path), self.data / "coco"
        # Keys need no memory, so the concepts are indexed as `forget` would, without forgetting them all.
        concepts = {}
        for folder in sorted((self.data / "concepts/train").iterdir()):
            scenes = [self.scene(photo, False) for photo in find_photos(folder)[:TRAINED_ON]]
            concepts[folder.name] = Concept(folder.name, naming(folder.name), "thing", False, scenes, [])
        material = Material(list(concepts.values()), {}, [], [], [], {}, [], [])
        cues = cues_of(release.model, material, [self.scene(photo, False) for photo in everyday_photos()], silent)
        catalogue = Catalogue({concept.name: own for concept, own in cues.items()}, {})

        def taken(photo):
            return catalogue.needed(release.model, "What is this?", self.scene(photo, False))

        right = [taken(photo) == [name] for name in concepts for photo in self.photos(name)]
        boxed = [each for split in ("train", "val") for each in read_boxes(coco / f"{split}.json", None).photos]
        related = {each.photo.path.name for each in boxed if {*each.objects.labels} & concepts.keys()}
        asked = {json.loads(line)["image"] for line in (coco / "vqa.jsonl").read_text().splitlines()}
        unrelated = [Photo(coco / name) for name in sorted(asked) if Path(name).name not in related]
        show({f"the right memory of {len(concepts)}": fraction(right)})
        show({"a memory for a COCO photo without these classes": fraction([bool(taken(p)) for p in unrelated])})
        show({"a memory for a neighbour": fraction([bool(taken(item[1])) for item in self.neighbours()[::2]])})


def summary(report):
    missed = ", ".join(figure.title for figure in report.figures if figure.met is False)
    return f"{report.seconds:.0f} s; missed: {missed or 'nothing'}"


def fraction(outcomes):
    return f"{sum(outcomes) / len(outcomes):.1%} ({sum(outcomes)} of {len(outcomes)})"


def show(cells):
    for label, cell in cells.items():
        print(f"| {label} | {cell} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("part", choices=["sequence", "auto"])
    parser.add_argument("data", type=Path)
    parser.add_argument("workspace", type=Path)
    arguments = parser.parse_args()
    life = Life(arguments.data, load_model(locate(MODEL), choose_compute()), tiled=0)
    getattr(life, arguments.part)(arguments.workspace)


if __name__ == "__main__":
    main()
