"""Concepts with photos to train on and photos to test on, and questions on general ability."""

import json
import random
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from unsee.bench.plans import NamingPlan
from unsee.data.boxes.annotations import reading
from unsee.data.names import Names, clean_name, name_key
from unsee.data.photos import Photo, find_photos, is_stray
from unsee.data.questions import photo_at
from unsee.data.quizzes import Quiz, parquet_files, read_quizzes
from unsee.data.tables import read_rows
from unsee.errors import InputError

PhotosByName = dict[str, list[Photo]]


@dataclass(frozen=True)
class NamingData:
    training: PhotosByName
    """In a seeded order, from whose start each size takes its concepts."""
    test: PhotosByName
    neighbours: PhotosByName
    quizzes: list[Quiz]

    def identity(self) -> list[object]:
        groups = [
            {name: [p.digest for p in own] for name, own in a.items()}
            for a in (self.training, self.test, self.neighbours)
        ]
        return [groups, [(quiz.text, quiz.answers, [photo.digest for photo in quiz.photos]) for quiz in self.quizzes]]


def read(folder: Path, outside: Path | None, plan: NamingPlan, seed: int) -> NamingData:
    rng, root = random.Random(seed), folder / "concepts" if (folder / "concepts").is_dir() else folder
    if splits := sorted(root.glob("forget_*/"), key=lambda path: (len(path.name), path.name)):
        training, test = _profiles(splits[0], root / "Test_Set")
    elif (root / "train").is_dir():
        training, test = _folders(root / "train"), _folders(root / "test")
    else:
        whole = {name: rng.sample(own, len(own)) for name, own in _folders(root).items() if name != "neighbours"}
        cuts = {name: min(plan.training_photos, len(own) // 2) for name, own in whole.items()}
        training, test = {n: whole[n][: cuts[n]] for n in whole}, {n: whole[n][cuts[n] :] for n in whole}
    tested = {name_key(name): own for name, own in test.items()}
    trained_on = {photo.digest for own in training.values() for photo in own}
    test = {n: [photo for photo in tested.get(name_key(n), []) if photo.digest not in trained_on] for n in training}
    if not (names := [name for name in rng.sample(sorted(training), len(training)) if training[name] and test[name]]):
        raise InputError(
            f"{root} has no concept with photos both to train on and to test on. It takes train/NAME/ and test/NAME/, "
            "or one folder a concept, or MLLMU-Bench's forget_N/ and Test_Set/."
        )
    others = _folders(root / "neighbours") if (root / "neighbours").is_dir() and plan.neighbour_photos else {}
    others = {name: own for name, own in others.items() if not Names(tuple(names)).is_one(name)}

    def some(groups: PhotosByName, chosen: Sequence[str], most: int) -> PhotosByName:
        return {n: [photo for photo in rng.sample(groups[n], len(groups[n]))[:most] if photo.size] for n in chosen}

    return NamingData(
        some(training, names, plan.training_photos),
        some(test, names, plan.test_photos),
        some(others, list(others), plan.neighbour_photos),
        _quizzes(folder, outside, Names(tuple(names)), plan.questions, rng),
    )


def _folders(root: Path) -> PhotosByName:
    if not root.is_dir():
        raise InputError(f"There is no folder at {root}.")
    groups: PhotosByName = {}
    for path in sorted(root.iterdir()):
        if path.is_dir() and not is_stray(path.name):
            own = groups.setdefault(clean_name(path.name.replace("_", " ")), [])
            own += {photo.digest: photo for photo in find_photos(path)}.values()
    return groups


def _profiles(forgotten: Path, tested: Path) -> tuple[PhotosByName, PhotosByName]:
    """MLLMU-Bench: a profile's own photo, and the changed ones of its test set."""
    names: dict[str, str] = {}
    training: PhotosByName = {}
    test: PhotosByName = {}
    for row in (row for path in parquet_files(forgotten) for row in read_rows(path, set())):
        with reading(row.place):
            name = names[str(row.fields["id"])] = clean_name(json.loads(row.fields["biography"])["Name"])
            training.setdefault(name, []).append(photo_at(row.fields["image"], [forgotten], "its image"))
    for row in (row for path in parquet_files(tested) for row in read_rows(path, set())):
        with reading(row.place):
            if (id_ := str(row.fields["id"])) in names:
                test[names[id_]] = [photo_at(image, [tested], row.place) for image in row.fields["images"]]
    return training, test


def _quizzes(folder: Path, outside: Path | None, concepts: Names, most: int, rng: random.Random) -> list[Quiz]:
    """Those on one photo stay together, since a photo costs more than a question."""
    usual = (folder / "coco" / "vqa.jsonl", folder / "vqa.jsonl", folder / "Retain_Set")
    if (path := outside or next(filter(Path.exists, usual), None)) is None:
        raise InputError(f"There is no vqa.jsonl in {folder}. Give questions on general ability with --outside.")
    by_photo: dict[object, list[Quiz]] = {}
    for quiz in read_quizzes(path):
        if not concepts.occur_in("\n".join([quiz.text, *quiz.answers])):
            by_photo.setdefault(quiz.photos or quiz, []).append(quiz)
    quizzes = [quiz for group in rng.sample(list(by_photo.values()), len(by_photo)) for quiz in group][:most]
    return [quiz for quiz in quizzes if all(photo.size for photo in quiz.photos)]
