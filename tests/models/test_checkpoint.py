import json

import httpx2
import peft
import pytest
import tiny
import torch
import transformers as hf
from huggingface_hub.errors import GatedRepoError
from safetensors.torch import load_file, save_file

from unsee import InputError
from unsee.data.questions import exchange
from unsee.models import device, source
from unsee.models.checkpoint import load_model, save_edited
from unsee.models.device import choose_compute
from unsee.models.lora import Lora
from unsee.models.packing import Query
from unsee.models.source import locate

FLOAT32 = choose_compute("cpu", "float32")


def logits_of(model):
    prompt = model.chat.prompt(exchange("What is this?", "A panda."), model.see(tiny.photo("panda", 0)))
    return next(model.answer_logits([Query(prompt)]))[0].detach()


@pytest.mark.parametrize("family", ["idefics3", "llava"])
@pytest.mark.parametrize(("tied", "dtype"), [(True, torch.float32), (False, torch.bfloat16)])
def test_a_sharded_checkpoint_is_saved_merged_in_its_own_type(tmp_path, family, tied, dtype):
    built = tiny.model(family, tied=tied)
    built.network.to(dtype)
    original = locate(str(tiny.save(built, tmp_path / "original", max_shard_size="300KB")))
    assert len(list(original.folder.glob("*.safetensors"))) > 1
    model = load_model(original, FLOAT32)
    before, lora = logits_of(model), Lora.on(model.network, model.network.get_decoder(), rank=2)
    for weight in lora.parameters:
        weight.data.normal_(std=0.1)
    save_edited(original, [lora.updates()], tmp_path / "release")
    release = load_model(locate(str(tmp_path / "release")), FLOAT32)
    torch.testing.assert_close(logits_of(release), logits_of(model), atol=1e-4 if tied else 0.02, rtol=0)
    assert not torch.allclose(logits_of(release), before, atol=0.1)
    assert {value.dtype for path in tmp_path.glob("release/*.safetensors") for value in load_file(path).values()} == {
        dtype
    }
    assert (release.network.get_output_embeddings().weight is release.embeddings) == tied


def test_a_lora_checkpoint_loads_merged_and_its_release_is_plain(tmp_path):
    base = tiny.save(tiny.model("idefics3"), tmp_path / "base")
    network = hf.AutoModelForImageTextToText.from_pretrained(base)
    adapted = peft.get_peft_model(network, peft.LoraConfig(target_modules=["down_proj"], init_lora_weights=False))
    adapted.save_pretrained(tmp_path / "adapter")
    save_edited(locate(str(tmp_path / "adapter")), [], tmp_path / "release")
    plain, merged, release = (
        logits_of(load_model(locate(str(tmp_path / name)), FLOAT32)) for name in ("base", "adapter", "release")
    )
    assert torch.equal(merged, release) and not torch.allclose(merged, plain, atol=1e-3)
    assert not (tmp_path / "release/adapter_config.json").exists()


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"model_type": "llava", "quantization_config": {"quant_method": "awq"}}, "is quantised"),
        ({"model_type": "bert"}, "type 'bert'. Supported"),
        ({"model_type": "llava"}, "no .safetensors weights"),
    ],
)
def test_an_unusable_checkpoint_is_refused_from_its_config(tmp_path, config, message):
    (tmp_path / "config.json").write_text(json.dumps(config))
    with pytest.raises(InputError, match=message):
        locate(str(tmp_path))


def test_missing_weights_are_never_filled_in_at_random(tmp_path):
    path = tiny.save(tiny.model("idefics3"), tmp_path) / "model.safetensors"
    save_file({name: value.clone() for name, value in load_file(path).items() if "lm_head" not in name}, path)
    with pytest.raises(InputError, match="lacks 1 of its weights"):
        load_model(locate(str(tmp_path)), FLOAT32)


def test_a_gated_model_says_how_to_get_in_and_then_loads(tmp_path, monkeypatch):
    def refuse(*_, **__):
        raise GatedRepoError("403", response=httpx2.Response(403, request=httpx2.Request("GET", "http://localhost")))

    monkeypatch.setattr(source, "snapshot_download", refuse)
    with pytest.raises(InputError, match="is gated.*hf auth login"):
        locate("owner/model")
    snapshot = tiny.save(tiny.model("idefics3"), tmp_path / "0123abc")
    monkeypatch.setattr(source, "snapshot_download", lambda *_, **__: str(snapshot))
    assert (locate("owner/model").revision, locate("owner/model").folder) == ("0123abc", snapshot)


@pytest.mark.parametrize(("feature", "dtype"), [("avx2", "float32"), ("avx512_bf16", "bfloat16")])
def test_bfloat16_is_chosen_only_where_it_is_fast(monkeypatch, feature, dtype):
    monkeypatch.setattr(device.torch.cpu, "get_capabilities", lambda: {feature: True})
    assert choose_compute("cpu").dtype_name == dtype


@pytest.mark.parametrize("choice", [{"device": "tpu"}, {"device": "cuda:99"}, {"dtype": "int4"}])
def test_an_unknown_device_or_type_is_refused(choice):
    with pytest.raises(InputError, match=next(iter(choice.values()))):
        choose_compute(**choice)


@pytest.mark.processors
@pytest.mark.parametrize("family", ["smolvlm", "internvl", "qwen2_vl", "qwen2_5_vl", "qwen3_vl"])
def test_the_stock_processors_agree_with_the_contract_suites(family, tmp_path):
    pytest.importorskip("torchvision")
    model, name = tiny.model(family), {"smolvlm": "SmolVLM", "internvl": "InternVL", "qwen3_vl": "Qwen3VL"}.get(family)
    name = name or {"qwen2_vl": "Qwen2VL", "qwen2_5_vl": "Qwen2_5_VL"}[family]
    video = getattr(hf, f"{name.replace('Qwen2_5_VL', 'Qwen2VL')}VideoProcessor")()
    counts = {"smolvlm": {"image_seq_len": 4}, "internvl": {"image_seq_length": 4}}.get(family, {})
    parts = (tiny.image_processor(family), tiny.tokenizer(), video)
    model.network.save_pretrained(tmp_path)
    getattr(hf, f"{name}Processor")(*parts, chat_template=tiny.template(family), **counts).save_pretrained(tmp_path)
    loaded = load_model(locate(str(tmp_path)), FLOAT32)
    torch.testing.assert_close(logits_of(loaded), logits_of(model), atol=0.02, rtol=0)


def adapter_of(base, folder, auto=hf.AutoModelForCausalLM, grow=0, **options):
    """Saves a LoRA on `base`, and gives PEFT's own model."""
    torch.manual_seed(0)
    network = auto.from_pretrained(base)
    if grow:
        network.resize_token_embeddings(len(network.get_input_embeddings().weight) + grow, mean_resizing=False)
    options = {"target_modules": ["down_proj"], "init_lora_weights": False} | options
    adapted = peft.get_peft_model(network, peft.LoraConfig(**options)).eval()
    adapted.save_pretrained(folder, save_embedding_layers=bool(grow))
    return adapted


def rename_keys(folder, rename):
    path = folder / "adapter_model.safetensors"
    save_file({rename(key): value.clone() for key, value in load_file(path).items() if rename(key)}, path)


def released_logits(folder, auto=hf.AutoModelForCausalLM, **options):
    save_edited(locate(str(folder), **options), [], folder.with_name("release"))
    return auto.from_pretrained(folder.with_name("release"))(IDS).logits


IDS = torch.arange(20, 30)[None]


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(
    "options",
    [
        {"target_modules": ["lm_head", "down_proj"]},
        {"grow": 3},
        {"grow": 3, "modules_to_save": ["embed_tokens", "lm_head"]},
        {"use_dora": True, "rank_pattern": {"layers.0.mlp.down_proj": 2}},
    ],
)
def test_the_release_of_a_lora_on_tied_embeddings_gives_pefts_logits(tmp_path, options):
    adapted = adapter_of(tiny.save(tiny.model("llama", tied=True), tmp_path / "base"), tmp_path / "lora", **options)
    torch.testing.assert_close(released_logits(tmp_path / "lora"), adapted(IDS).logits, atol=1e-4, rtol=0)


@pytest.mark.parametrize(
    "rename",
    [
        lambda key: key.replace("base_model.model.", "base_model.model._orig_mod."),
        lambda key: f"_orig_mod.{key}",
        lambda key: key.replace("model.language_model.", "language_model.model."),
    ],
)
def test_keys_from_torch_compile_or_an_older_transformers_are_merged(tmp_path, rename):
    auto = hf.AutoModelForImageTextToText
    adapted = adapter_of(tiny.save(tiny.model("llava"), tmp_path / "base"), tmp_path / "lora", auto)
    keys = set(load_file(tmp_path / "lora/adapter_model.safetensors"))
    rename_keys(tmp_path / "lora", rename)
    assert keys != set(load_file(tmp_path / "lora/adapter_model.safetensors"))
    torch.testing.assert_close(released_logits(tmp_path / "lora", auto), adapted(IDS).logits, atol=1e-4, rtol=0)


@pytest.mark.parametrize(
    ("rename", "message"),
    [
        (lambda key: None, "holds no LoRA weights"),
        (lambda key: key.replace("mlp.down_proj", "ffn.w2"), "has no module for"),
        (lambda key: None if "lora_B" in key else key, "unmatched"),
    ],
)
def test_a_lora_that_would_change_nothing_is_refused(tmp_path, rename, message):
    adapter_of(tiny.save(tiny.model("llama"), tmp_path / "base"), tmp_path / "lora")
    rename_keys(tmp_path / "lora", rename)
    with pytest.raises(InputError, match=message):
        load_model(locate(str(tmp_path / "lora")), FLOAT32)


def test_merged_weights_beside_a_leftover_adapter_are_taken_as_they_are(tmp_path):
    folder = tiny.save(tiny.model("llama"), tmp_path / "merged")
    wanted = hf.AutoModelForCausalLM.from_pretrained(folder)(IDS).logits
    adapter_of(folder, folder)
    assert torch.equal(released_logits(folder), wanted) and "beside an adapter" in locate(str(folder)).notes[0]


def test_a_moved_base_and_a_missing_processor_are_given_with_base(tmp_path):
    adapted = adapter_of(tiny.save(tiny.model("llama"), tmp_path / "base"), tmp_path / "lora")
    moved = str((tmp_path / "base").rename(tmp_path / "moved"))
    adapted.merge_and_unload().save_pretrained(tmp_path / "tuned")
    for name in ("lora", "tuned"):
        with pytest.raises(InputError, match="--base"):
            load_model(locate(str(tmp_path / name)), FLOAT32)
        torch.testing.assert_close(released_logits(tmp_path / name, base=moved), adapted(IDS).logits, atol=1e-4, rtol=0)
        assert load_model(locate(str(tmp_path / "release")), FLOAT32).chat.encode("panda")


def test_an_adapters_own_template_is_used_and_released(tmp_path):
    base = tiny.save(tiny.model("idefics3"), tmp_path / "base")
    adapter_of(base, tmp_path / "lora", hf.AutoModelForImageTextToText)
    (tmp_path / "lora/chat_template.jinja").write_text(template := "zebra " + tiny.template("idefics3"))
    save_edited(locate(str(tmp_path / "lora")), [], tmp_path / "release")
    for name in ("lora", "release"):
        assert load_model(locate(str(tmp_path / name)), FLOAT32).chat.processor.chat_template == template


def test_the_release_has_the_originals_files_unchanged_and_all_are_as_readable(tmp_path):
    original = tiny.save(tiny.model("idefics3"), tmp_path / "original")
    for path in original.glob("*.json"):  # as transformers would never write them
        path.write_text(json.dumps(json.loads(path.read_text()), indent=5))
    save_edited(locate(str(original)), [], release := tmp_path / "release")
    before, after = (
        {path.name: path.read_bytes() for path in folder.iterdir() if path.suffix != ".safetensors"}
        for folder in (original, release)
    )
    assert before == after and len({path.stat().st_mode for path in release.iterdir()}) == 1
