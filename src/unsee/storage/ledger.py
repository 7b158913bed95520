"""A signed hash chain, a line an entry. A signed head says where it ends, so that a cut tail shows."""

import json
import mmap
import os
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Literal

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey
from pydantic import BaseModel

from unsee.errors import InputError
from unsee.files import digest_bytes, write_atomically
from unsee.records import Record

_SIGNATURE = b',"signature":"'


class LogEntry(Record):
    number: int
    time: str
    who: str
    action: str
    request: str | None
    concepts: list[str]
    """The ids of those that it was about."""
    memories: dict[str, str]
    """By concept id, the digest of each memory that it made or used."""
    release: str
    files: str
    """The digest of the release's other files, such as its config."""
    workspace: str | None
    """After a change, the digest of what `workspace.json` says. A use of a memory has none."""
    reason: str | None
    """A salted digest."""
    document: str | None = None
    """The digest of what it wrote outside the workspace, such as an audit's page."""
    grantee: str | None = None
    """Whose key was made, revoked or used."""
    outcome: str | None = None
    """Whether an audit passed, or what became of a request."""
    previous: str | None
    signature: str = ""


class Head(Record):
    kind: Literal["head"] = "head"
    entries: int
    last: str
    change: str
    """The digest of the last entry that changed the workspace."""
    signature: str = ""


class Seal(BaseModel):
    """An entry and the head after it, signed before either is written, so that writing them needs no key."""

    entry: str
    head: str


class Ledger:
    """Writers must take turns."""

    def __init__(self, folder: Path) -> None:
        self.path, self.public_key, self._head = (folder / f"ledger.{end}" for end in ("jsonl", "pub", "head"))

    def seal(self, secret: bytes, **fields: Any) -> Seal:
        key, (head, last) = Ed25519PrivateKey.from_private_bytes(secret), self._end()
        number, change = 1, ""
        if head and last:
            # Signing on would vouch for whatever was done to the end.
            if problem := _beyond(head, last, key.public_key()):
                raise InputError(f"{self.path} cannot be continued: {problem} Restore it from a backup.")
            number, change = self._parsed(last).number + 1, head.change
        elif fields["action"] not in ("forget", "open") or head or last:
            raise InputError(f"{self.path} or {self._head.name} is missing or empty. Restore them from a backup.")
        time = datetime.now(UTC).isoformat(timespec="seconds")
        entry = LogEntry(number=number, time=time, previous=digest_bytes(last) if last else None, **fields)
        digest = digest_bytes(line := _signed(entry, key))
        after = Head(entries=number, last=digest, change=digest if entry.workspace else change)
        return Seal(entry=line.decode(), head=_signed(after, key).decode())

    def holds(self, change: Seal) -> bool:
        """Whether this is the last change that was written in full."""
        head = self.head()
        return head is not None and head.change == digest_bytes(change.entry.encode())

    def write(self, seal: Seal) -> None:
        """It may be called again for a seal that was cut off half way."""
        line, last = seal.entry.encode(), self._end()[1]
        if last != line:
            if self._parsed(line).previous != (digest_bytes(last) if last else None):
                raise InputError(
                    f"{self.path} does not go with workspace.json: one is from another time, or was changed. "
                    "Restore the whole workspace from one backup."
                )
            with self.path.open("ab") as file:
                file.truncate(self._whole_lines()[1])
                file.write(line + b"\n")
                file.flush()
                os.fsync(file.fileno())
        write_atomically(self._head, seal.head.encode())

    def head(self) -> Head | None:
        return Head.from_bytes(self._head.read_bytes(), self._head) if self._head.is_file() else None

    def entries(self) -> Iterator[tuple[LogEntry, bytes]]:
        """Each with its line. A last line with no end is an append that was cut off, and is left out."""
        with self.path.open("rb") as file:
            for number, line in enumerate(file, 1):
                if line.endswith(b"\n"):
                    yield LogEntry.from_bytes(line, f"{self.path}, line {number},"), line[:-1]

    def verified(self, public_key: Ed25519PublicKey) -> list[tuple[LogEntry, str]]:
        """Every entry with its digest. The head vouches for the chain up to it, so few signatures need checking."""
        head, chain = self.head(), list[tuple[LogEntry, str]]()
        if head is None or not self.path.is_file():
            raise InputError(f"{self.path.name} or {self._head.name} is missing.")
        if not _is_signed(_line(head), public_key):
            raise InputError(f"{self._head.name} was not signed with this key.")
        for number, (entry, line) in enumerate(self.entries(), 1):
            if entry.number != number:
                raise InputError(f"Line {number} holds entry {entry.number}: entries were dropped, added or reordered.")
            if entry.previous != (chain[-1][1] if chain else None):
                raise InputError(f"Entry {number - 1 or 1} was altered, or else the next one's link to it was.")
            chain.append((entry, digest_bytes(line)))
            if number == head.entries and chain[-1][1] != head.last:
                raise InputError(f"Entry {number}, or the chain up to it, was altered.")
            if number > head.entries and not _is_signed(line, public_key):
                raise InputError(f"Entry {number} was not signed with this key.")
        if len(chain) < head.entries:
            raise InputError(f"The tail was cut: there are {len(chain)} entries, and the head signs {head.entries}.")
        return chain

    def _end(self) -> tuple[Head | None, bytes]:
        return self.head(), self._whole_lines()[0]

    def _whole_lines(self) -> tuple[bytes, int]:
        """The last whole line, and where it ends."""
        if not self.path.is_file() or not self.path.stat().st_size:
            return b"", 0
        with self.path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
            end = content.rfind(b"\n")
            return (content[content.rfind(b"\n", 0, end) + 1 : end], end + 1) if end > 0 else (b"", 0)

    def _parsed(self, line: bytes) -> LogEntry:
        return LogEntry.from_bytes(line, f"The last entry of {self.path}")


def public_pem(secret: bytes) -> str:
    public = Ed25519PrivateKey.from_private_bytes(secret).public_key()
    return public.public_bytes(serialization.Encoding.PEM, serialization.PublicFormat.SubjectPublicKeyInfo).decode()


def read_public_key(path: Path) -> Ed25519PublicKey:
    try:
        key = serialization.load_pem_public_key(path.read_text("utf-8-sig").encode())
    except (ValueError, OSError):
        key = None
    if not isinstance(key, Ed25519PublicKey):
        raise InputError(f"{path} is missing, or is not an Ed25519 public key in PEM form.")
    return key


def _beyond(head: Head, last: bytes, key: Ed25519PublicKey) -> str | None:
    """The last line is the head's, or else a later one whose head was never written."""
    if not _is_signed(_line(head), key) or not _is_signed(last, key):
        return "its last entry or its head was altered."
    if digest_bytes(last) != head.last and json.loads(last)["number"] <= head.entries:
        return "its tail was cut."
    return None


def _line(record: LogEntry | Head) -> bytes:
    return record.model_dump_json().encode()


def _signed(record: LogEntry | Head, key: Ed25519PrivateKey) -> bytes:
    body = _line(record).rpartition(_SIGNATURE)[0]
    return body + _SIGNATURE + key.sign(body).hex().encode() + b'"}'


def _is_signed(line: bytes, key: Ed25519PublicKey) -> bool:
    body, _, rest = line.rpartition(_SIGNATURE)
    try:
        key.verify(bytes.fromhex(rest.removesuffix(b'"}').decode()), body)
    except (InvalidSignature, ValueError):
        return False
    return True
