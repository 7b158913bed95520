"""The JSON that a workspace stores. Each record carries its format version."""

import json
from collections.abc import Sequence
from datetime import datetime
from functools import cached_property
from typing import Literal

from pydantic import BaseModel

from unsee.data.questions import Turn
from unsee.files import digest_bytes
from unsee.records import Record
from unsee.report import Figure, Kind
from unsee.storage.ledger import LogEntry, Seal


class Original(BaseModel):
    name: str
    revision: str | None
    digest: str
    base: str | None = None
    """What was given with --base."""


State = Literal["forgotten", "restored", "erased"]


class ConceptEntry(BaseModel):
    id: str
    state: State = "forgotten"
    revision: str
    """Of its record."""
    residue: str | None = None
    """The name of its share of the edit, which later releases inherit if it is erased."""


RowOutcome = Literal["forgotten", "unknown", "duplicate", "missed"]


class RequestEntry(BaseModel):
    id: str
    """The user's own, which is in the ledger too."""
    outcome: RowOutcome
    concepts: list[str]
    revision: str
    """Of its record, which has a key of its own."""


class Manifest(Record):
    """`workspace.json`. It names no concept, and replacing it is what commits a change."""

    version: Literal[1, 2] = 1  # type: ignore[assignment]
    """In version 2, a concept's memory may be of an earlier edition, and there are `requests` and `tuned`."""
    kind: Kind
    original: Original
    release: str
    """The digest of the release's weights."""
    files: str
    """The digest of its other files."""
    edition: str
    """A random id for this release."""
    concepts: list[ConceptEntry]
    protection: str
    report: str
    key: str
    """The id of the master key."""
    reasons: dict[str, list[str]] = {}
    """For each stored reason's digest, the concepts whose erasure destroys it."""
    requests: list[RequestEntry] = []
    """Each outcome of a request to forget, the latest last."""
    tuned: str | None = None
    """The digest of the last fine-tuned release that was taken as the base."""
    public_key: str = ""
    change: str = ""
    """A random id for this state of the workspace."""
    seal: Seal | None = None
    """The ledger's record of this state."""

    def having(self, *states: State) -> list[ConceptEntry]:
        return [concept for concept in self.concepts if concept.state in states]

    def digest(self) -> str:
        # Defaults do not count, so a field that a later unsee adds leaves the digest as it was.
        fields = self.model_dump(exclude={"seal"}, exclude_defaults=True)
        return digest_bytes(json.dumps(fields, sort_keys=True).encode())

    def is_sealed(self) -> bool:
        return (
            self.seal is not None and LogEntry.from_bytes(self.seal.entry.encode(), "seal").workspace == self.digest()
        )


class Reason(Record):
    salt: str
    text: str

    @property
    def digest(self) -> str:
        return digest_bytes(f"{self.salt}{self.text}".encode())


class StoredConversation(BaseModel):
    turns: tuple[Turn, ...]
    photo: str | None


class Study(BaseModel):
    """What `forget` learnt of a concept from a generative model."""

    spellings: Sequence[str] = []
    capitalised: Sequence[str] = []
    others: list[str] = []
    general_word: str = "object"
    proper: bool = False
    held_back: list[str] = []


class Edit(BaseModel):
    id: str
    name: str | None = None
    facts: list[tuple[Turn, ...]] = []


class ConceptRecord(Record):
    """What the user gave on one concept, or on what to protect. Photos are digests of their files."""

    name: str = ""
    aliases: list[str] = []
    photos: list[str] = []
    conversations: list[StoredConversation] = []
    method: str | None = None
    study: Study | None = None
    edits: list[Edit] = []
    cues: str | None = None
    """The edition in which its retrieval keys were made."""
    edition: str | None = None
    """That of the release with which its memory was made, if not the current one."""
    trained_on: list[str] = []
    """For a detector, every photo that training saw. They are not stored."""

    @property
    def new_name(self) -> str | None:
        return next((edit.name for edit in reversed(self.edits) if edit.name), None)

    @property
    def spellings(self) -> list[str]:
        parts = [*self.study.spellings, *self.study.capitalised] if self.study else []
        return [self.name, *self.aliases, *parts, *(edit.name for edit in self.edits if edit.name)]

    def all_photos(self) -> list[str]:
        return list(dict.fromkeys(self.photos + [talk.photo for talk in self.conversations if talk.photo]))

    def joined(self, other: "ConceptRecord") -> "ConceptRecord":
        return ConceptRecord(
            name=self.name,
            edits=self.edits,
            trained_on=self.trained_on,
            aliases=list(dict.fromkeys(self.aliases + other.aliases)),
            photos=list(dict.fromkeys(self.photos + other.photos)),
            conversations=self.conversations + [talk for talk in other.conversations if talk not in self.conversations],
        )


class RequestRecord(Record):
    """Who asked for what, and what was measured then. Erasing its concept leaves only the date and the figures."""

    time: str
    names: list[str]
    requester: str | None = None
    date: str | None = None
    reason: str | None = None
    inputs: str = ""
    """A digest of its row and its settings. A row that was not forgotten is tried again once they change."""
    detail: str = ""
    """Why it was not forgotten."""
    figures: list[Figure] = []
    """Its concepts' own, and those on the whole model."""
    with_photos: bool = False


class StoredGrant(BaseModel):
    grantee: str
    digest: str
    """Of the key, which is stored nowhere."""
    concepts: list[str]
    expires: datetime | None
    discreet: bool = False
    """Whether the grantee's name gives a concept away, and stays out of the ledger."""

    @property
    def id(self) -> str:
        return self.digest[:8]


class Grants(Record):
    grants: list[StoredGrant] = []

    @cached_property
    def by_digest(self) -> dict[str, StoredGrant]:
        return {grant.digest: grant for grant in self.grants}


class Protection(Record):
    kept: list[ConceptRecord] = []
    retained: ConceptRecord = ConceptRecord()
    classes: list[str] = []
    """For a detector, those of every file of boxes given so far."""

    everyday: list[str] = []
    """The digests of unsee's own photos or passages to protect."""

    def all_photos(self) -> list[str]:
        return [*self.everyday, *(photo for record in self.records() for photo in record.all_photos())]

    def records(self) -> list[ConceptRecord]:
        return [*self.kept, self.retained]
