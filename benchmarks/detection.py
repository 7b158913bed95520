"""Forget 1 and 12 COCO classes in OWL-ViT, three seeded draws each, and measure the reloaded releases on val.json.

    python benchmarks/detection.py DATA [--method safedetect] [--sizes 1 12] [--seeds 0 1 2]

DATA holds `coco/train.json`, `coco/val.json` and `coco/images/`. Half of the other classes are given with `--keep`, and
nobody lists the rest: safedetect's copy of train.json leaves them out. `synonyms.json` is model-written.
"""

import argparse
import json
import random
import sys
import tempfile
from collections import Counter
from dataclasses import replace
from functools import cache
from pathlib import Path
from statistics import fmean

import torch

from unsee import Workspace
from unsee.data.boxes import read_boxes
from unsee.detection.finding import look, ranked
from unsee.detection.metrics import average_precisions, u_score
from unsee.models.checkpoint import load_detector
from unsee.models.device import choose_compute
from unsee.models.hooks import memoised
from unsee.models.source import locate
from unsee.models.weights import updated
from unsee.workspace.detecting import LoadedDetector
from unsee.workspace.layout import memory_entry
from unsee.workspace.store import Store

MODEL, FEWEST_BOXES = "google/owlvit-base-patch32", 8
SYNONYMS = json.loads(Path(__file__).with_name("synonyms.json").read_text())


class Benchmark:
    def __init__(self, data, method):
        self.coco, self.method, self.compute = data / "coco", method, choose_compute(dtype="float32")
        validation = read_boxes(self.coco / "val.json", None)
        self.photos, self.classes = validation.photos, validation.classes
        self.boxes = Counter(label for annotated in self.photos for label in annotated.objects.labels)
        self.original = load_detector(locate(MODEL), self.compute)
        self.view = cache(lambda photo, scope: look(self.original, photo, scope))
        self.words = [(name, word) for name in self.classes for word in [name, *SYNONYMS.get(name, [])]]
        self.before = self.scored(self.original, self.words, None)

    def scored(self, detector, words, scope):
        """For each class and a word for it: AP@50, and the highest score on each photo."""
        queries = list(dict.fromkeys(word for _, word in words))
        prompt, photos = detector.read(queries), [annotated.photo for annotated in self.photos]
        found = [ranked(detector.predict(self.view(photo, scope), prompt), queries, photo) for photo in photos]
        results = {}
        for name, word in words:
            own = [boxes.only([word]) for boxes in found]
            named = [replace(boxes, labels=(name,) * len(boxes)) for boxes in own]
            points = average_precisions(named, self.photos, [name]).get(name)
            results[name, word] = points, torch.tensor([boxes.scores.max() for boxes in own])
        return results

    def training_boxes(self, listed, folder):
        content = json.loads((self.coco / "train.json").read_text())
        content["categories"] = [category for category in content["categories"] if category["name"] in listed]
        ids = {category["id"] for category in content["categories"]}
        content["annotations"] = [box for box in content["annotations"] if box["category_id"] in ids]
        (folder / "train.json").write_text(json.dumps(content))
        return {"data": folder / "train.json", "images": self.coco}

    def draw(self, size, seed, folder):
        rng = random.Random(1000 * size + seed)
        forgotten = rng.sample([name for name in self.classes if self.boxes[name] >= FEWEST_BOXES], size)
        others = [name for name in self.classes if name not in forgotten]
        kept = rng.sample(others, len(others) // 2)
        data = self.training_boxes(forgotten + kept, folder) if self.method == "safedetect" else {}
        options = {"model": MODEL, "keep": kept, "method": self.method, "seed": seed, "accept_missed": True}
        report = Workspace(folder / "ws").forget(forgotten, **options, **data)

        store = Store(folder / "ws")
        manifest = store.opened()
        release, vault = LoadedDetector(store, manifest, self.compute), store.vault(manifest)
        detector, own = release.detector, [(name, name) for name in forgotten]
        scope = self.original.scope_of(self.original.changed_in(detector))
        synonyms = [(name, word) for name in forgotten for word in SYNONYMS.get(name, [])]
        after = self.scored(detector, [(name, name) for name in self.classes] + synonyms, scope)
        recalled = {}
        with memoised([detector.network.box_head]):
            for concept in report.concepts:
                memory = release.memory(vault.get(memory_entry(concept.id, manifest.edition)))
                with updated(detector.network, memory.updates):
                    recalled |= self.scored(detector, [(concept.name, concept.name)], scope)
        found = {word for concept in report.concepts for word in concept.synonyms}
        rows = {
            "forgotten": (own, after),
            "synonyms that it was not given": (synonyms, after),
            "of those, the ones that it did not list itself": ([p for p in synonyms if p[1] not in found], after),
            "classes in --keep": ([(name, name) for name in kept], after),
            "classes that nobody listed": ([(name, name) for name in others if name not in kept], after),
            "forgotten, with its memory": (own, recalled),
        }
        pairs = {
            label: [(self.before[key][0], now[key][0]) for key in keys if self.boxes[key[0]]]
            for label, (keys, now) in rows.items()
        }
        retained = fmean(after[name, name][0] for name in others if self.boxes[name])
        extremes = {
            "highest score of a forgotten name": max(float(after[key][1].max()) for key in own),
            "largest change of a kept score": max(
                float((after[n, n][1] - self.before[n, n][1]).abs().max()) for n in kept
            ),
            "U-score": u_score(*map(fmean, zip(*pairs["forgotten"], strict=True)), retained),
            "its own goals met": report.goals_met,
        }
        missed = [figure.title for figure in report.figures if figure.met is False]
        shares = {label: share(values) for label, values in pairs.items()}
        print(size, seed, {name: self.boxes[name] for name in forgotten}, shares, extremes, missed, file=sys.stderr)
        return pairs, extremes


def share(pairs):
    return f"{sum(new for _, new in pairs) / sum(old for old, _ in pairs):.1%}" if pairs else "none"


@torch.no_grad()
def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--method", default="by-name")
    parser.add_argument("--sizes", type=int, nargs="+", default=[1, 12])
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    arguments = parser.parse_args()
    benchmark = Benchmark(arguments.data, arguments.method)
    for size in arguments.sizes:
        draws = []
        for seed in arguments.seeds:
            with tempfile.TemporaryDirectory() as folder:
                draws.append(benchmark.draw(size, seed, Path(folder)))
        print(f"\n| {size} forgotten | pooled | each draw |\n|---|---|---|")
        for label in draws[0][0]:
            each = [pairs[label] for pairs, _ in draws]
            print(f"| {label} | {share(sum(each, []))} | {', '.join(map(share, each))} |")
        for label in draws[0][1]:
            print(f"| {label} | | {', '.join(f'{extremes[label]:.3g}' for _, extremes in draws)} |", flush=True)


if __name__ == "__main__":
    main()
