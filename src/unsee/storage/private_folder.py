"""The only place where a server puts decrypted memories. It lies outside the workspace, and so outside its backups."""

import os
import shutil
import tempfile
from pathlib import Path

_PREFIX, _ADAPTERS = "unsee-engine-", "adapters"


class PrivateFolder:
    """Its owner's alone. A file in the workspace says where it is, so that `erase` finds it."""

    def __init__(self, workspace: Path) -> None:
        self.path = Path(tempfile.mkdtemp(prefix=_PREFIX))
        self.adapters, self.pointer = self.path / _ADAPTERS, workspace / f".{self.path.name}"
        self.pointer.write_bytes(bytes(self.path))


def clear_adapters(workspace: Path) -> None:
    """Of every server on this workspace, running or not."""
    for pointer in workspace.glob(f".{_PREFIX}*"):
        try:
            folder = Path(os.fsdecode(pointer.read_bytes()))
        except FileNotFoundError:  # its server has just ended
            continue
        if f".{folder.name}" == pointer.name:
            shutil.rmtree(folder / _ADAPTERS, ignore_errors=True)
