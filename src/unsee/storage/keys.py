"""The master keys. They live in one file outside every workspace, and each workspace uses one of them."""

import os
import re
import secrets
import warnings
from pathlib import Path
from typing import NamedTuple

from filelock import FileLock
from platformdirs import user_config_path
from pydantic import Field

from unsee.errors import InputError, NewKeyWarning
from unsee.files import digest_bytes, write_atomically
from unsee.records import Record


class MasterKey(NamedTuple):
    secret: bytes

    @property
    def id(self) -> str:
        return digest_bytes(b"unsee master key" + self.secret)[:16]


class _KeyFile(Record):
    keys: dict[str, str] = Field(min_length=1)
    """Secrets in hex by id, the newest last."""


def key_file() -> Path:
    return Path(os.environ.get("UNSEE_KEY_FILE") or user_config_path("unsee") / "master.key").expanduser()


def master_key(key_id: str) -> MasterKey:
    if not key_file().is_file():
        raise InputError(
            f"The master key is missing: there is no {key_file()}. Point UNSEE_KEY_FILE at it or at its backup. "
            "Without it the memories cannot be recovered; the release still works."
        )
    if (key := _read().get(key_id)) is None:
        raise InputError(
            f"Wrong master key: this workspace needs the key {key_id}, which is not in {key_file()}. "
            "Point UNSEE_KEY_FILE at the file that it was made with, or last rotated to."
        )
    return key


def newest_key(*, fresh: bool = False) -> MasterKey:
    """Made on first use. A `fresh` one joins the others, which other workspaces may still need."""
    path = key_file()
    if path.is_file() and not fresh:
        return list(_read().values())[-1]
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with FileLock(f"{path}.lock"):
        keys = list(_read().values()) if path.is_file() else []
        if fresh or not keys:
            keys.append(MasterKey(secrets.token_bytes(32)))
            content = _KeyFile(keys={key.id: key.secret.hex() for key in keys}).to_bytes()
            write_atomically(path.resolve(), content, private=True)
            advice = (
                "Losing it loses every memory. Back it up now: copy the file to a safe place, away from workspaces."
            )
            warnings.warn(f"A new master key is in {path}. {advice}", NewKeyWarning, stacklevel=2)
    return keys[-1]


def _read() -> dict[str, MasterKey]:
    stored = _KeyFile.from_bytes(key_file().read_bytes(), f"The master key file {key_file()}").keys
    if not all(re.fullmatch("[0-9a-fA-F]{64}", secret) for secret in stored.values()):
        raise InputError(f"The master key file {key_file()} is damaged. Restore it from its backup.")
    return {key.id: key for key in (MasterKey(bytes.fromhex(secret)) for secret in stored.values())}
