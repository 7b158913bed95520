"""A memory as the GGUF adapter that llama.cpp and Ollama load."""

import re
from pathlib import Path

import gguf

from unsee.errors import InputError
from unsee.models.adapter import Adapter
from unsee.models.checkpoint import load_config
from unsee.models.source import Source

_ARCHITECTURES = {
    "llama": "llama",
    "mistral": "llama",
    "qwen2": "qwen2",
    "qwen3": "qwen3",
    "qwen2_vl_text": "qwen2vl",
    "qwen2_5_vl_text": "qwen2vl",
    "qwen3_vl_text": "qwen3vl",
}
"""llama.cpp's name for each `model_type` of a language model."""
# llama.cpp reorders the rows of some attention matrices. It leaves this one, which every memory changes, as it is.
_MLP_OUTPUT = re.compile(r"\.layers\.(\d+)\.mlp\.down_proj$")


def architecture_of(source: Source) -> str:
    if (kind := load_config(source).get_text_config().model_type) not in _ARCHITECTURES:
        raise InputError(f"unsee writes no GGUF adapter for a {kind} model, only for {', '.join(_ARCHITECTURES)}.")
    return _ARCHITECTURES[kind]


def tensor_name(layer: str) -> str:
    if (found := _MLP_OUTPUT.search(layer)) is None:
        raise InputError(f"unsee writes no GGUF adapter for a memory that changes {layer}.")
    return f"blk.{found[1]}.ffn_down.weight"


def write_gguf(adapter: Adapter, architecture: str, path: Path) -> None:
    writer = gguf.GGUFWriter(path, architecture)
    writer.add_type(gguf.GGUFType.ADAPTER)
    writer.add_string(gguf.Keys.Adapter.TYPE, "lora")
    writer.add_float32(gguf.Keys.Adapter.LORA_ALPHA, adapter.rank)
    for layer, down, up in adapter.padded():
        writer.add_tensor(f"{tensor_name(layer)}.lora_a", down.numpy())
        writer.add_tensor(f"{tensor_name(layer)}.lora_b", up.numpy())
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def write_folder(adapter: Adapter, source: Source, folder: Path) -> None:
    write_gguf(adapter, architecture_of(source), folder / "memory.gguf")
    projector = "FROM ./mmproj.gguf\n" * (source.kind == "generative")
    (folder / "Modelfile").write_text(f"FROM ./release-Q8_0.gguf\n{projector}ADAPTER ./memory.gguf\n")
