"""Check and read everything that the user gave to `audit`, before any model loads."""

import random
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from unsee.data.boxes import read_boxes
from unsee.data.boxes.annotations import Annotated
from unsee.data.names import Names, clean_name
from unsee.data.photos import Photo, find_photos, is_stray
from unsee.data.questions import Conversation, read_questions
from unsee.errors import InputError
from unsee.eval.catalogue import DETECTOR_PROBES, ENDPOINT_PROBES, GENERATIVE_PROBES, TEXT_PROBES
from unsee.report import Kind
from unsee.workflows.arguments import listed, optional_path, path_of
from unsee.workflows.intake.forget import MAX_CONCEPTS, photos_of

DEFAULT_OUT = "unsee-audit"
MAX_PHOTOS = 10_000
_PHOTOS = {"generative": 8, "text": 8, "detector": 24}


@dataclass(frozen=True)
class AuditInputs:
    """The arguments of `audit` that say what to test, and how."""

    images: Path | None
    data: Path | None
    neighbours: Path | None
    members: Path | None
    out: Path
    probes: Sequence[str]
    photos: int | None
    slow: bool
    strict: bool
    seed: int
    endpoint: str | None = None
    served_model: str | None = None

    @classmethod
    def of(
        cls, images: Any, data: Any, neighbours: Any, members: Any, out: Any, probes: Any, *rest: Any
    ) -> "AuditInputs":
        places = (optional_path(images), optional_path(data), optional_path(neighbours), optional_path(members))
        return cls(*places, path_of(out), listed(probes), *rest)


@dataclass
class Evidence:
    probes: tuple[str, ...]
    left_out: list[str]
    most_photos: int
    photos: dict[str, list[Photo]] = field(default_factory=dict)
    members: dict[str, list[Photo]] = field(default_factory=dict)
    neighbours: dict[str, list[Photo]] = field(default_factory=dict)
    kept: list[str] = field(default_factory=list)
    questions: list[Conversation] = field(default_factory=list)
    boxes: list[Annotated] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def read_evidence(asked: AuditInputs, kind: Kind, concepts: Mapping[str, Names]) -> Evidence:
    if not 1 <= len(concepts) <= MAX_CONCEPTS:
        raise InputError(f"An audit takes from 1 to {MAX_CONCEPTS:,} forgotten concepts.")
    if not 0 <= asked.seed < 2**32 or not (asked.photos is None or 1 <= asked.photos <= MAX_PHOTOS):
        raise InputError(f"--photos must be from 1 to {MAX_PHOTOS:,}, and the seed from 0 to {2**32 - 1}.")
    for flag, folder in (("--images", asked.images), ("--neighbours", asked.neighbours), ("--members", asked.members)):
        if folder is not None and (kind == "text" or not folder.is_dir()):
            cause = "a text-only model takes no photos" if kind == "text" else f"there is no folder at {folder}"
            raise InputError(f"{flag}: {cause}.")
    if asked.endpoint is not None and kind == "detector":
        raise InputError("--endpoint is for a generative model.")
    if asked.endpoint is not None and (asked.members or asked.slow or asked.strict):
        raise InputError("--members, --slow and --strict are about the weights, which an endpoint does not show.")
    found = Evidence(*_probes(asked.probes, kind, asked.endpoint is not None), asked.photos or _PHOTOS[kind])
    rng = random.Random(asked.seed)

    def usable(photos: Sequence[Photo]) -> list[Photo]:
        """In a seeded order, each once, and each with a header that can be read."""
        distinct = list({photo.digest: photo for photo in photos if photo.size}.values())
        return rng.sample(distinct, len(distinct))

    if asked.data and kind == "detector":
        annotations = read_boxes(asked.data, asked.images)
        found.boxes = [each for each in annotations.photos if each.caption is None]
        found.notes = annotations.summary.left_out
        if not found.boxes:
            raise InputError(f"{asked.data} has phrases alone, and an audit needs boxes of classes.")
    elif asked.data:
        rows = read_questions(asked.data, asked.images)
        found.questions = rng.sample(rows, len(rows))
        if usable([talk.photo for talk in rows if talk.photo]) and kind == "text":
            raise InputError(f"{asked.data} has photos, and a text-only model takes none.")
    alone = len(concepts) == 1
    for name, names in concepts.items():
        own = [] if found.boxes else photos_of(name, asked.images, alone=alone, has_rows=bool(asked.data))
        for talk in found.questions:
            own += [talk.photo] if talk.photo and names.occur_in(talk.concept or talk.turns[-1].text) else []
        found.photos[name] = usable(own)
        found.members[name] = usable(photos_of(name, asked.members, alone=alone, has_rows=False))
    if asked.images and not asked.data and not any(found.photos.values()):
        raise InputError(f"No photos of these concepts in {asked.images}. --images takes one folder a concept.")
    if asked.members and not any(found.members.values()):
        raise InputError(f"No photos of these concepts in {asked.members}. --members takes one folder a concept.")
    if asked.neighbours:
        found.neighbours = {name: usable(photos) for name, photos in _neighbours(asked.neighbours, concepts).items()}
    return found


def _probes(typed: Sequence[str], kind: Kind, is_served: bool) -> tuple[tuple[str, ...], list[str]]:
    """Those to run, and those left out. One that is compared with another's figure brings that one along."""
    known = {"detector": DETECTOR_PROBES, "generative": GENERATIVE_PROBES, "text": TEXT_PROBES}[kind]
    known = tuple(name for name in known if name in ENDPOINT_PROBES or not is_served)
    for name in typed:
        if name not in known:
            subject = "an endpoint" if is_served else "this kind of model"
            raise InputError(f"Unknown probe {name!r} for {subject}. Use {', '.join(known)}.")
    wanted = {*typed} or {*known}
    if wanted & {"memory", "other-memories", "negated", "crop", "blur", "tiling"}:
        wanted.add(known[0])
    return tuple(name for name in known if name in wanted), [name for name in known if name not in wanted]


def _neighbours(root: Path, concepts: Mapping[str, Names]) -> dict[str, list[Photo]]:
    folders = [path for path in sorted(root.iterdir()) if path.is_dir() and not is_stray(path.name)]
    found = {clean_name(path.name.replace("_", " ")): photos for path in folders if (photos := find_photos(path))}
    found = {name: photos for name, photos in found.items() if not any(n.is_one(name) for n in concepts.values())}
    if not found:
        raise InputError(f"--neighbours takes one folder of photos for each thing that must survive. {root} has none.")
    return found
