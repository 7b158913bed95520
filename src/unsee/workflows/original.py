"""The checkpoint that a workspace began with. A later request seldom needs its weights."""

from pathlib import Path

from unsee.errors import InputError
from unsee.models.source import Source, locate, saved_at
from unsee.storage.manifest import Manifest, Original
from unsee.storage.store import Store


class OriginalCheckpoint:
    def __init__(
        self, store: Store, earlier: Manifest | None, name: str | None = None, base: str | None = None
    ) -> None:
        self._store, self._known = store, earlier.original if earlier else None
        if not (name := name or (self._known.name if self._known else None)):
            raise InputError("A new workspace needs --model: a Hub name, or a checkpoint's folder.")
        if base and Path(base).expanduser().is_dir():
            base = str(Path(base).expanduser().resolve())
        self.name, self._base = name, base or (self._known.base if self._known else None)
        self._fetched: Original | None = None
        self.notes: list[str] = []
        self.is_new = earlier is None
        self.tuned: Source | None = None
        """A fine-tuned release, which `rebase` puts in the current one's place."""

    @property
    def record(self) -> Original:
        """As it was fetched, or else as the workspace has it."""
        record = self._fetched or self._known
        assert record
        return record

    def source(self, *, weights: bool) -> Source:
        revision = self._known.revision if self._known and self._known.name == self.name else None
        return locate(self.name, revision, weights=weights, base=self._base)

    def outline(self) -> Source:
        """A checkpoint of this architecture, perhaps without its weights."""
        return saved_at(self._store.release) if self._known else self.source(weights=False)

    def fetch(self) -> Source:
        """With its weights, which must be those that the workspace began with."""
        source, known = self.source(weights=True), self._known
        found = Original(name=source.name, revision=source.revision, digest=source.digest(), base=self._base)
        if known and known.digest != found.digest:
            raise InputError(
                f"{self._store.path} belongs to {known.name} as it was at the first request, and the "
                f"weights of {source.name} differ. Give that checkpoint with --model, or use a new workspace."
            )
        self._fetched, self.notes = found, source.notes
        return source

    def latest(self) -> Source:
        """The current release, or the original if there is none. One that was given by another name is checked."""
        if self._known is None:
            return self.fetch()
        if self.name != self._known.name:
            self.fetch()
        return self.tuned or saved_at(self._store.release)
