"""`llama-server`. It loads adapters only as it starts, and adds up those that a request gives a scale."""

import shutil
from threading import Event
from typing import Any

from unsee.errors import InputError
from unsee.models.source import saved_at
from unsee.models.streaming import Sampling
from unsee.server.proxy.gguf_check import check_gguf
from unsee.server.proxy.memories import Granted, MemorySet
from unsee.server.proxy.replica import Caller, Replica, Slot
from unsee.storage.manifest import Manifest
from unsee.storage.vault import Entry
from unsee.workflows.export.llama_cpp import architecture_of, write_gguf

_SEEDS = 2**32 - 1  # which itself asks for a random one


class LlamaCppReplica(Replica):
    _ids: dict[Entry, int]

    def start(self, command: list[str], granted: Granted, cancelled: Event) -> None:
        setup, options = self.setup, self.setup.options
        assert options.gguf
        check_gguf(options.gguf, setup.store, granted.manifest)
        self._ids = {entry: number for number, entry in enumerate(sorted(granted.memories))}
        self.concepts = {entry.owner for entry in self._ids}
        paths = self._write_adapters(granted.manifest)
        flags = {
            "--model": options.gguf,
            "--mmproj": options.mmproj,
            "--host": self.process.socket,
            "--parallel": len(self.slots),
            "--ctx-size": len(self.slots) * setup.context,
            # Without a scale of 0, a request that names no adapter would get them all.
            "--lora-scaled": ",".join(f"{path}:0" for path in paths) or None,
            # This cache finds a prompt by its tokens alone, whichever adapters it was read with.
            "--cache-ram": 0,
        }
        words = [str(word) for pair in flags.items() if pair[1] is not None for word in pair]
        self.process.start(command + words, {"LLAMA_LOG_VERBOSITY": "1"}, cancelled)
        shutil.rmtree(self.process.folder.adapters, ignore_errors=True)
        loaded = self.process.client.get("/lora-adapters").raise_for_status().json()
        if [(each["path"], each["scale"]) for each in loaded] != [(path, 0) for path in paths]:
            raise InputError("llama-server has other adapters than unsee gave it. Take them out of --engine-command.")

    def lacks(self, granted: Granted) -> bool:
        return not self.takes(granted.manifest, granted.memories)

    def takes(self, manifest: Manifest, memories: MemorySet) -> bool:
        return memories <= self._ids.keys()

    def fields(self, manifest: Manifest, caller: Caller, slot: Slot, style: Sampling) -> dict[str, Any]:
        return {
            "lora": [{"id": number, "scale": float(entry in caller.memories)} for entry, number in self._ids.items()],
            "id_slot": slot.number,
            "cache_prompt": slot.cached_for == caller,
            # Its defaults would narrow the sampling, and take a thinking block out of the answer.
            "top_k": 0,
            "min_p": 0,
            "reasoning_format": "none",
        } | ({} if style.seed is None else {"seed": style.seed % _SEEDS})

    def _write_adapters(self, manifest: Manifest) -> list[str]:
        store, folder = self.setup.store, self.process.folder.adapters
        architecture = architecture_of(saved_at(store.release))
        folder.mkdir()
        for entry, number in self._ids.items():
            adapter = self.setup.reader.adapter(manifest, [entry])
            with store.steady(manifest):  # so that no file appears after `erase` has cleared the folder
                write_gguf(adapter, architecture, folder / f"{number}.gguf")
        return [str(folder / f"{number}.gguf") for number in self._ids.values()]
