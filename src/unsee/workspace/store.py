"""A workspace on disk. A change is staged beside the current state, and committed by one atomic write."""

import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from unsee.errors import InputError
from unsee.files import locked, write_atomically
from unsee.vault.store import Entry, Vault
from unsee.workspace.records import Dossier, Manifest, Protection

RUN = "run"
"""The vault owner of whatever an unfinished run needs in order to resume."""
PROTECTION = "protection"
REPORTS = "reports"


def scene_entry(owner: str, photo_digest: str) -> Entry:
    return Entry(owner, f"scene-{photo_digest}")


def dossier_entry(owner: str, edition: str) -> Entry:
    return Entry(owner, f"dossier-{edition}")


def memory_entry(concept_id: str, edition: str) -> Entry:
    return Entry(concept_id, f"memory-{edition}")


def report_entry(edition: str) -> Entry:
    return Entry(REPORTS, f"report-{edition}")


class Store:
    def __init__(self, path: Path) -> None:
        self.path, self.release, self.vault = path, path / "model", Vault(path / "vault")
        self._manifest = path / "workspace.json"

    def manifest(self) -> Manifest | None:
        """None until the first release."""
        return Manifest.from_bytes(self._manifest.read_bytes(), self._manifest) if self._manifest.is_file() else None

    def opened(self) -> Manifest:
        """The manifest, for a reader, with the release that it names in place."""
        manifest = self.manifest()
        if manifest is None:
            raise InputError(f"{self.path} has no release yet. Make one with `unsee forget`.")
        if self.staging(manifest.edition).exists():
            with self.changing():
                return self.opened()
        return manifest

    def dossiers(self, manifest: Manifest | None) -> dict[str, Dossier]:
        """By concept id, in the order of forgetting."""
        entries = [dossier_entry(concept.id, manifest.edition) for concept in manifest.concepts] if manifest else []
        return {entry.owner: Dossier.from_bytes(self.vault.get(entry), entry) for entry in entries}

    def protection(self, manifest: Manifest | None) -> Protection:
        if manifest is None:
            return Protection()
        entry = dossier_entry(PROTECTION, manifest.edition)
        return Protection.from_bytes(self.vault.get(entry), entry)

    def check_usable(self) -> None:
        """A commit replaces `model` and tidies `vault`, which must never happen to a folder of the user's own."""
        if self.path.exists() and not self.path.is_dir():
            raise InputError(f"{self.path} is a file, and a workspace is a folder.")
        is_ours = self._manifest.exists() or (self.path / ".unsee.lock").exists() and not self.release.exists()
        if self.path.exists() and not is_ours and any(not p.name.startswith(".") for p in self.path.iterdir()):
            raise InputError(f"{self.path} holds other files and is not a workspace. Name a new or empty folder.")

    @contextmanager
    def changing(self) -> Iterator[None]:
        self.path.mkdir(parents=True, exist_ok=True)
        with locked(self.path / ".unsee.lock"):
            self._settle()
            try:
                yield
            finally:
                self._settle()

    def staging(self, edition: str) -> Path:
        return self.path / f".model-{edition}"

    def commit(self, manifest: Manifest, entries: Mapping[Entry, bytes]) -> None:
        """The release must already be in `staging`."""
        for entry, content in entries.items():
            self.vault.put(entry, content)
        write_atomically(self._manifest, manifest.to_bytes())
        self._settle()
        self.drop_run()

    def drop_run(self) -> None:
        """Remove everything from the vault that the manifest does not need."""
        keep: set[Entry] = set()
        if manifest := self.manifest():
            edition = manifest.edition
            owned = [*self.dossiers(manifest).items(), *((PROTECTION, d) for d in self.protection(manifest).dossiers())]
            keep = {report_entry(edition)}
            for owner, dossier in owned:
                keep |= {dossier_entry(owner, edition), memory_entry(owner, edition)}
                keep |= {scene_entry(owner, digest) for digest in dossier.all_photos()}
        self.vault.keep_only(keep)

    def _settle(self) -> None:
        """Finish moving a committed release into place, and remove any that was not committed."""
        manifest = self.manifest()
        if manifest and (staged := self.staging(manifest.edition)).exists():
            if self.release.exists():
                self.release.rename(self.staging(f"before-{manifest.edition}"))
            staged.rename(self.release)
        for leftover in self.path.glob(".model-*"):
            shutil.rmtree(leftover)
