"""What the replicas check and keep, with no engine running."""

import os
import shutil
from pathlib import Path
from types import SimpleNamespace

import gguf
import pytest
import safetensors.torch
import tiny

from unsee import InputError, Workspace
from unsee.data.photos import Photo
from unsee.models.checkpoint import load_chat
from unsee.models.device import choose_compute
from unsee.models.source import saved_at
from unsee.models.streaming import Sampling
from unsee.server.access import AccessControl
from unsee.server.limits import Limits
from unsee.server.proxy import vllm
from unsee.server.proxy.choice import MemoryChoice
from unsee.server.proxy.gguf_check import check_gguf
from unsee.server.proxy.llama_cpp import LlamaCppReplica
from unsee.server.proxy.memories import MemoryReader
from unsee.server.proxy.replica import Caller, EngineSetup
from unsee.server.service import ChatTask, Job


def converted(checkpoint, path, scale=1):
    """The matrices that the check reads, rounded to 4 bits."""
    writer, kind = gguf.GGUFWriter(path, "llama"), gguf.GGMLQuantizationType.Q4_0
    weights = safetensors.torch.load_file(checkpoint / "model.safetensors")
    for number, name in enumerate(sorted(name for name in weights if name.endswith("mlp.down_proj.weight"))):
        rounded = gguf.quantize(scale * weights[name].numpy(), kind)
        writer.add_tensor(f"blk.{number}.ffn_down.weight", rounded, raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def test_only_a_gguf_of_the_current_release_is_served(released, original, tmp_path):
    store = released._store
    check_gguf(own := converted(store.release, tmp_path / "own.gguf"), store, manifest := store.opened())
    with pytest.raises(InputError, match="still knows a forgotten concept"):
        check_gguf(converted(original, tmp_path / "original.gguf"), store, manifest)
    with pytest.raises(InputError, match="another model"):
        check_gguf(converted(store.release, tmp_path / "other.gguf", 2), store, manifest)
    os.utime(own, (0, 0))
    with pytest.raises(InputError, match="older than the release"):
        check_gguf(own, store, manifest)


def test_memory_tokens_are_refused_before_an_engine_starts(tmp_path, monkeypatch):
    shutil.unpack_archive(Path(__file__).parents[1] / "saved/version-1.zip", tmp_path)
    monkeypatch.setenv("UNSEE_KEY_FILE", str(tmp_path / "test.key"))
    with pytest.raises(InputError, match="memories are tokens"):
        Workspace(tmp_path / "generative").serve(port=0, engine="vllm", engine_command="false serve")
    with pytest.raises(InputError, match="llama.cpp cannot load"):
        Workspace(tmp_path / "generative").export("koala", format="gguf", out=tmp_path / "out")


def setup_of(workspace, **limits):
    store = workspace._store
    reader, chat = MemoryReader(AccessControl(store, False)), load_chat(saved_at(store.release))
    return EngineSetup(store, reader, SimpleNamespace(), Limits(**limits), chat)


def test_llama_cpp_is_told_every_scale_and_keeps_a_prompt_for_its_own_caller_alone(released):
    (replica := LlamaCppReplica(setup_of(released), "")).process.stop()
    replica._ids, slot = {"panda": 0, "koala": 1}, replica.slots[0]
    slot.cached_for = Caller("studio", frozenset(["koala"]))
    callers = [slot.cached_for, Caller("rival", frozenset(["koala"])), Caller("studio", frozenset())]
    sent = [replica.fields(None, caller, slot, Sampling(1)) for caller in callers]
    assert [fields["cache_prompt"] for fields in sent] == [True, False, False]
    assert [[each["scale"] for each in fields["lora"]] for fields in sent] == [[0, 1], [0, 1], [0, 0]]


def test_an_edit_stays_out_where_the_photo_is_of_something_else(released):
    released.edit("panda", rename="zebra", config={"edit_steps": 2}, accept_missed=True)
    access = AccessControl(released._store, False).access(key := released.grant("studio", "panda").key)
    choice = MemoryChoice(released._store, choose_compute("cpu", "float32"))

    def is_edited(*names):
        task = ChatTask([], [[Photo.of(tiny.photo(name, 50)) for name in names]], Sampling(1))
        (entry,) = choice.chosen(Job("", key, "all", task, None, None), "What is this?", access)
        return setup_of(released).reader.read(access.manifest, entry).is_edited

    assert is_edited("panda") and is_edited() and not is_edited("llama")


def test_vllm_unloads_the_oldest_adapter_that_no_request_holds(released, monkeypatch):
    monkeypatch.setattr(vllm, "_SPARE_ADAPTERS", 0)
    released.grant("both", ["panda", "koala"])
    replica, posted = vllm.VllmReplica(setup_of(released, batch=2), ""), []
    granted = replica.setup.reader.granted()
    replica._post = lambda route, lora_name, **_: posted.append((route, lora_name))
    callers = [Caller("key", frozenset(own)) for own in (*([entry] for entry in granted.memories), granted.memories)]
    replica.slots[0].holder = callers[0]
    try:
        held, idle, new = (replica.fields(granted.manifest, c, replica.slots[1], Sampling(1))["model"] for c in callers)
        assert posted[2:] == [("unload_lora_adapter", idle), ("load_lora_adapter", new)]
        assert {path.name for path in replica.process.folder.adapters.iterdir()} == {held, new}
    finally:
        replica.process.stop()
