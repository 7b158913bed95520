"""The public face of a workspace. Torch is imported only by the methods that need it."""

import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, overload

from PIL import Image

from unsee.data.photos import Photo, to_rgb
from unsee.errors import InputError
from unsee.memory.settings import read_settings
from unsee.progress import Progress, silent
from unsee.workspace.request import find_concept, read_request
from unsee.workspace.results import Answer, ConceptStatus, Estimate, Report, Status
from unsee.workspace.store import Store, report_entry

if TYPE_CHECKING:
    from unsee.workspace.asking import LoadedRelease

PathLike = str | os.PathLike[str]
MAX_QUESTION_LENGTH = 1_000_000


class Workspace:
    """One folder for one original: its release, and the memories that give concepts back."""

    def __init__(self, path: PathLike) -> None:
        self._store = Store(_path(path))
        self._loaded: LoadedRelease | None = None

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
        """Make a release that no longer names these concepts, nor any that the workspace forgot before.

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
        settings = read_settings(method, config if config is None or isinstance(config, Mapping) else _path(config))
        request = read_request(
            store.dossiers(earlier),
            store.protection(earlier),
            _listed(concepts),
            images=None if images is None else _path(images),
            data=None if data is None else _path(data),
            aliases={name: _listed(others) for name, others in (aliases or {}).items()},
            keep=_listed(keep),
            retain=[_path(path) for path in _listed(retain)],
        )
        for name in settings.general_words:
            if find_concept(name, request.concepts) is None:
                raise InputError(f"general_words names {name!r}, which is not a concept to forget.")

        from unsee.models.device import choose_compute
        from unsee.workspace.estimate import estimate
        from unsee.workspace.forgetting import Job, forget

        name = earlier.original.name if earlier and model is None else str(model)
        job = Job(store, earlier, name, request, settings, choose_compute(device, dtype), seed)
        if dry_run:
            return estimate(job)
        self._loaded = None
        return forget(job, accept_missed, progress)

    def ask(
        self,
        question: str,
        *,
        image: PathLike | Image.Image | None = None,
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
        manifest = self._store.opened()
        dossiers = self._store.dossiers(manifest) if memories else {}
        wanted = {typed: find_concept(typed, dossiers) for typed in _listed(memories)}
        for typed, concept_id in wanted.items():
            if concept_id is None:
                known = ", ".join(dossier.name for dossier in dossiers.values())
                raise InputError(f"{self.path} has no memory of {typed!r}. It has: {known}.")
        # Always in the workspace's own order, so the order in which they are named cannot matter.
        ids = [concept_id for concept_id in dossiers if concept_id in wanted.values()]
        picture = (
            None if image is None else to_rgb(image) if isinstance(image, Image.Image) else Photo(_path(image)).open()
        )

        from unsee.models.device import choose_compute
        from unsee.workspace.asking import LoadedRelease

        compute = choose_compute(device, dtype)
        if not self._loaded or (self._loaded.edition, self._loaded.compute) != (manifest.edition, compute):
            self._loaded = LoadedRelease(self._store, manifest, compute)
        reply = self._loaded.reply(question.strip(), picture, ids, tiling, max_tokens)
        return Answer(answer=reply.text, memories=[dossiers[id_].name for id_ in ids], finished=reply.finished)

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


def _path(path: PathLike) -> Path:
    return Path(path).expanduser()


def _listed(value: Any) -> list[Any]:
    return [value] if isinstance(value, str | os.PathLike) else list(value)
