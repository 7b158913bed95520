"""What the workspace's methods return."""

from datetime import datetime
from pathlib import Path

from pydantic import BaseModel, computed_field

from unsee.records import Record
from unsee.report import Report
from unsee.storage.ledger import LogEntry
from unsee.storage.manifest import Original, RowOutcome


class Estimate(BaseModel):
    """A dry run: the inputs are usable, and this is about what the run would take."""

    model: str
    parameters: int
    method: str
    device: str
    dtype: str
    photos: dict[str, int]
    seconds: int
    most_seconds: int
    """If every round is needed."""
    memory_gib: float
    available_gib: float
    notes: list[str]


class Answer(BaseModel):
    answer: str
    memories: list[str]
    finished: bool
    """False if the answer was cut at the token limit."""


class ConceptStatus(BaseModel):
    id: str
    name: str | None
    state: str
    new_name: str | None = None
    edits: int = 0


class Grant(BaseModel):
    id: str
    grantee: str
    concepts: list[str]
    """Those of its concepts that are forgotten now."""
    expires: datetime | None
    key: str | None = None
    """Only as it is made."""


class Export(BaseModel):
    format: str
    out: Path
    files: list[str]
    memories: list[str]
    digest: str
    """Of the files, as in the ledger."""
    ledger_entry: int
    notes: list[str]


class Status(BaseModel):
    original: Original
    release: str
    concepts: list[ConceptStatus]
    report: Report
    key: str
    """The id of the master key."""
    ledger_entries: int
    grants: list[Grant] = []


class Receipt(Record):
    """Proof of an erasure, which anyone can check with the public key."""

    erased: list[str]
    entry: str
    """The ledger's signed line."""
    digest: str
    public_key: str
    note: str
    still_named_in: list[int] = []
    """The numbers of the ledger's entries that name an erased concept. They are signed, and cannot change."""


class Rotation(BaseModel):
    key_file: Path
    old: str
    new: str


class Log(BaseModel):
    entries: list[LogEntry]
    reasons: dict[str, str]
    """By digest, if they were asked for. Erasing a concept destroys the earlier ones that were about it."""


class Verification(BaseModel):
    problems: list[str]
    entries: int = 0
    last: str | None = None
    """The last entry's digest."""
    key_from: str | None = None

    @computed_field  # type: ignore[prop-decorator]
    @property
    def verified(self) -> bool:
        return not self.problems


class RequestOutcome(BaseModel):
    request_id: str
    concept: str
    outcome: RowOutcome
    detail: str = ""
    """The evidence, the missed goals, or what has become of the concept since."""
    earlier: bool = False
    """Whether an earlier run decided it."""


class Queue(BaseModel):
    """A sheet of requests, row by row."""

    requests: list[RequestOutcome]
    notes: list[str] = []

    @property
    def missed(self) -> list[RequestOutcome]:
        return [row for row in self.requests if row.outcome == "missed"]


class RequestPage(BaseModel):
    request_id: str
    state: str
    """In a sentence."""
    page: Path
    digest: str
    ledger_entry: int
