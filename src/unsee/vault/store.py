"""The one door to stored secrets. Callers pass bytes, and know nothing of how they are kept."""

import re
from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple

from unsee.errors import InputError
from unsee.files import digest_bytes, write_atomically

_HEADER = b"unsee-vault 1\n"
_DIGEST_LENGTH = 64


class Entry(NamedTuple):
    """Both parts are made by unsee, such as a concept's id and `memory-<digest>`; never by a user."""

    owner: str
    item: str


class Vault:
    """Files with a checksum. They are not encrypted: whoever can read the folder holds every memory."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def put(self, entry: Entry, content: bytes) -> None:
        self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        write_atomically(self._path(entry), _HEADER + digest_bytes(content).encode() + content)

    def get(self, entry: Entry) -> bytes:
        path = self._path(entry)
        if not path.is_file():
            raise InputError(f"{path} is missing from the vault. Restore it from a backup.")
        stored = path.read_bytes()
        checked = stored.removeprefix(_HEADER)
        checksum, content = checked[:_DIGEST_LENGTH], checked[_DIGEST_LENGTH:]
        if not stored.startswith(_HEADER) or checksum != digest_bytes(content).encode():
            raise InputError(f"{path} is damaged, or was written by a newer unsee. Restore it from a backup.")
        return content

    def __contains__(self, entry: Entry) -> bool:
        return self._path(entry).is_file()

    def entries(self) -> list[Entry]:
        found = (Entry(path.parent.name, path.name) for path in self._folder.glob("*/*"))
        return sorted(entry for entry in found if _is_valid(entry))

    def keep_only(self, entries: Collection[Entry]) -> None:
        for entry in set(self.entries()) - set(entries):
            self._path(entry).unlink()
        for leftover in self._folder.glob("*/.*.partial"):
            leftover.unlink()
        for folder in self._folder.glob("*/"):
            if not any(folder.iterdir()):
                folder.rmdir()

    def _path(self, entry: Entry) -> Path:
        if not _is_valid(entry):
            raise InputError(f"The workspace refers to {entry.owner}/{entry.item}, which is no vault entry.")
        return self._folder / entry.owner / entry.item


def _is_valid(entry: Entry) -> bool:
    return all(re.fullmatch("[a-z0-9][a-z0-9-]*", part) for part in entry)
