"""An engine's process. It listens on a socket in a private folder, and neither outlives unsee."""

import os
import subprocess
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from threading import Event

import httpx

from unsee.errors import InputError
from unsee.storage.private_folder import PrivateFolder

# This shell leads the engine's process group. Its input ends when unsee does, even by SIGKILL.
_CLEAN_UP = 'trap "" HUP INT TERM; read _; rm -rf -- "$@"; kill -s KILL 0'
_SILENT_SECONDS, _POLL_SECONDS = 600, 0.1
_STDERR = 2


class EngineProcess:
    def __init__(self, workspace: Path) -> None:
        self.folder = PrivateFolder(workspace)
        self.socket = str(self.folder.path / "engine.sock")
        cleaner = ["sh", "-c", _CLEAN_UP, "sh", str(self.folder.path), str(self.folder.pointer)]
        self._cleaner = subprocess.Popen(cleaner, stdin=subprocess.PIPE, process_group=0)
        self._engine: subprocess.Popen[bytes] | None = None
        # A new connection costs little here, and one that is refused shows that the engine never had the request.
        limits = httpx.Limits(max_connections=None, max_keepalive_connections=0)
        transport = httpx.HTTPTransport(uds=self.socket, limits=limits)
        self.client = httpx.Client(transport=transport, base_url="http://localhost", timeout=_SILENT_SECONDS)

    @property
    def is_running(self) -> bool:
        return self._engine is not None and self._engine.poll() is None

    def start(self, command: Sequence[str], environment: Mapping[str, str], cancelled: Event) -> None:
        """Returns once it answers."""
        self._engine = subprocess.Popen(
            command,
            env=os.environ | environment,
            stdin=subprocess.DEVNULL,
            stdout=_STDERR,
            process_group=self._cleaner.pid,
        )
        while self.is_running and not cancelled.wait(_POLL_SECONDS):
            with suppress(httpx.TransportError):
                if self.client.get("/health", timeout=5).is_success:
                    return
        raise InputError(f"{command[0]} ended as it started. Its own messages, on standard error, say why.")

    def stop(self) -> None:
        self._cleaner.communicate()
        if self._engine:
            self._engine.wait()
