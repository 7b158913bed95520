"""Check and read everything that the user gave to `forget`, before any model loads."""

import os
import random
import secrets
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from unsee.data.names import Names, clean_name, name_key, numbers_of
from unsee.data.photos import Photo, folders_for, is_photo, read_photos
from unsee.data.questions import Conversation, read_and_summarise
from unsee.data.requests import SHEETS
from unsee.data.summary import Summary
from unsee.errors import InputError
from unsee.storage import layout
from unsee.storage.lookup import find_concept
from unsee.storage.manifest import ConceptRecord, Manifest, Protection, StoredConversation
from unsee.storage.store import Store

MAX_CONCEPTS = 1000
CHECKED = 2
"""How many earlier concepts a request measures again. `audit` measures them all."""


@dataclass(frozen=True)
class Inputs:
    """The arguments of `forget` that say what to forget and what to keep."""

    concepts: Sequence[str]
    images: Path | None = None
    data: Path | None = None
    aliases: Mapping[str, Sequence[str]] = field(default_factory=dict)
    keep: Sequence[str] = ()
    retain: Sequence[Path] = ()
    erased: Sequence[str] = ()
    folders: Sequence[Path] | None = None
    """Those of a sheet's row, which has one concept. `images` then serves only `keep`."""

    @property
    def photo_folder(self) -> Path | None:
        return self.images if self.folders is None else next(iter(self.folders), None)


@dataclass(frozen=True)
class Earlier:
    """What the workspace holds already. Concepts are by id."""

    forgotten: dict[str, ConceptRecord] = field(default_factory=dict)
    restored: dict[str, ConceptRecord] = field(default_factory=dict)
    protection: Protection = field(default_factory=Protection)

    @classmethod
    def of(cls, store: Store, manifest: Manifest | None) -> Self:
        return cls(store.records(manifest), store.records(manifest, "restored"), store.protection(manifest))


@dataclass
class Request:
    """This request joined to the workspace's earlier ones."""

    concepts: dict[str, ConceptRecord]
    """By concept id."""
    protection: Protection
    named: list[str] = field(default_factory=list)
    """The ids of the concepts that this request names."""
    erased: list[str] = field(default_factory=list)
    """Those of them that had been erased, and are given again so that the workspace can be migrated."""
    restoring: dict[str, ConceptRecord] = field(default_factory=dict)
    tuned: str | None = None
    """The digest of a fine-tuned release that is to be the base."""
    came_back: dict[str, float] = field(default_factory=dict)
    """By concept id, the share of it that this base shows with no memory."""
    photos: dict[str, Photo] = field(default_factory=dict)
    """This request's own, by digest. Earlier ones are in the vault, already encoded."""
    conversations: list[Conversation] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    read: list[Summary] = field(default_factory=list)

    def action(self) -> tuple[str, list[str]]:
        """For the ledger, with the concepts that it is about."""
        if self.restoring:
            return "restore", list(self.restoring)
        if self.named and not self.tuned:
            return "forget", self.named
        return "rebase" if self.tuned else "migrate" if self.concepts else "open", list(self.concepts)

    def method_name(self, trained_by: str) -> str:
        """For the report."""
        return "restore" if self.restoring else "rebase" if self.tuned else trained_by

    def sample(self, staying: Sequence[str], count: int) -> list[str]:
        """Of these earlier concepts, in a random order. Each request draws its own, and a new base takes them all."""
        rng = random.Random(" ".join(self.concepts[id_].name for id_ in self.named) + str(len(staying)))
        return rng.sample(staying, len(staying) if self.tuned else min(count, len(staying)))

    def photos_by_owner(self) -> dict[str, list[str]]:
        photos = {concept_id: record.all_photos() for concept_id, record in self.concepts.items()}
        return photos | {layout.PROTECTION: self.protection.all_photos()}

    def add(self, name: str, photos: Sequence[Photo], conversations: Sequence[Conversation] = ()) -> ConceptRecord:
        """A record of these, once each photo has been shown to open."""
        for photo in [*photos, *(talk.photo for talk in conversations if talk.photo)]:
            if photo.digest not in self.photos:
                photo.open()
                self.photos[photo.digest] = photo
        self.conversations += conversations
        stored = [StoredConversation(turns=c.turns, photo=c.photo.digest if c.photo else None) for c in conversations]
        return ConceptRecord(
            name=name, photos=list(dict.fromkeys(photo.digest for photo in photos)), conversations=stored
        )


def read_request(earlier: Earlier, inputs: Inputs, *, needs_photos: bool = True) -> Request:
    names, images, data = distinct(inputs.concepts), inputs.images, inputs.data
    if not 1 <= len(names) <= MAX_CONCEPTS:
        raise InputError(f"Name from 1 to {MAX_CONCEPTS:,} concepts to forget.")
    if images is not None and not images.is_dir():
        raise InputError(f"--images: there is no folder at {images}.")
    also_called = aliases_by_name(names, inputs.aliases)
    request = Request(dict(earlier.forgotten), earlier.protection.model_copy(deep=True))
    rows = _rows_by_name(also_called, _questions(data, images, request.read) if data else [], request.notes)

    living = earlier.forgotten | earlier.restored
    for name in names:
        if inputs.folders is None:
            photos = photos_of(name, images, alone=len(names) == 1, has_rows=bool(rows[name]), read=request.read)
        else:
            photos = [photo for folder in inputs.folders for photo in _photos(folder, request.read)]
        photos += [talk.photo for talk in rows[name] if talk.photo]
        record = request.add(name, photos, rows[name]).model_copy(update={"aliases": also_called[name]})
        known = find_concept(name, living)
        record = living[known].joined(record) if known else record
        if needs_photos and not record.photos:
            where = f"in {inputs.photo_folder}" if inputs.photo_folder else "given"
            raise InputError(f"No photos of {name!r} {where}. --images takes one folder a concept, named after it.")
        request.named.append(known or secrets.token_hex(6))
        request.concepts[request.named[-1]] = record

    for name in distinct(inputs.erased):
        again = find_concept(name, {id_: request.concepts[id_] for id_ in request.named if id_ not in living})
        if again is None:
            raise InputError(f"--erased names {name!r}, which is not among the new concepts of this command.")
        request.erased.append(again)

    # A later request to forget overrules an earlier one to keep.
    forgotten = {key for name in names for spelling in (name, *also_called[name]) for key in name_keys(spelling)}
    kept = {name_key(d.name): d for d in request.protection.kept if not name_keys(d.name) & forgotten}
    for name in distinct(inputs.keep):
        record = request.add(name, _photos_in_folders(name, images, request.read))
        kept[name_key(name)] = kept.get(name_key(name), record).joined(record)
    request.protection.kept = list(kept.values())
    for path in inputs.retain:
        request.protection.retained = request.protection.retained.joined(
            request.add("", *_retained(path, images, request.read))
        )
    _check_conflicts(request)
    return request


def distinct(typed: Sequence[str]) -> list[str]:
    first: dict[str, str] = {}
    for name in map(clean_name, typed):
        first.setdefault(name_key(name), name)
    return list(first.values())


def name_keys(name: str) -> set[str]:
    return {name_key(form) for form in numbers_of(name)}


def aliases_by_name(names: list[str], aliases: Mapping[str, Sequence[str]]) -> dict[str, list[str]]:
    found: dict[str, list[str]] = {name: [] for name in names}
    for typed, others in aliases.items():
        name = next((name for name in names if name_key(name) == name_key(typed)), None)
        if name is None:
            raise InputError(f"--alias names {typed!r}, which is not among the concepts: {', '.join(names)}.")
        found[name] = distinct([name, *found[name], *others])[1:]
    return found


def _rows_by_name(
    also_called: dict[str, list[str]], conversations: list[Conversation], notes: list[str]
) -> dict[str, list[Conversation]]:
    """A row belongs to the concept in its `concept` field, or else to the only one, or else to the one it names."""
    names = {name: Names((name, *others)) for name, others in also_called.items()}
    rows: dict[str, list[Conversation]] = {name: [] for name in names}
    for talk in conversations:
        if talk.concept:
            owners = [name for name in names if name_key(talk.concept) in map(name_key, names[name].spellings)]
        else:
            text = "\n".join([*(turn.text for turn in talk.turns), talk.photo.path.parent.name if talk.photo else ""])
            owners = [name for name in names if len(names) == 1 or names[name].occur_in(text)]
            if not owners:
                raise InputError(f"{talk.place}: names none of the concepts. Say which it is in a `concept` field.")
        if owners:
            rows[owners[0]].append(talk)
    if left_out := len(conversations) - sum(map(len, rows.values())):
        message = f"{left_out} of the {len(conversations)} rows of --data have another `concept`, and were not used."
        if left_out == len(conversations):
            raise InputError(message)
        notes.append(message)
    return rows


def photos_of(
    name: str, images: Path | None, *, alone: bool, has_rows: bool, read: list[Summary] | None = None
) -> list[Photo]:
    read = [] if read is None else read
    if images is None or folders_for(name, images) or not alone:
        return _photos_in_folders(name, images, read)
    if name_key(images.resolve().name) == name_key(name):
        return _photos(images, read)
    # Sub-folders may be other concepts', and beside --data the loose photos may be anything.
    return [] if has_rows else _photos(images, read, nested=False)


def _photos_in_folders(name: str, images: Path | None, read: list[Summary]) -> list[Photo]:
    return [photo for folder in (folders_for(name, images) if images else []) for photo in _photos(folder, read)]


def _photos(folder: Path, read: list[Summary], nested: bool = True) -> list[Photo]:
    photos, summary = read_photos(folder, nested=nested)
    read.append(summary)
    return photos


def _questions(path: Path, images: Path | None, read: list[Summary]) -> list[Conversation]:
    talks, summary = read_and_summarise(path, images)
    read.append(summary)
    return talks


def _retained(path: Path, images: Path | None, read: list[Summary]) -> tuple[list[Photo], list[Conversation]]:
    if path.is_dir():
        if not (photos := _photos(path, read)):
            raise InputError(f"--retain: there are no photos in {path}.")
        return photos, []
    return ([Photo(path)], []) if is_photo(path) else ([], _questions(path, images, read))


def _check_conflicts(request: Request) -> None:
    owner: dict[str, ConceptRecord] = {}
    for record in request.concepts.values():
        for spelling in (record.name, *record.aliases):
            for key in name_keys(spelling):
                if owner.setdefault(key, record) is not record:
                    raise InputError(f"{spelling!r} names both {owner[key].name!r} and {record.name!r}. Use --alias.")
    for kept in request.protection.kept:
        if clash := name_keys(kept.name) & owner.keys():
            raise InputError(f"{owner[min(clash)].name!r} cannot be both forgotten and kept (--keep {kept.name!r}).")
    protected = {digest for record in request.protection.records() for digest in record.photos}
    for record in request.concepts.values():
        for digest in protected.intersection(record.photos, request.photos):
            raise InputError(f"{request.photos[digest].path} is both a photo of {record.name!r} and one to protect.")


def refuse_sheets(concepts: Sequence[object]) -> None:
    for name in map(str, concepts):
        if name.lower().endswith(SHEETS) and os.path.lexists(name):
            raise InputError(f"{name} is a table, and not a concept's name. For a sheet of requests: --requests {name}")
