"""Whether a GGUF file was made from the current release. One of the original, or of an earlier release, would leak."""

from datetime import datetime
from functools import lru_cache
from pathlib import Path
from threading import Lock

import gguf
import torch
from safetensors import safe_open
from torch import Tensor

from unsee.errors import InputError
from unsee.memory import WeightMemory, read_weights
from unsee.models.shards import Shards
from unsee.storage import layout
from unsee.storage.manifest import Manifest
from unsee.storage.store import Store
from unsee.workflows.export.llama_cpp import tensor_name

_MOST_ERROR = 0.5  # of a matrix's norm; rounding to 4 bits leaves about 0.08
_MOST_KNOWN = 0.5  # of a memory, of which the release has 0 and the original 1
_one_at_a_time, _problems = Lock(), dict[object, str | None]()


def check_gguf(path: Path, store: Store, manifest: Manifest) -> None:
    """A file is read once, however many replicas start from it."""
    written = path.stat().st_mtime
    with _one_at_a_time:
        if (state := (path, written, manifest.edition)) not in _problems:
            _problems[state] = _wrong_weights(path, store, manifest) or _too_old(written, store, manifest)
    if problem := _problems[state]:
        raise InputError(f"{path} {problem}. Convert {store.release} again.")


def _too_old(written: float, store: Store, manifest: Manifest) -> str | None:
    """An erased concept has no memory to look for, so this is what shows a file that may still know it."""
    released = next(entry.time for entry, _ in store.ledger.entries() if entry.release == manifest.release)
    return "is older than the release" if written < datetime.fromisoformat(released).timestamp() else None


def _wrong_weights(path: Path, store: Store, manifest: Manifest) -> str | None:
    """Rounding errors are unrelated to a memory, so the difference from the release has next to none of one."""
    try:
        tensors = {tensor.name: tensor for tensor in gguf.GGUFReader(path).tensors}
    except (ValueError, IndexError):
        return "is not a whole GGUF file"

    @lru_cache(4)
    def matrices(layer: str) -> tuple[Tensor, Tensor]:
        """The file's, which is empty if it has none, and the release's."""
        tensor = tensors.get(tensor_name(layer))
        built = torch.tensor(gguf.dequantize(tensor.data, tensor.tensor_type) if tensor else [])
        return built, _weight(store.release, layer)

    vault = store.vault(manifest)
    for concept_id, record in store.records(manifest).items():
        content = vault.get(layout.plain_memory(concept_id, manifest.edition, record))
        layer, left, right = _largest_change(read_weights(content, manifest.release, manifest.original.digest))
        built, exact = matrices(layer)
        is_alike = built.shape == exact.shape
        if is_alike and (left.T @ (built - exact) * right).sum() > _MOST_KNOWN * _squared_norm(left, right):
            return "still knows a forgotten concept: it was made from the original or from an earlier release"
        if not is_alike or (built - exact).norm() > _MOST_ERROR * exact.norm():
            return "holds another model than the release, or only a part of it"
    return None


def _largest_change(memory: WeightMemory) -> tuple[str, Tensor, Tensor]:
    layer, (left, right) = max(memory.adapter.factors.items(), key=lambda item: _squared_norm(*item[1]))
    return layer, left, right


def _squared_norm(left: Tensor, right: Tensor) -> float:
    return float(((left.T @ left) * (right @ right.T)).sum())


def _weight(release: Path, layer: str) -> Tensor:
    key = Shards(release).key_of(f"{layer}.weight")
    for path in release.glob("*.safetensors"):
        with safe_open(path, "pt") as file:
            if key in file.keys():  # noqa: SIM118
                return file.get_tensor(key).float()
    raise InputError(f"{release} has no {layer}. Restore it.")
