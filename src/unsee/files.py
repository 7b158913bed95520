"""Atomic writes, locks and digests."""

import hashlib
import os
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout
from platformdirs import user_cache_path

from unsee.errors import InputError

_MARK_WITHIN = 16 << 20


def write_atomically(path: Path, content: bytes, *, private: bool = False) -> None:
    """A reader sees the old content or the new, never a part. A `private` file is its owner's alone."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        partial.touch(0o600 if private else 0o666)
        with partial.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
        _sync(path.parent)
    finally:
        partial.unlink(missing_ok=True)


def check_replaceable(path: Path, mark: bytes) -> None:
    """A file is written over only if it holds the `mark` of one that unsee wrote."""
    if path.is_file() and not path.is_symlink():
        with path.open("rb") as file:
            if mark in file.read(_MARK_WITHIN):
                return
    if os.path.lexists(path):
        raise InputError(f"{path} is in the way, and unsee did not write it. Move it, or name another folder.")


def sync_folder(folder: Path) -> None:
    """Its files are then on the disk, and survive a power cut."""
    for path in folder.glob("*"):
        _sync(path)


def _sync(path: Path) -> None:
    if os.name == "posix":  # Windows cannot open a folder, nor sync what is open for reading
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def cache_path(name: str) -> Path:
    """In the user's cache folder, which must never be given anything that tells what was requested."""
    return user_cache_path("unsee") / name


def clear_cache() -> None:
    """It was computed from weights that knew every concept of their time, such as a detector's vector of each noun."""
    for pattern in ("*statistics-*", "*survey-*"):
        for path in user_cache_path("unsee").glob(pattern):
            path.unlink(missing_ok=True)


def write_to_cache(path: Path, content: bytes) -> None:
    with suppress(OSError):  # without a cache, the next run is only slower
        write_atomically(path, content)


def cached(name: str, make: Callable[[], bytes]) -> bytes:
    if (path := cache_path(name)).is_file():
        return path.read_bytes()
    write_to_cache(path, content := make())
    return content


@contextmanager
def locked(path: Path, patience: float = 0) -> Iterator[None]:
    """Hold the lock file, or refuse after `patience` seconds. The system frees it if the process dies."""
    lock = FileLock(path)
    try:
        lock.acquire(timeout=patience)
    except Timeout:
        raise InputError(f"Another unsee command is changing {path.parent}. Wait for it to end.") from None
    try:
        yield
    finally:
        lock.release()


def digest_bytes(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def digest_file(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def digest_files(paths: Iterable[Path]) -> str:
    """One digest over the names and contents of files, wherever their folder lies."""
    by_name = sorted(paths, key=lambda path: path.name)
    return digest_bytes("".join(f"{digest_file(path)}  {path.name}\n" for path in by_name).encode())


def read_text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise InputError(f"{path}, line {line}: not UTF-8 text. Save the file as UTF-8.") from None
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None


def check_writable(out: Path) -> None:
    try:
        out.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=out).close()
    except OSError as error:
        raise InputError(f"--out: cannot write into {out}: {error.strerror}.") from None
