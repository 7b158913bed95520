"""What a key may use. The workspace is read anew for each request, so a change to it needs no restart."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import lru_cache

from unsee.server.service import Job, Refusal, Started, Wanted
from unsee.storage import layout
from unsee.storage.attribution import Attribution
from unsee.storage.lookup import find_concept
from unsee.storage.manifest import ConceptRecord, Manifest, StoredGrant
from unsee.storage.store import Store
from unsee.workflows.grants import key_digest, public_name

_MOST_RECORDS = 10_000


@dataclass(frozen=True)
class Access:
    manifest: Manifest
    granted: dict[str, ConceptRecord]
    """The forgotten concepts of the key, in the workspace's order. Nothing about any other is read for a request."""

    def chosen(self, wanted: Wanted, retrieve: Callable[[], Collection[str]]) -> dict[str, ConceptRecord]:
        if isinstance(wanted, list):
            found: Collection[str | None] = [find_concept(name, self.granted) for name in wanted]
            if None in found:
                raise Refusal(403, "memory_not_granted", "This key has no memory of that name.", "memories")
        else:
            found = self.granted if wanted == "all" else retrieve() if wanted == "auto" and self.granted else ()
        return {concept_id: record for concept_id, record in self.granted.items() if concept_id in found}


class AccessControl:
    def __init__(self, store: Store, require_key: bool) -> None:
        self.store, self._require_key = store, require_key
        self._record = lru_cache(_MOST_RECORDS)(self._read_record)

    def access(self, key: str | None) -> Access:
        manifest = self.store.opened()
        grant = self._grant(manifest, key)
        return Access(manifest, self.records(manifest, grant.concepts if grant else ()))

    def records(self, manifest: Manifest, concept_ids: Collection[str]) -> dict[str, ConceptRecord]:
        """Of those among them that are forgotten."""
        return {c.id: self._record(c.id, c.revision) for c in manifest.having("forgotten") if c.id in concept_ids}

    def memories(self, access: Access, chosen: dict[str, ConceptRecord]) -> dict[str, bytes]:
        entries = [layout.current_memory(id_, access.manifest.edition, record) for id_, record in chosen.items()]
        return {entry.owner: self.store.vault(access.manifest).get(entry) for entry in entries}

    def record(self, job: Job, access: Access, stored: dict[str, bytes]) -> Started:
        """Once this returns, the use is on the disk, and no revocation or erasure came before it."""
        manifest = access.manifest
        if stored:
            with self.store.steady(manifest):
                grant = self._grant(manifest, job.key)
                assert grant is not None
                name = public_name(grant, access.granted.values())
                self.store.append(manifest, "serve", list(stored), stored, Attribution(name, job.id), grantee=name)
        return Started(manifest.release[:12], [access.granted[concept_id].name for concept_id in stored])

    def _grant(self, manifest: Manifest, key: str | None) -> StoredGrant | None:
        if key is None:
            if self._require_key:
                raise Refusal(401, "missing_api_key", "This server needs a key: `Authorization: Bearer KEY`.")
            return None
        grant = self.store.grants(manifest).by_digest.get(key_digest(key))
        if grant is None or (grant.expires and grant.expires <= datetime.now(UTC)):
            raise Refusal(401, "invalid_api_key", "This key is unknown, has expired or was revoked.")
        return grant

    def _read_record(self, concept_id: str, revision: str) -> ConceptRecord:
        entry = layout.record_entry(concept_id, revision)
        return ConceptRecord.from_bytes(self.store.vault(self.store.opened()).get(entry), entry)
