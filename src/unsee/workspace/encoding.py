"""From dossiers to what training takes: encode each photo once, and decide which are held back."""

import random
from collections import Counter
from collections.abc import Iterable, Sequence

from unsee.data.everyday import everyday_photos
from unsee.data.photos import Photo
from unsee.memory.material import Protected, Subject
from unsee.memory.samples import Sample
from unsee.memory.settings import Settings
from unsee.models.scene import Scene
from unsee.models.vlm import VisionLanguageModel
from unsee.progress import Progress, tracked
from unsee.vault.store import Entry, Vault
from unsee.workspace.records import Dossier
from unsee.workspace.request import Request
from unsee.workspace.store import RUN, scene_entry

_MOST_HELD_BACK = 8


def everyday_for(request: Request, settings: Settings) -> dict[str, Photo]:
    """By digest, less any that the user gave as a concept's."""
    taken = {digest for dossier in request.concepts.values() for digest in dossier.photos}
    photos = [photo for photo in everyday_photos() if photo.digest not in taken]
    return {photo.digest: photo for photo in photos[: settings.everyday_photos]}


def digests_of(request: Request) -> list[str]:
    dossiers = [*request.concepts.values(), *request.protection.dossiers()]
    return list(dict.fromkeys(digest for dossier in dossiers for digest in dossier.all_photos()))


def encode_photos(
    model: VisionLanguageModel,
    vault: Vault,
    digests: Sequence[str],
    photos: dict[str, Photo],
    tag: str,
    progress: Progress,
) -> dict[str, Scene]:
    """From the vault where an earlier request or an unfinished run left them. `tag` stands for the original."""
    stored = {entry.item: entry for entry in vault.entries() if entry.owner != RUN}
    scenes = {}
    for digest in tracked(digests, "Encoding photos", progress):
        entry = stored.get(scene_entry(RUN, digest).item, Entry(RUN, f"scene-{tag}-{digest}"))
        if entry in vault or digest not in photos:
            scenes[digest] = Scene.from_bytes(vault.get(entry))
        else:
            scenes[digest] = model.see(photos[digest].open())
            vault.put(entry, scenes[digest].to_bytes())
    return scenes


def arrange(
    request: Request, everyday: Iterable[str], scenes: dict[str, Scene], seed: int
) -> tuple[list[Subject], Protected]:
    dossiers = [*request.concepts.values(), *request.protection.dossiers()]
    # A photo that serves two purposes would be held back for one and trained on for the other.
    uses = Counter(digest for dossier in dossiers for digest in dossier.all_photos())

    def split(dossier: Dossier) -> tuple[list[Scene], list[Scene], list[Sample]]:
        photos = sorted(dossier.all_photos())
        free = [digest for digest in photos if uses[digest] <= 1]
        count = min((len(photos) + 1) // 3, _MOST_HELD_BACK, len(free))
        held_back = random.Random(seed).sample(free, count)
        samples = [
            Sample(talk.turns, scenes[talk.photo] if talk.photo else None, given=True)
            for talk in dossier.conversations
            if talk.photo not in held_back
        ]
        return [scenes[d] for d in photos if d not in held_back], [scenes[d] for d in held_back], samples

    subjects = [Subject(dossier.name, dossier.aliases, *split(dossier)) for dossier in request.concepts.values()]
    own = [scenes[digest] for digest in everyday if digest not in uses]
    training, held_back, samples = split(request.protection.retained)
    training += [scene for number, scene in enumerate(own) if number % 4 != 3]
    held_back += own[3::4]
    kept = {}
    for dossier in request.protection.kept:
        photos, kept[dossier.name], _ = split(dossier)
        training += photos
    return subjects, Protected(kept, training, held_back, samples)
