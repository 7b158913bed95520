"""The public face of a workspace. Torch is imported only by the methods that need it."""

import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, TypeVar, overload

from PIL import Image

from unsee.data.detections import Detections
from unsee.data.drawing import drawing_paths, drawn, save_drawing
from unsee.data.names import clean_name
from unsee.data.photos import Photo, photos_at
from unsee.errors import InputError
from unsee.progress import Progress, silent
from unsee.workspace.records import Kind, Manifest
from unsee.workspace.request import Given, find_concept
from unsee.workspace.results import Answer, ConceptStatus, Estimate, Report, Status
from unsee.workspace.store import Store, report_entry

if TYPE_CHECKING:
    from unsee.workspace.loaded import Loaded

L = TypeVar("L", bound="Loaded")
PathLike = str | os.PathLike[str]
Picture = PathLike | Image.Image
MAX_QUESTION_LENGTH, MAX_QUERIES = 1_000_000, 10_000


class Workspace:
    """One folder for one original: its release, and the memories that give concepts back."""

    def __init__(self, path: PathLike) -> None:
        self._store = Store(_path(path))
        self._loaded: Loaded | None = None

    @property
    def path(self) -> Path:
        return self._store.path

    @overload
    def forget(self, concepts: str | Sequence[str], *, dry_run: Literal[True], **options: Any) -> Estimate: ...

    @overload
    def forget(self, concepts: str | Sequence[str], *, dry_run: Literal[False] = False, **options: Any) -> Report: ...

    def forget(  # type: ignore[misc]
        self,
        concepts: str | Sequence[str],
        *,
        model: PathLike | None = None,
        images: PathLike | None = None,
        data: PathLike | None = None,
        aliases: Mapping[str, str | Sequence[str]] | None = None,
        keep: str | Sequence[str] = (),
        retain: PathLike | Sequence[PathLike] = (),
        method: str | None = None,
        config: PathLike | Mapping[str, Any] | None = None,
        seed: int = 0,
        device: str = "auto",
        dtype: str = "auto",
        dry_run: bool = False,
        accept_missed: bool = False,
        progress: Progress = silent,
    ) -> Report | Estimate:
        """Make a release that no longer names or detects these concepts, nor any that the workspace forgot before.

        If a goal is missed, the report's `released` is false and the previous release stays, unless `accept_missed`.
        With `dry_run`, check the inputs and return an estimate, without loading weights or writing anything.
        """
        store = self._store
        store.check_usable()
        earlier = store.manifest()
        if model is None and earlier is None:
            raise InputError("A new workspace needs --model: a Hub name, or a checkpoint's folder.")
        if not 0 <= seed < 2**32:
            raise InputError(f"The seed must be from 0 to {2**32 - 1}.")
        name = earlier.original.name if earlier and model is None else str(model)
        given = Given(
            _listed(concepts),
            images=None if images is None else _path(images),
            data=None if data is None else _path(data),
            aliases={concept: _listed(others) for concept, others in (aliases or {}).items()},
            keep=_listed(keep),
            retain=[_path(path) for path in _listed(retain)],
            method=method,
            config=config if config is None or isinstance(config, Mapping) else _path(config),
        )

        from unsee.models.device import choose_compute
        from unsee.workspace.dispatch import forget

        self._loaded = None
        return forget(
            store, earlier, name, given, choose_compute(device, dtype), seed, dry_run, accept_missed, progress
        )

    def ask(
        self,
        question: str,
        *,
        image: Picture | None = None,
        memories: str | Sequence[str] = (),
        tiling: bool = False,
        max_tokens: int = 256,
        device: str = "auto",
        dtype: str = "auto",
    ) -> Answer:
        """The release's greedy answer. `memories` names concepts to give back for this question, in any order."""
        if not question.strip() or len(question) > MAX_QUESTION_LENGTH or max_tokens < 1:
            raise InputError(
                f"A question needs from 1 to {MAX_QUESTION_LENGTH:,} characters, and --max-tokens 1 or more."
            )
        if re.search("[\ud800-\udfff]", question):
            raise InputError("The question holds bytes that are not text.")
        manifest = self._opened("generative")
        wanted = self._wanted(manifest, _listed(memories))
        picture = None if image is None else _picture(image).open()

        from unsee.workspace.asking import LoadedRelease

        release = self._release(LoadedRelease, manifest, device, dtype)
        reply = release.reply(question.strip(), picture, list(wanted), tiling, max_tokens)
        return Answer(answer=reply.text, memories=list(wanted.values()), finished=reply.finished)

    def detect(
        self,
        images: Picture | Sequence[Picture],
        queries: str | Sequence[str],
        *,
        memories: str | Sequence[str] = (),
        threshold: float | None = None,
        draw: PathLike | None = None,
        device: str = "auto",
        dtype: str = "float32",
        progress: Progress = silent,
    ) -> list[Detections]:
        """What the release finds, one result a photo. `images` are photos or folders of them.

        `threshold` defaults to what is usual for the detector's family. `draw` is a folder for copies with boxes.
        """
        asked = list(dict.fromkeys(map(clean_name, _listed(queries))))
        if not 1 <= len(asked) <= MAX_QUERIES:
            raise InputError(f"Give from 1 to {MAX_QUERIES:,} queries, each with --query.")
        if threshold is not None and not 0 <= threshold <= 1:
            raise InputError("--threshold is a score from 0 to 1.")
        manifest = self._opened("detector")
        wanted = self._wanted(manifest, _listed(memories))
        photos = photos_at([_picture(image) for image in _listed(images)])
        drawings = None if draw is None else drawing_paths(photos, _path(draw))

        from unsee.workspace.detecting import LoadedDetector

        release = self._release(LoadedDetector, manifest, device, dtype)
        found = release.detect(photos, asked, list(wanted), threshold, progress)
        for photo, boxes, path in zip(photos, found, drawings or (), strict=drawings is not None):
            save_drawing(drawn(photo.open(), boxes, photo.size, asked), path)
        return found

    def status(self) -> Status:
        """The original, the concepts, and the report on the current release."""
        manifest = self._store.opened()
        dossiers, report = self._store.dossiers(manifest), report_entry(manifest.edition)
        return Status(
            original=manifest.original,
            release=manifest.release,
            concepts=[ConceptStatus(id=c.id, name=dossiers[c.id].name, state=c.state) for c in manifest.concepts],
            report=Report.from_bytes(self._store.vault.get(report), report),
        )

    def _opened(self, kind: Kind) -> Manifest:
        manifest = self._store.opened()
        if manifest.kind != kind:
            model, command = ("a detector", "detect") if kind == "generative" else ("a generative model", "ask")
            raise InputError(f"{self.path} holds {model}. Use `unsee {command}`.")
        return manifest

    def _wanted(self, manifest: Manifest, memories: Sequence[str]) -> dict[str, str]:
        """Names by id, always in the workspace's own order, so the order in which they are given cannot matter."""
        dossiers = self._store.dossiers(manifest) if memories else {}
        wanted = {typed: find_concept(typed, dossiers) for typed in memories}
        for typed, concept_id in wanted.items():
            if concept_id is None:
                known = ", ".join(dossier.name for dossier in dossiers.values())
                raise InputError(f"{self.path} has no memory of {typed!r}. It has: {known}.")
        return {id_: dossier.name for id_, dossier in dossiers.items() if id_ in wanted.values()}

    def _release(self, loader: type[L], manifest: Manifest, device: str, dtype: str) -> L:
        from unsee.models.device import choose_compute

        compute, loaded = choose_compute(device, dtype), self._loaded
        if not isinstance(loaded, loader) or (loaded.edition, loaded.compute) != (manifest.edition, compute):
            self._loaded = loaded = loader(self._store, manifest, compute)
        return loaded


def _path(path: PathLike) -> Path:
    return Path(path).expanduser()


def _picture(image: Picture) -> Photo:
    return Photo.of(image) if isinstance(image, Image.Image) else Photo(_path(image))


def _listed(value: Any) -> list[Any]:
    return [value] if isinstance(value, str | os.PathLike | Image.Image) else list(value)
