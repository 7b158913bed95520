"""The memories that an engine may be asked for, each known by its place in the vault."""

from collections.abc import Iterable
from dataclasses import dataclass

from unsee.errors import InputError
from unsee.memory import WeightMemory, read_memory, updates_of
from unsee.models.adapter import Adapter
from unsee.server.access import AccessControl
from unsee.storage import layout
from unsee.storage.manifest import Grants, Manifest
from unsee.storage.vault import Entry

MemorySet = frozenset[Entry]


@dataclass(frozen=True)
class Granted:
    manifest: Manifest
    grants: Grants
    memories: MemorySet
    """Of every key, with their edits and without."""
    largest: frozenset[MemorySet]
    """The most that each key can ask for at once."""


class MemoryReader:
    def __init__(self, control: AccessControl) -> None:
        self._control, self._store = control, control.store
        self._latest: Granted | None = None
        self._ranks: dict[Entry, int] = {}

    def granted(self) -> Granted:
        manifest, latest = self._store.opened(), self._latest
        grants = self._store.grants(manifest)
        if latest and latest.manifest.change == manifest.change and latest.grants is grants:
            return latest
        records = self._control.records(manifest, {id_ for grant in grants.grants for id_ in grant.concepts})
        current = {id_: layout.current_memory(id_, manifest.edition, record) for id_, record in records.items()}
        plain = [layout.plain_memory(id_, manifest.edition, record) for id_, record in records.items()]
        largest = (frozenset(current[id_] for id_ in grant.concepts if id_ in current) for grant in grants.grants)
        self._latest = Granted(manifest, grants, frozenset([*current.values(), *plain]), frozenset(largest))
        return self._latest

    def read(self, manifest: Manifest, entry: Entry) -> WeightMemory:
        memory = read_memory(self._store.vault(manifest).get(entry), manifest.release, manifest.original.digest)
        if not isinstance(memory, WeightMemory):
            raise InputError("This workspace's memories are tokens, and an engine takes a LoRA. Leave --engine out.")
        return memory

    def adapter(self, manifest: Manifest, entries: Iterable[Entry]) -> Adapter:
        memories = [self.read(manifest, entry) for entry in sorted(entries)]
        return Adapter([*updates_of(memories), *(edit for memory in memories for edit in memory.edits)])

    def rank(self, manifest: Manifest, entries: MemorySet) -> int:
        self._ranks |= {entry: self.adapter(manifest, [entry]).rank for entry in entries if entry not in self._ranks}
        return sum(self._ranks[entry] for entry in entries)
