"""A workspace on disk. A change is staged beside the current state, and committed by one atomic write."""

import re
import secrets
import shutil
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from functools import lru_cache
from pathlib import Path

from unsee.errors import InputError
from unsee.files import digest_bytes, locked, sync_folder, write_atomically
from unsee.report import Report
from unsee.storage import layout
from unsee.storage.attribution import Attribution
from unsee.storage.keys import key_file, master_key, newest_key
from unsee.storage.ledger import Ledger, LogEntry, Seal, public_pem
from unsee.storage.manifest import (
    ConceptRecord,
    Grants,
    Manifest,
    Protection,
    Reason,
    RequestEntry,
    RequestRecord,
    RowOutcome,
    State,
)
from unsee.storage.release_folder import in_the_way
from unsee.storage.vault import Entry, Vault, destroy_others, is_vault

_STAGED = re.compile(r"\.model-(?:[0-9a-f]{16}|superseded)")
_PATIENCE = 60.0  # seconds, for what another command holds only while it commits


class Store:
    def __init__(self, path: Path) -> None:
        self.path, self.release, self.ledger = path, path / "model", Ledger(path)
        self._manifest, self._vault, self._pending = path / "workspace.json", path / "vault", path / ".pending"

    def manifest(self) -> Manifest | None:
        """None until the first release."""
        return Manifest.from_bytes(self._manifest.read_bytes(), self._manifest) if self._manifest.is_file() else None

    def opened(self) -> Manifest:
        """The manifest, for a reader, once whatever a killed command left half done is finished."""
        if self._pending.exists():
            with self._committing():
                self._settle()
        if (manifest := self.manifest()) is None:
            raise InputError(f"{self.path} has no release yet. Make one with `unsee forget`.")
        return manifest

    def check_sealed(self, manifest: Manifest | None) -> None:
        if manifest and not manifest.is_sealed():
            raise InputError(f"{self._manifest} was changed by hand. Restore it from a backup.")

    def check_release(self, digest: str, recorded: str) -> None:
        if digest != recorded:
            raise InputError(f"{self.release} is not the release that the ledger records. Restore it.")

    def vault(self, manifest: Manifest | None) -> Vault:
        if manifest is None and key_file().resolve().is_relative_to(self.path.resolve()):
            raise InputError(f"The master key must live outside the workspace, and UNSEE_KEY_FILE is {key_file()}.")
        return Vault(self._vault, master_key(manifest.key) if manifest else newest_key())

    def records(self, manifest: Manifest | None, *states: State) -> dict[str, ConceptRecord]:
        """Of the concepts in these states, or else the forgotten ones: by id, in the order of forgetting."""
        if manifest is None:
            return {}
        vault = self.vault(manifest)
        entries = [layout.record_entry(c.id, c.revision) for c in manifest.having(*states or ["forgotten"])]
        return {entry.owner: ConceptRecord.from_bytes(vault.get(entry), entry) for entry in entries}

    def protection(self, manifest: Manifest | None) -> Protection:
        if manifest is None:
            return Protection()
        entry = layout.record_entry(layout.PROTECTION, manifest.protection)
        return Protection.from_bytes(self.vault(manifest).get(entry), entry)

    def report(self, manifest: Manifest) -> Report:
        entry = layout.report_entry(manifest.report)
        return Report.from_bytes(self.vault(manifest).get(entry), entry)

    def request(self, manifest: Manifest, request: RequestEntry) -> RequestRecord:
        entry = layout.request_entry(request.revision)
        return RequestRecord.from_bytes(self.vault(manifest).get(entry), entry)

    def plain_memories(
        self, manifest: Manifest, records: Mapping[str, ConceptRecord] | None = None
    ) -> dict[str, bytes]:
        """Of these concepts, or of all forgotten ones, by id, as `forget` made them."""
        vault, records = self.vault(manifest), self.records(manifest) if records is None else records
        return {id_: vault.get(layout.plain_memory(id_, manifest.edition, record)) for id_, record in records.items()}

    def grants(self, manifest: Manifest) -> Grants:
        vault = self.vault(manifest)
        return _parsed_grants(vault.get(layout.GRANTS)) if layout.GRANTS in vault else Grants()

    def put_grants(self, manifest: Manifest, grants: Grants) -> None:
        """Within `steady`."""
        self.vault(manifest).put(layout.GRANTS, grants.to_bytes())

    def check_usable(self) -> None:
        """A commit replaces `model` and tidies `vault`, which must never happen to a folder of the user's own."""
        if self.path.exists() and not self.path.is_dir():
            raise InputError(f"{self.path} is a file, and a workspace is a folder.")
        if self._manifest.exists():
            return
        # A first run that ended early leaves a vault.
        if any(path != self._vault or not is_vault(path) for path in self.path.glob("[!.]*")):
            raise InputError(f"{self.path} holds other files and is not a workspace. Name a new or empty folder.")

    @contextmanager
    def changing(self, expected: Manifest | None) -> Iterator[None]:
        """Hold the lock, on a workspace that is still as the caller read it, and as its ledger records."""
        self.path.mkdir(parents=True, exist_ok=True)
        with locked(self.path / ".unsee.lock"):
            with self._committing():
                self._settle()
                if self.manifest() != expected:
                    raise InputError(f"Another unsee command has just changed {self.path}. Run this one again.")
                if expected:
                    self._seal(expected, "check", [], {}, Attribution(), None)
            try:
                yield
            finally:
                with self._committing():
                    self._settle()
                for leftover in self.path.glob(".model-*"):
                    if _STAGED.fullmatch(leftover.name):
                        _remove(leftover)

    def holds(self, path: Path) -> bool:
        """Also by way of a link."""
        return any(path.resolve().is_relative_to(own.resolve()) for own in (self.path, self.release, self._vault))

    def staging(self, edition: str) -> Path:
        return self.path / f".model-{edition}"

    def commit(
        self,
        draft: Manifest,
        entries: Mapping[Entry, bytes],
        action: str,
        concepts: Sequence[str],
        memories: Mapping[str, bytes],
        cause: Attribution,
        request: tuple[RowOutcome, RequestRecord] | None = None,
    ) -> LogEntry:
        """A new release must already be in `staging`. `request` is the outcome of the one that `cause` names."""
        draft, reason = draft.model_copy(deep=True, update={"change": secrets.token_hex(8), "version": 2}), None
        vault, entries = self.vault(draft), dict(entries)
        if self.manifest() is None:
            entries[layout.SIGNING_KEY] = secrets.token_bytes(32)
            draft.public_key = public_pem(entries[layout.SIGNING_KEY])
        if request and cause.request_id:
            outcome, revision = request[0], secrets.token_hex(8)
            draft.requests.append(
                RequestEntry(id=cause.request_id, outcome=outcome, concepts=[*concepts], revision=revision)
            )
            entries[layout.request_entry(revision)] = request[1].to_bytes()
        if cause.reason:
            reason = Reason(salt=secrets.token_hex(16), text=cause.reason)
            entries[layout.reason_entry(reason.digest)] = reason.to_bytes()
            draft.reasons[reason.digest] = list(concepts)
        earlier = self.manifest()
        if earlier and earlier.edition != draft.edition and (cause_of_loss := in_the_way(self.release, earlier.files)):
            raise FileExistsError(cause_of_loss)  # no InputError, which would drop what the run has trained
        sync_folder(self.staging(draft.edition))
        with self._committing():
            write_atomically(self._pending, b"")
            for entry, content in entries.items():
                vault.put(entry, content)
            draft.seal = self._seal(
                draft, action, concepts, memories, cause, draft.digest(), reason, outcome=request and request[0]
            )
            write_atomically(self._manifest, draft.to_bytes())
            self._settle()
        self._sweep(draft, {entry.owner for entry in entries})
        return LogEntry.from_bytes(draft.seal.entry.encode(), self.ledger.path)

    def record_use(
        self,
        manifest: Manifest,
        action: str,
        memories: Mapping[str, bytes],
        cause: Attribution,
        about: Sequence[str] | None = None,
        **further: str | None,
    ) -> int:
        """An answer that used a memory is given only once this has returned, with the entry's number."""
        with self.steady(manifest):
            return self.append(manifest, action, about or list(memories), memories, cause, **further)

    @contextmanager
    def steady(self, manifest: Manifest) -> Iterator[None]:
        """Inside, which must be brief, the workspace is as the caller read it, and nothing else writes to it."""
        with self._committing():
            self._settle()
            if (now := self.manifest()) is None or now.change != manifest.change:
                raise InputError(f"Another unsee command has just changed {self.path}. Run this one again.")
            yield

    def append(
        self,
        manifest: Manifest,
        action: str,
        concepts: Sequence[str],
        memories: Mapping[str, bytes],
        cause: Attribution,
        **further: str | None,
    ) -> int:
        """Within `steady`: an entry that leaves the manifest as it is, and its number."""
        self.ledger.write(seal := self._seal(manifest, action, concepts, memories, cause, None, None, **further))
        return LogEntry.from_bytes(seal.entry.encode(), self.ledger.path).number

    def drop_run(self, manifest: Manifest | None) -> None:
        destroy_others(self._vault, layout.owners(manifest) - {layout.run_owner(manifest)}, None)

    def _seal(
        self,
        manifest: Manifest,
        action: str,
        concepts: Sequence[str],
        memories: Mapping[str, bytes],
        cause: Attribution,
        workspace: str | None,
        reason: Reason | None = None,
        **further: str | None,
    ) -> Seal:
        self.check_sealed(current := self.manifest())
        if current and current.seal and not self.ledger.holds(current.seal):
            raise InputError(f"{self.ledger.path} does not go with workspace.json. Restore both from one backup.")
        return self.ledger.seal(
            self.vault(manifest).get(layout.SIGNING_KEY),
            who=cause.who,
            action=action,
            request=cause.request_id,
            concepts=concepts,
            memories={concept_id: digest_bytes(memory) for concept_id, memory in memories.items()},
            release=manifest.release,
            files=manifest.files,
            workspace=workspace,
            reason=reason and reason.digest,
            **further,
        )

    def _committing(self) -> AbstractContextManager[None]:
        """Held briefly, so that memories can be used while a long `forget` holds the other lock."""
        return locked(self.path / ".commit.lock", _PATIENCE)

    def _settle(self) -> None:
        """Finish a commit that replaced the manifest, or undo one that did not. This needs no key."""
        if not self._pending.exists():
            return
        manifest = self.manifest()
        if manifest and manifest.seal:
            if not self.ledger.holds(manifest.seal):
                self.ledger.write(manifest.seal)
            if not self.ledger.public_key.exists():
                write_atomically(self.ledger.public_key, manifest.public_key.encode())
            if (staged := self.staging(manifest.edition)).exists():
                if self.release.exists():
                    _remove(self.staging("superseded"))
                    self.release.rename(self.staging("superseded"))
                staged.rename(self.release)
        _remove(self.staging("superseded"))
        destroy_others(self._vault, layout.owners(manifest), manifest.key if manifest else None)
        self._pending.unlink()

    def _sweep(self, manifest: Manifest, owners: Collection[str]) -> None:
        """Remove the items of these owners that the manifest no longer needs."""
        vault, protection = self.vault(manifest), self.protection(manifest)
        for concept in manifest.having("forgotten", "restored"):
            if concept.id in owners:
                entry = layout.record_entry(concept.id, concept.revision)
                needed = layout.items_of(concept, ConceptRecord.from_bytes(vault.get(entry), entry), manifest.edition)
                vault.keep_only(concept.id, [entry.item for entry in needed])
        photos = [layout.image_entry("", photo) for photo in protection.all_photos()]
        vault.keep_only(layout.PROTECTION, [e.item for e in (layout.record_entry("", manifest.protection), *photos)])
        residues = [layout.residue_entry(concept.residue) for concept in manifest.concepts if concept.residue]
        with self._committing():  # or a grant's half-written file would be swept too
            vault.keep_only(layout.SHARED, [entry.item for entry in (layout.SIGNING_KEY, layout.GRANTS, *residues)])


def _remove(folder: Path) -> None:
    """Of a link, only the link."""
    if folder.is_symlink():
        folder.unlink()
    shutil.rmtree(folder, ignore_errors=True)


@lru_cache(1)
def _parsed_grants(content: bytes) -> Grants:
    """A server reads them for every request."""
    return Grants.from_bytes(content, "The list of grants")
