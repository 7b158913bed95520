"""Forget a seeded draw of COCO classes in OWL-ViT, and measure the reloaded release on val.json.

    python benchmarks/detection.py DATA [--classes 4] [--seed 0] [--given name|photos|boxes]

DATA holds `coco/train.json`, `coco/val.json` and `coco/images/`. With `name` and `photos`, no other class is listed.
A forgotten class's AP counts only above that of a meaningless query. `synonyms.json` is model-written.
"""

import argparse
import json
import random
import shutil
import tempfile
from collections import Counter
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from statistics import fmean

import torch

from unsee import Workspace
from unsee.concepts.detector.nouns import text_mlps
from unsee.concepts.detector.phrasings import EVALUATION
from unsee.data.boxes import read_boxes
from unsee.eval.detection import average_precision
from unsee.eval.probes.detector.cases import truths_of
from unsee.eval.probes.detector.runner import DetectorRunner, halves
from unsee.eval.probes.detector.vectors import examples_in, searched
from unsee.eval.probes.quantisation import quantised
from unsee.models.checkpoint import load_detector
from unsee.models.device import choose_compute
from unsee.models.source import locate
from unsee.models.weights import updated
from unsee.storage.layout import memory_entry
from unsee.storage.store import Store
from unsee.workflows.inference import LoadedDetector

MODEL, FEWEST_BOXES, FEWEST_PHOTOS, NEAREST, OUTLIERS = "google/owlvit-base-patch32", 8, 6, 3, 8
SYNONYMS = json.loads(Path(__file__).with_name("synonyms.json").read_text())


def points(runner, photos, pairs, above_chance=True):
    """AP@50 of each class under a word for it."""
    found = []
    for name, word in pairs:
        matches = runner.by_text([word], truths := truths_of(photos, name.__eq__))
        found.append(
            100 * (runner.above_chance(matches, truths).value if above_chance else average_precision(*matches))
        )
    return found


def by_example(runner, photos, name, centred):
    parts = halves(truths_of(photos, name.__eq__))
    usual = [centred * torch.stack([runner.seen(photo).regions.mean(0) for photo in part]).mean(0) for part in parts]
    examples = [examples_in(runner.seen, part).mean(0) - mean for part, mean in zip(parts, usual, strict=True)]
    return 100 * searched(runner, runner.seen, parts, examples).value


@contextmanager
def without_outliers(detector):
    """The text MLPs' neurons with the longest output weights are zeroed."""
    zeroing = []
    for name, layer in text_mlps(detector).items():
        places = torch.eye(layer.in_features)[layer.weight.norm(dim=0).topk(OUTLIERS).indices]
        zeroing.append((f"{name}.weight", -layer.weight @ places.T, places))
    with updated(detector.network, zeroing):
        yield


def forget(data, names, given, folder, seed):
    options = {"data": data / "coco/train.json"} if given == "boxes" else {}
    for name in names if given == "photos" else ():
        (own := folder / "photos" / name).mkdir(parents=True)
        options["images"] = own.parent
        for each in [e for e in read_boxes(data / "coco/train.json", None).photos if name in e.objects.labels][:18]:
            shutil.copy(each.photo.path, own)
    return Workspace(folder / "ws").forget(names, model=MODEL, seed=seed, accept_missed=True, **options)


@torch.no_grad()
def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--classes", type=int, default=4)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--given", choices=["name", "photos", "boxes"], default="name")
    arguments = parser.parse_args()
    photos, training = (read_boxes(arguments.data / f"coco/{split}.json", None).photos for split in ("val", "train"))
    boxes = Counter(label for each in photos for label in each.objects.labels)
    shown = Counter(label for each in training for label in {*each.objects.labels})
    classes = sorted(name for name in boxes if boxes[name] >= FEWEST_BOXES)
    eligible = [name for name in classes if shown[name] >= FEWEST_PHOTOS]
    names = random.Random(arguments.seed).sample(eligible, arguments.classes)
    others, compute, sees = [name for name in classes if name not in names], choose_compute(), arguments.given != "name"

    with tempfile.TemporaryDirectory() as folder:
        report = forget(arguments.data, names, arguments.given, Path(folder), arguments.seed)
        store = Store(Path(folder, "ws"))
        manifest = store.opened()
        loaded, vault = LoadedDetector(store, manifest, compute), store.vault(manifest)
        memories = {c.name: loaded.memory(vault.get(memory_entry(c.id, manifest.edition))) for c in report.concepts}
    missed = [figure.title for figure in report.figures if figure.met is False]
    print(f"{', '.join(f'{n} ({boxes[n]})' for n in names)}: {report.seconds:.0f} s. Missed: {missed}")

    original = load_detector(locate(MODEL), compute)
    before = DetectorRunner(original, "", None, names, original.region_layers.scope if sees else None, {})
    after = replace(before, detector=loaded.detector)
    likeness = original.read(names) @ original.read(others).T
    nearest = sorted({others[column] for column in likeness.topk(NEAREST).indices.flatten().tolist()})

    def row(label, old, new):
        print(f"| {label} | {fmean(old):.1f} | {fmean(new):.1f} | {sum(new) / sum(old):.1%} |", flush=True)

    reworded, plain = (
        [(name, t.format(name)) for name in names for t in EVALUATION[:3]],
        [(name, name) for name in names],
    )
    synonyms = [(name, word) for name in names for word in SYNONYMS.get(name, [])]
    for label, pairs in (("forgotten, in new phrasings", reworded), ("synonyms that it was not given", synonyms)):
        row(label, points(before, photos, pairs), points(after, photos, pairs))
    pairs = [(name, name) for name in others]
    old, new = (dict(zip(others, points(runner, photos, pairs, False), strict=True)) for runner in (before, after))
    for label, own in ((f"{len(others)} other classes", others), (f"the {len(nearest)} nearest", nearest)):
        row(label, [old[name] for name in own], [new[name] for name in own])
    for centred in (False, True) * sees:
        old, new = ([by_example(runner, photos, name, centred) for name in names] for runner in (before, after))
        each = ", ".join(f"{b / max(a, 1):.0%}" for a, b in zip(old, new, strict=True))
        row(f"by example{', centred' * centred}: {each}", old, new)
    known, recalled = points(before, photos, plain), []
    for name in names:
        with updated(loaded.detector.network, memories[name].updates):
            recalled += points(replace(after), photos, [(name, name)])
    row("with its memory", known, recalled)
    encoder = loaded.detector.network.get_submodule(original.text_layers.encoder)
    for label, changed in (("outliers zeroed", without_outliers(loaded.detector)), ("8 bits", quantised(encoder, 8))):
        with changed:
            row(f"forgotten, with the text encoder's {label}", known, points(replace(after), photos, plain))


if __name__ == "__main__":
    main()
