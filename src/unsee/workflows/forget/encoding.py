"""From concepts' records to what training takes: encode each photo once, and decide which are held back."""

import random
from collections import Counter
from collections.abc import Iterable, Mapping

from unsee.concepts.passages import EVERYDAY, passages_on
from unsee.concepts.samples import Sample
from unsee.concepts.study import ConceptInput
from unsee.data.everyday import everyday_photos
from unsee.data.photos import Photo
from unsee.files import digest_bytes
from unsee.methods.base import RetainSet, Settings
from unsee.models import distributed
from unsee.models.image_features import ImageFeatures
from unsee.models.vlm import VisionLanguageModel
from unsee.progress import Progress, tracked
from unsee.storage import layout
from unsee.storage.manifest import ConceptRecord
from unsee.workflows.intake.forget import Request
from unsee.workflows.release import Transaction

_MOST_HELD_BACK = 8


def everyday_for(request: Request, settings: Settings) -> dict[str, Photo]:
    """By digest, less any that the user gave as a concept's."""
    taken = {digest for record in request.concepts.values() for digest in record.photos}
    photos = [photo for photo in everyday_photos() if photo.digest not in taken]
    return {photo.digest: photo for photo in photos[: settings.everyday_photos]}


def digests_of(request: Request) -> list[str]:
    records = [*request.concepts.values(), *request.protection.records()]
    return list(dict.fromkeys(digest for record in records for digest in record.all_photos()))


def encode_photos(
    model: VisionLanguageModel, transaction: Transaction, request: Request, photos: Mapping[str, Photo | str], tag: str
) -> dict[str, ImageFeatures]:
    """From the vault where an earlier request or an unfinished run left them. `tag` stands for the original."""
    progress, owners = transaction.runtime.progress, dict[str, list[str]]()
    for owner, digests in request.photos_by_owner().items():
        owners |= {digest: [*owners.get(digest, []), owner] for digest in digests}
    fresh = {digest: layout.image_entry(layout.run_owner(transaction.earlier), f"{tag}-{digest}") for digest in owners}

    def stored() -> dict[str, ImageFeatures]:
        found = {}
        for digest in owners:
            places = [*(layout.image_entry(owner, digest) for owner in owners[digest]), fresh[digest]]
            if entry := next((e for e in places if e in transaction.vault), None if digest in photos else places[0]):
                found[digest] = ImageFeatures.from_bytes(transaction.vault.get(entry))
        return found

    progress("Encoding photos", 0, len(owners))
    images = distributed.on_main_process(stored)
    missing = [digest for digest in owners if digest not in images]
    encoded = distributed.divided(lambda digest: _encoded(model, photos[digest]), missing)
    for digest, image in zip(tracked(missing, "Encoding photos", progress), encoded, strict=True):
        images[digest] = image
        if distributed.current().rank == 0:
            transaction.vault.put(fresh[digest], image.to_bytes())
    return {digest: images[digest] for digest in owners}


def _encoded(model: VisionLanguageModel, shown: Photo | str) -> ImageFeatures:
    return model.chat.passage(shown) if isinstance(shown, str) else model.see(shown.open())


def passages_for(
    model: VisionLanguageModel, request: Request, settings: Settings, progress: Progress
) -> dict[str, str]:
    """For a text-only model they take the place of photos: the everyday ones, and those of each new concept."""
    found = {digest_bytes(text.encode()): text for text in EVERYDAY[: settings.everyday_photos]}
    request.protection.everyday = list(found)
    for record in request.concepts.values():
        if not record.photos:
            answers = [talk.turns[-1].text for talk in record.conversations]
            own = {
                digest_bytes(t.encode()): t for t in passages_on(model, record.name, record.aliases, answers, progress)
            }
            record.photos, found = list(own), found | own
    return found


def split_everyday(images: list[ImageFeatures]) -> tuple[list[ImageFeatures], list[ImageFeatures]]:
    """To train on, and to hold back."""
    return [image for number, image in enumerate(images) if number % 4 != 3], images[3::4]


def arrange(
    request: Request, everyday: Iterable[str], images: dict[str, ImageFeatures], seed: int
) -> tuple[dict[str, ConceptInput], RetainSet]:
    records = [*request.concepts.values(), *request.protection.records()]
    # A photo that serves two purposes would be held back for one and trained on for the other.
    uses = Counter(digest for record in records for digest in record.all_photos())

    def split(record: ConceptRecord) -> tuple[list[ImageFeatures], list[ImageFeatures], list[Sample]]:
        photos = sorted(record.all_photos())
        free = [digest for digest in photos if uses[digest] <= 1]
        count = min((len(photos) + 1) // 3, _MOST_HELD_BACK, len(free))
        held_back = random.Random(seed).sample(free, count)
        samples = [
            Sample(talk.turns, images[talk.photo] if talk.photo else None, given=True)
            for talk in record.conversations
            if talk.photo not in held_back
        ]
        return [images[d] for d in photos if d not in held_back], [images[d] for d in held_back], samples

    subjects = {
        id_: ConceptInput(record.name, record.aliases, *split(record)) for id_, record in request.concepts.items()
    }
    ordinary, unseen = split_everyday([images[digest] for digest in everyday if digest not in uses])
    training, held_back, samples = split(request.protection.retained)
    training += ordinary
    held_back += unseen
    kept = {}
    for record in request.protection.kept:
        photos, kept[record.name], _ = split(record)
        training += photos
    return subjects, RetainSet(kept, training, held_back, samples, ordinary)
