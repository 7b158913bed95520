"""A memory in the forms that other programs load: a LoRA, or for tokens a prompt adapter or vLLM's embeddings."""

import base64
import io
import json
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from jinja2 import TemplateError
from PIL import Image

from unsee.data.questions import exchange
from unsee.errors import InputError
from unsee.memory import TokenMemory, WeightMemory, remembering
from unsee.models.adapter import Adapter
from unsee.models.chat import Chat
from unsee.models.vlm import VisionLanguageModel

VLLM_RANKS = (8, 16, 32, 64, 128, 256, 320, 512)
_QUESTION = "What is this?"
_TOLERANCE, _LORA_TOLERANCE = 0.01, 1e-4  # of the logits' spread
_TRIMMING = (
    "{{%- set conversation -%}}{template}{{%- endset -%}}"
    "{{%- if not conversation.startswith({opening}) -%}}"
    "{{{{ raise_exception('This adapter holds the start of a conversation that begins with the user.') }}}}"
    "{{%- endif -%}}{{{{ conversation[{length}:] }}}}"
)


def save_lora(adapter: Adapter, sees: bool, folder: Path) -> None:
    """In PEFT's format, which vLLM reads too."""
    from peft import LoraConfig

    tensors, rank = dict[str, torch.Tensor](), adapter.rank
    for layer, down, up in adapter.padded():
        tensors |= {f"base_model.model.{layer}.lora_A.weight": down, f"base_model.model.{layer}.lora_B.weight": up}
    config = LoraConfig(r=rank, lora_alpha=rank, target_modules=sorted(adapter.factors), inference_mode=True)
    config.task_type = None if sees else "CAUSAL_LM"
    config.save_pretrained(folder)
    safetensors.torch.save_file(tensors, folder / "adapter_model.safetensors", {"format": "pt"})


def vllm_rank(rank: int) -> int:
    """The least value of --max-lora-rank that holds it."""
    if rank > VLLM_RANKS[-1]:
        raise InputError(f"These memories add up to rank {rank}, and vLLM takes {VLLM_RANKS[-1]} at most. Take fewer.")
    return next(allowed for allowed in VLLM_RANKS if allowed >= rank)


@torch.no_grad()
def write_lora(model: VisionLanguageModel, memory: WeightMemory, folder: Path) -> int:
    """Gives its rank. The result is tried with stock PEFT, which takes the model over."""
    from peft import PeftModel

    save_lora(memory.adapter, model.family.sees, folder)
    model.chat.processor.save_pretrained(folder)

    prompt = model.chat.prompt(exchange(_QUESTION))
    wanted = model.logits(model.prefill(memory.query(prompt), None)[1])
    got = PeftModel.from_pretrained(model.network, str(folder))(input_ids=torch.tensor([prompt.ids])).logits[0, -1]
    if not (got - wanted).abs().max() <= _LORA_TOLERANCE * (wanted.max() - wanted.min()):
        raise InputError(
            "On this architecture PEFT does not give what unsee gives with this memory. Use `unsee serve`."
        )
    return memory.adapter.rank


def check_peft(chat: Chat) -> None:
    if chat.family.position_axes > 1:
        raise InputError(
            "PEFT passes a prompt adapter as embeddings alone, and this architecture then misplaces the photo's tokens "
            "without an error. Use --format vllm, or `unsee serve`."
        )


def check_vllm(memory: TokenMemory) -> None:
    if memory.position == "start":
        raise InputError(
            "This method's memories go before the whole chat template, and vLLM's chat API takes embeddings only "
            "inside a message. Use --format peft, or forget with the default method."
        )


@torch.no_grad()
def write_peft(model: VisionLanguageModel, memory: TokenMemory, folder: Path) -> bool:
    """PEFT puts its tokens first. So whatever precedes the memory goes into the adapter, and out of its chat template.

    Says whether there was any such thing. The result is tried with stock PEFT, which takes the model over.
    """
    from peft import PeftModel, PromptTuningConfig

    chat, photo = model.chat, Image.radial_gradient("L").convert("RGB") if model.family.sees else None
    prompt = chat.prompt(exchange(_QUESTION), model.see(photo) if photo else None)
    opening = prompt.ids[: prompt.memory_at(memory.position)]
    wanted = model.logits(model.prefill(remembering(prompt, memory), None)[1])

    rows = torch.cat([model.embeddings[opening].float().cpu(), memory.block])
    PromptTuningConfig(task_type="CAUSAL_LM", num_virtual_tokens=len(rows), inference_mode=True).save_pretrained(folder)
    safetensors.torch.save_file({"prompt_embeddings": rows}, folder / "adapter_model.safetensors")
    if text := chat.tokenizer.decode(opening, clean_up_tokenization_spaces=False):
        template, literal = chat.processor.chat_template, json.dumps(text, ensure_ascii=False)
        chat.processor.chat_template = _TRIMMING.format(template=template, opening=literal, length=len(text))
    chat.processor.save_pretrained(folder)

    refusal = "so it cannot be exported for PEFT. Use --format vllm, or `unsee serve`."
    try:
        inputs = _inputs(type(chat.processor).from_pretrained(folder), photo, chat.family.untiled)
    except TemplateError:  # as where the tokenizer, and not the template, writes the first token
        inputs = None
    if inputs is None or opening + inputs["input_ids"][0].tolist() != prompt.ids:
        raise InputError(f"This model's tokenizer cannot begin a prompt where the memory lies, {refusal}")
    adapted = PeftModel.from_pretrained(model.network, str(folder))
    options = {"max_new_tokens": 1, "do_sample": False, "return_dict_in_generate": True, "output_logits": True}
    (got,) = adapted.generate(**inputs.to(model.device), **options).logits
    if not (got[0] - wanted).abs().max() <= _TOLERANCE * (wanted.max() - wanted.min()):
        raise InputError(f"On this architecture PEFT does not give what unsee gives with this memory, {refusal}")
    return bool(opening)


def write_vllm(memory: TokenMemory, release: str, dtype: torch.dtype, folder: Path) -> None:
    metadata = {"version": "1", "release": release, "position": memory.position}
    safetensors.torch.save_file({"prompt_embeds": memory.block}, folder / "prompt_embeds.safetensors", metadata)
    # vLLM's wire format. unsee itself never reads it.
    torch.save(memory.block.to(dtype).clone(), content := io.BytesIO())
    part = {"type": "prompt_embeds", "data": base64.b64encode(content.getvalue()).decode()}
    (folder / "content_part.json").write_text(json.dumps(part))


def _inputs(processor: Any, photo: Image.Image | None, untiled: dict[str, Any]) -> Any:
    content: Any = [{"type": "image"}, {"type": "text", "text": _QUESTION}] if photo else _QUESTION
    messages = [{"role": "user", "content": content}]
    text = processor.apply_chat_template(messages, tokenize=False, add_generation_prompt=True)
    return processor(text=text, return_tensors="pt", **({"images": [photo], **untiled} if photo else {}))
