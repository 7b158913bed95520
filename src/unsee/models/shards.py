"""Edit a checkpoint file by file. A shard that holds no edited weight is neither loaded nor written."""

import json
import shutil
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from safetensors import safe_open
from safetensors.torch import load_file, save_file

from unsee.files import read_text
from unsee.models.weights import Update, edited

_INDEX = "model.safetensors.index.json"
# Parts of a module's path that torch.compile and the versions of transformers add, drop and reorder.
_WRAPPERS = {"_orig_mod", "base_model", "model", "language_model", "vision_model"}


def bare_path(name: str) -> str:
    return ".".join(part for part in name.split(".") if part not in _WRAPPERS)


class Shards:
    def __init__(self, folder: Path) -> None:
        self._folder, self._index = folder, folder / _INDEX
        self._is_split = self._index.is_file() and not (folder / "model.safetensors").is_file()
        names = (
            {*json.loads(read_text(self._index))["weight_map"].values()} if self._is_split else ["model.safetensors"]
        )
        self._files = sorted(Path(name).name for name in names)
        self._file_of, self._by_path, self.dtypes = dict[str, str](), dict[str, list[str]](), set[str]()
        for name in self._files:
            with safe_open(folder / name, "pt") as file:
                for key in file.keys():  # noqa: SIM118
                    self._file_of[key] = name
                    self._by_path.setdefault(bare_path(key), []).append(key)
                    self.dtypes.add(file.get_slice(key).get_dtype())

    def key_of(self, parameter: str) -> str | None:
        """Its name in the files, which transformers may have changed as it loaded them."""
        alike = self._by_path.get(bare_path(parameter), [])
        return parameter if parameter in self._file_of else alike[0] if len(alike) == 1 else None

    def write(self, stages: Sequence[Sequence[Update]], into: Path, link: bool) -> None:
        """With `link`, the other shards are hard links. That suits only files that nothing else will change."""
        into.mkdir(parents=True, exist_ok=True)
        keyed = [[(self.key_of(name) or "", left, right) for name, left, right in stage] for stage in stages]
        for name in self._files:
            own = [[(key, left, right) for key, left, right in stage if self._file_of[key] == name] for stage in keyed]
            if not any(own):
                _carry_over(self._folder / name, into / name, link)
                continue
            tensors = load_file(self._folder / name)
            for stage in own:
                tensors |= edited(tensors.__getitem__, stage)
            save_file(tensors, into / name, {"format": "pt"})
        if self._is_split:
            shutil.copyfile(self._index, into / _INDEX)


def _carry_over(source: Path, target: Path, link: bool) -> None:
    if link:
        with suppress(OSError):  # not every file system has links
            target.hardlink_to(source)
            return
    shutil.copyfile(source, target)
