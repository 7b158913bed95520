"""What leaves the workspace loads without unsee, and is in the ledger."""

import base64
import io
import json
import re
from dataclasses import replace

import gguf
import pytest
import tiny
import torch
import transformers as hf
from huggingface_hub import ModelCard
from peft import PeftModel
from typer.testing import CliRunner

from unsee import InputError
from unsee.cli import app
from unsee.data.questions import exchange
from unsee.files import digest_files
from unsee.memory import TokenMemory, WeightMemory, remembering
from unsee.methods.remove.layers import edited_layers
from unsee.models.families import FAMILIES
from unsee.models.source import Source
from unsee.workflows.export import adapters, cards, llama_cpp


def by_its_card(card, release, folder, question, photo):
    """Run the card's own code, which uses stock PEFT."""
    values = {"RELEASE": str(release), "MEMORY": str(folder), "question": question, "photo": photo}
    exec(re.search(r"```python\n(.*?)```", card, re.DOTALL)[1], values)
    return values["answer"]


def test_the_release_comes_with_a_card_that_names_no_concept_unless_asked(released, tmp_path):
    words = ["export", "-w", str(released.path), "--format", "release", "--out", str(tmp_path / "out"), "--json"]
    printed, card = json.loads(CliRunner().invoke(app, words).stdout), ModelCard.load(tmp_path / "out/README.md")
    text = re.sub(r"(?i)llama[._]cpp|llama-quantize|Ollama", "", card.content)
    assert not re.search("panda|koala|llama|animal|" + re.escape(str(tmp_path.parent)), text, re.IGNORECASE)
    assert "convert_hf_to_gguf.py RELEASE --mmproj" in card.text
    assert "| concept 1: named | 6 | 0 | 6 | 0.0% | met |" in card.text and "## Limits" in card.text
    assert card.data.pipeline_tag == "image-text-to-text"
    entry = released.log().entries[-1]
    assert (entry.action, entry.memories) == ("export-release", {})
    assert entry.document == printed["digest"] == digest_files((tmp_path / "out").iterdir())
    hf.AutoModelForImageTextToText.from_pretrained(tmp_path / "out")
    released.export(format="release", out=tmp_path / "named", names=True)
    assert "It withholds: panda, koala." in (tmp_path / "named/README.md").read_text() and released.verify().verified


@pytest.mark.parametrize("concepts", [["panda"], ["koala", "panda"]])
def test_stock_peft_gives_the_same_answers(released, tmp_path, concepts):
    out = released.export(concepts, format="peft", out=tmp_path / "out").out
    assert len(released.log().entries[-1].memories) == len(concepts)
    card, answers = (out / "README.md").read_text(), {}
    for name in ("panda", "koala", "llama"):
        photo = tiny.photo(name, 50)
        answers[name] = by_its_card(card, released.path / "model", out, "What is this?", photo)
        ours = released.ask("What is this?", image=photo, memories=concepts, max_tokens=64, dtype="float32")
        assert answers[name] == ours.answer
    assert {name for name in answers if name in answers[name]} == {*concepts, "llama"}


def two_memories(model):
    """The second leaves a layer out, so that the ranks differ."""
    layers = [*edited_layers(model)]
    return WeightMemory([(f"{n}.weight", torch.randn(96, 2) / 4, torch.randn(2, 256) / 4) for n in layers + layers[1:]])


@pytest.mark.parametrize("family", FAMILIES)
def test_every_family_has_a_lora_for_peft_and_one_for_llama_cpp(family, tmp_path):
    model = tiny.model(family)
    model.network.config.save_pretrained(tmp_path)
    memory, prompt = two_memories(model), model.chat.prompt(exchange("Why?"))
    llama_cpp.write_folder(memory.adapter, Source(family, tmp_path), tmp_path)
    written = gguf.GGUFReader(tmp_path / "memory.gguf")
    tensors = {tensor.name: torch.tensor(tensor.data) for tensor in written.tensors}
    assert written.fields["general.architecture"].contents() in gguf.MODEL_ARCH_NAMES.values()
    assert written.fields["adapter.lora.alpha"].contents() == 4
    for number, (left, right) in enumerate(memory.adapter.factors.values()):
        up, down = (tensors[f"blk.{number}.ffn_down.weight.lora_{side}"] for side in "ba")
        assert len(down) == 4 and torch.allclose(up @ down, left @ right, atol=1e-6)

    wanted, plain = (model.logits(model.prefill(remembering(prompt, given), None)[1]) for given in (memory, None))
    adapters.save_lora(memory.adapter, model.family.sees, tmp_path / "peft")
    adapted = PeftModel.from_pretrained(model.network, str(tmp_path / "peft"))
    got = adapted(input_ids=torch.tensor([prompt.ids])).logits[0, -1]
    assert torch.allclose(got, wanted, atol=1e-4) and not torch.allclose(got, plain, atol=1e-2)


def test_the_folder_for_llama_cpp_has_its_commands_and_a_modelfile(released, tmp_path):
    made = released.export(["panda", "koala"], format="gguf", out=tmp_path / "out")
    assert made.files == ["Modelfile", "README.md", "memory.gguf"]
    assert released.log().entries[-1].action == "export-gguf"
    card = (made.out / "README.md").read_text()
    assert "--mmproj mmproj.gguf --lora MEMORY/memory.gguf" in card and "llama-quantize" in card
    assert "panda" not in card and b"panda" not in (made.out / "memory.gguf").read_bytes()


@pytest.mark.parametrize("family", ["llava", "llama", "qwen3"])
def test_a_lora_of_two_memories_is_exact(released, family, tmp_path):
    model = tiny.model(family)
    memory = two_memories(model)
    release, photo = tiny.save(model, tmp_path / "release"), tiny.photo("panda", 0) if model.family.sees else None
    prompt = model.chat.prompt(exchange("Why?"), photo and model.see(photo))
    wanted, plain = (next(model.generate([remembering(prompt, given)], 64)).text for given in (memory, None))
    rank = adapters.write_lora(model, memory, tmp_path / "out")
    manifest = released._store.opened().model_copy(update={"kind": "generative" if photo else "text"})
    card = cards.of_memory("peft", manifest, [], rank=rank, untiled=model.family.untiled)
    assert rank == 4 and by_its_card(card, release, tmp_path / "out", "Why?", photo) == wanted != plain


@pytest.mark.parametrize("position", ["start", "first_turn"])
@pytest.mark.parametrize("family", ["idefics3", "llava", "llama", "qwen3"])
def test_an_adapter_is_exact_in_either_position(released, family, position, tmp_path):
    model, memory = tiny.model(family), TokenMemory(torch.randn(3, 96), position)
    release, photo = tiny.save(model, tmp_path / "release"), tiny.photo("panda", 0) if model.family.sees else None
    prompt = model.chat.prompt(exchange("Why?"), photo and model.see(photo))
    wanted, plain = (next(model.generate([remembering(prompt, given)], 64)).text for given in (memory, None))
    trimmed = adapters.write_peft(model, memory, tmp_path / "out")
    manifest = released._store.opened().model_copy(update={"kind": "generative" if photo else "text"})
    card = cards.of_memory("peft", manifest, [], rank=None, trimmed=trimmed, untiled=model.family.untiled)
    assert by_its_card(card, release, tmp_path / "out", "Why?", photo) == wanted != plain


def test_what_a_format_cannot_hold_is_refused_with_the_reason(tmp_path):
    with pytest.raises(InputError, match="misplaces the photo's tokens"):
        adapters.check_peft(tiny.model("qwen2_5_vl").chat)
    with pytest.raises(InputError, match="only inside a message"):
        adapters.check_vllm(TokenMemory(torch.ones(1, 96), "start"))
    with pytest.raises(InputError, match="vLLM takes 512 at most"):
        adapters.vllm_rank(544)
    with pytest.raises(InputError, match="a memory that changes"):
        llama_cpp.tensor_name("model.layers.0.self_attn.q_proj")
    model = tiny.model("idefics3")
    # A stand-in for an architecture that treats embeddings and ids differently.
    model.network.register_forward_hook(lambda _, __, output: replace(output, logits=-output.logits))
    with pytest.raises(InputError, match="PEFT does not give what unsee gives"):
        adapters.write_peft(model, TokenMemory(torch.ones(1, 96), "first_turn"), tmp_path)


def test_the_part_for_vllm_holds_the_memorys_rows(tmp_path):
    adapters.write_vllm(memory := TokenMemory(torch.randn(2, 96), "first_turn"), "abc", torch.float32, tmp_path)
    part = json.loads((tmp_path / "content_part.json").read_text())
    rows = torch.load(io.BytesIO(base64.b64decode(part["data"])), weights_only=True)
    assert part["type"] == "prompt_embeds" and torch.equal(rows, memory.tokens)


def test_for_vllm_a_change_of_weights_is_the_same_lora(released, tmp_path):
    for_peft, for_vllm = (released.export("koala", format=kind, out=tmp_path / kind).out for kind in ("peft", "vllm"))
    assert len({(out / "adapter_model.safetensors").read_bytes() for out in (for_peft, for_vllm)}) == 1
    assert "--max-lora-rank 32 " in (for_vllm / "README.md").read_text()


@pytest.mark.parametrize(
    ("concepts", "kind", "out", "message"),
    [
        ([], "onnx", "new", "Use release, peft, vllm"),
        ([], "peft", "new", "has 2 memories"),
        (["panda"], "release", "new", "holds no memory"),
        (["panda"], "vllm", "copy/inside", "outside the workspace"),
        (["panda"], "vllm", ".", "is there already"),
    ],
)
def test_a_mistake_writes_nothing(released, tmp_path, concepts, kind, out, message):
    with pytest.raises(InputError, match=message):
        released.export(concepts, format=kind, out=tmp_path / out)
    assert [path.name for path in tmp_path.iterdir()] == ["copy"] and len(released.log().entries) == 1
