"""Envelope encryption. Each owner has a key of its own, wrapped by the master key, and dies with that key."""

import hmac
import re
import secrets
from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from unsee.errors import InputError
from unsee.files import write_atomically
from unsee.storage.keys import MasterKey

_HEADER = b"unsee-vault 1\n"
_NONCE = 12
# Whatever else lies in the vault is the user's, and is never deleted.
_OWNER = re.compile(r"shared|protection|run-(?:first)?|(?:(?:run|report|reason|request)-)?[0-9a-f]{12,64}")
_FILE = re.compile(r"\.?(?:key-[0-9a-f]{16}|[a-z]+-[0-9a-f]{32})(?:\.\d+\.partial)?")


class Entry(NamedTuple):
    """Both parts are made by unsee, such as a concept's id and `memory-<edition>`; never by a user."""

    owner: str
    item: str


class Vault:
    def __init__(self, folder: Path, master: MasterKey) -> None:
        self._folder, self.master = folder, master

    def put(self, entry: Entry, content: bytes) -> None:
        if not (path := self._key_path(entry.owner, self.master)).exists():
            self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            write_atomically(path, _sealed(self.master.secret, secrets.token_bytes(64), entry.owner), private=True)
        key = self._key(entry.owner)
        write_atomically(self._path(entry, key), _sealed(key[:32], content, "/".join(entry)), private=True)

    def get(self, entry: Entry) -> bytes:
        key = self._key(entry.owner)
        return _opened(key[:32], self._path(entry, key), "/".join(entry), entry.item.partition("-")[0])

    def __contains__(self, entry: Entry) -> bool:
        return self._key_path(entry.owner, self.master).exists() and self._path(entry, self._key(entry.owner)).exists()

    def keep_only(self, owner: str, items: Collection[str]) -> None:
        key = self._key(owner)
        wanted = {self._key_path(owner, self.master), *(self._path(Entry(owner, item), key) for item in items)}
        for path in set(_files_in(self._folder / owner)) - wanted:
            path.unlink()

    def wrap_for(self, owner: str, master: MasterKey) -> None:
        """Let another master key open this owner too. No item is encrypted again."""
        write_atomically(self._key_path(owner, master), _sealed(master.secret, self._key(owner), owner), private=True)

    def _key(self, owner: str) -> bytes:
        """Half encrypts the items, and half hides their names."""
        return _opened(self.master.secret, self._key_path(owner, self.master), owner, "key")

    def _key_path(self, owner: str, master: MasterKey) -> Path:
        if not re.fullmatch("[a-z0-9][a-z0-9-]*", owner):
            raise InputError(f"The workspace refers to {owner!r}, which is no vault entry.")
        return self._folder / owner / f"key-{master.id}"

    def _path(self, entry: Entry, key: bytes) -> Path:
        # A name may hold a photo's digest, by which anyone who has the photo could tell the concept.
        hidden = hmac.digest(key[32:], entry.item.encode(), "sha256").hex()[:32]
        return self._folder / entry.owner / f"{entry.item.partition('-')[0]}-{hidden}"


def destroy_others(folder: Path, owners: Collection[str], master_id: str | None) -> None:
    """Every other owner goes, and every wrapping by another master key. This needs no key."""
    for place in (place for place in folder.glob("*/") if _OWNER.fullmatch(place.name)):
        for path in sorted(_files_in(place), key=lambda path: not path.name.startswith("key-")):
            is_old_key = master_id and path.name.startswith("key-") and path.name != f"key-{master_id}"
            if place.name not in owners or is_old_key:
                path.unlink()
        if place.name not in owners and not any(place.iterdir()):
            place.rmdir()


def is_vault(folder: Path) -> bool:
    """Whether it holds nothing but what a vault does."""
    return folder.is_dir() and all(place.is_dir() and _OWNER.fullmatch(place.name) for place in folder.glob("[!.]*"))


def _files_in(place: Path) -> list[Path]:
    return [path for path in place.iterdir() if _FILE.fullmatch(path.name) and path.is_file()]


def _sealed(key: bytes, content: bytes, place: str) -> bytes:
    """`place` is authenticated too, so that a file opens under its own owner and name alone."""
    nonce = secrets.token_bytes(_NONCE)
    return _HEADER + nonce + AESGCM(key).encrypt(nonce, content, _HEADER + place.encode())


def _opened(key: bytes, path: Path, place: str, what: str) -> bytes:
    try:
        stored = path.read_bytes()
        header, nonce, body = stored[: len(_HEADER)], stored[len(_HEADER) :][:_NONCE], stored[len(_HEADER) + _NONCE :]
        return AESGCM(key).decrypt(nonce, body, header + place.encode())
    except FileNotFoundError:
        raise InputError(f"A {what} is missing from the vault: {path}. Restore it from a backup.") from None
    except (InvalidTag, ValueError):
        raise InputError(
            f"A {what} in the vault is damaged, out of its place, or from a newer unsee: {path}. "
            "Restore it from a backup."
        ) from None
