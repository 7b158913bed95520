"""`vllm serve`. It takes one LoRA a request, so each set of memories is joined into one, and loaded when first used."""

import hmac
import json
import secrets
import shutil
from collections import OrderedDict
from threading import Event, Lock
from typing import Any

from unsee.models.source import saved_at
from unsee.models.streaming import Sampling
from unsee.server.faults import callers_fault
from unsee.server.proxy.memories import Granted, MemorySet
from unsee.server.proxy.replica import Caller, EngineSetup, Replica, Slot
from unsee.storage.manifest import Manifest
from unsee.workflows.export.adapters import VLLM_RANKS, save_lora, vllm_rank

_RELEASE = "release"
_SPARE_ADAPTERS, _LEAST_RANK, _LEAST_TOP_P = 32, 64, 1e-6
_ENVIRONMENT = {"VLLM_ALLOW_RUNTIME_LORA_UPDATING": "1", "VLLM_MAX_STOP_STRINGS": "16", "VLLM_LOGGING_LEVEL": "WARNING"}


class VllmReplica(Replica):
    def __init__(self, setup: EngineSetup, edition: str) -> None:
        super().__init__(setup, edition)
        self._rank, self._most_adapters = 0, len(self.slots) + _SPARE_ADAPTERS
        self._loading, self._names = Lock(), OrderedDict[MemorySet, str]()
        self._secret = secrets.token_bytes(32)

    def start(self, command: list[str], granted: Granted, cancelled: Event) -> None:
        setup, store = self.setup, self.setup.store
        store.check_release(saved_at(store.release).digest(), granted.manifest.release)
        self._rank = self._rank_for(granted)
        flags = {
            "--uds": self.process.socket,
            "--served-model-name": _RELEASE,
            "--max-model-len": setup.context,
            "--max-lora-rank": self._rank,
            "--max-loras": len(self.slots),
            "--max-cpu-loras": self._most_adapters,
            "--generation-config": "vllm",  # or the checkpoint's own sampling would be the default
            "--uvicorn-log-level": "warning",
        }
        flags |= {"--limit-mm-per-prompt": json.dumps({"image": setup.limits.photos})} if setup.chat.family.sees else {}
        at, words = command.index("serve") + 1, [str(word) for pair in flags.items() for word in pair]
        whole = [*command[:at], str(store.release), *command[at:], "--enable-lora", *words]
        self.process.start(whole, _ENVIRONMENT, cancelled)

    def lacks(self, granted: Granted) -> bool:
        return self._rank < self._rank_for(granted)

    def takes(self, manifest: Manifest, memories: MemorySet) -> bool:
        rank = self.setup.reader.rank(manifest, memories)
        with callers_fault("memories"):
            return vllm_rank(rank) <= self._rank

    def fields(self, manifest: Manifest, caller: Caller, slot: Slot, style: Sampling) -> dict[str, Any]:
        model = self._loaded(manifest, caller.memories) if caller.memories else _RELEASE
        return {
            "model": model,
            "cache_salt": hmac.digest(self._secret, json.dumps([caller.key, model]).encode(), "sha256").hex(),
            "top_p": max(style.top_p, _LEAST_TOP_P),
            "seed": style.seed,
            "mm_processor_kwargs": self.setup.chat.family.untiled or None,
        }

    def _rank_for(self, granted: Granted) -> int:
        ranks = [self.setup.reader.rank(granted.manifest, memories) for memories in granted.largest]
        return vllm_rank(min(max([_LEAST_RANK, *ranks]), VLLM_RANKS[-1]))

    def _loaded(self, manifest: Manifest, memories: MemorySet) -> str:
        """Its name, which is never used again: vLLM knows a cached prompt's adapter by the name alone."""
        with self._loading:
            name = self._names.get(memories) or secrets.token_hex(16)
            # vLLM may read a loaded adapter's files again, and `erase` clears them all.
            if not (folder := self.process.folder.adapters / name).exists():
                adapter = self.setup.reader.adapter(manifest, memories)
                with self.setup.store.steady(manifest):
                    self.concepts = self.concepts | {entry.owner for entry in memories}
                    save_lora(adapter, self.setup.chat.family.sees, folder)
            if memories not in self._names:
                try:
                    self._make_room()
                    self._post("load_lora_adapter", lora_name=name, lora_path=str(folder))
                except Exception:
                    shutil.rmtree(folder, ignore_errors=True)
                    raise
            self._names[memories] = name
            self._names.move_to_end(memories)
            return name

    def _make_room(self) -> None:
        if len(self._names) >= self._most_adapters:
            in_use = {holder.memories for slot in self.slots if (holder := slot.holder)}
            name = self._names.pop(next(memories for memories in self._names if memories not in in_use))
            shutil.rmtree(self.process.folder.adapters / name, ignore_errors=True)
            self._post("unload_lora_adapter", lora_name=name)

    def _post(self, route: str, **body: str) -> None:
        self.process.client.post(f"/v1/{route}", json=body).raise_for_status()
