"""Stands in for `vllm serve`: it refuses what vLLM's flags and schemas do not have, and answers with stock PEFT.

The names and ranges are those of vLLM's `entrypoints/openai/chat_completion/protocol.py`, `serve/lora` and
`config/lora.py`. Each body is appended to the file at --record.
"""

import argparse
import base64
import io
import json
import os
import time
from pathlib import Path
from threading import Lock
from typing import Literal

import transformers as hf
import uvicorn
from fastapi import FastAPI, HTTPException
from fastapi.responses import StreamingResponse
from peft import PeftModel
from PIL import Image
from pydantic import BaseModel, ConfigDict, Field

HOLD = "Hold on."
"""A question that is never answered."""


class Body(BaseModel):
    model_config = ConfigDict(extra="forbid")


class Unload(Body):
    lora_name: str = Field(min_length=1)


class Load(Unload):
    lora_path: str = Field(min_length=1)


class Message(Body):
    role: Literal["system", "user", "assistant"]
    content: str | list[dict]


class Chat(Body):
    model: str
    messages: list[Message]
    max_tokens: int = Field(ge=1)
    temperature: float = Field(1, ge=0)
    top_p: float = Field(1, gt=0, le=1)
    seed: int | None = Field(None, ge=-(2**63), lt=2**63)
    stop: list[str] = Field([], max_length=int(os.environ.get("VLLM_MAX_STOP_STRINGS", 4)))
    presence_penalty: float = Field(0, ge=-2, le=2)
    frequency_penalty: float = Field(0, ge=-2, le=2)
    stream: bool = False
    stream_options: dict[Literal["include_usage"], bool] = {}
    cache_salt: str | None = Field(None, pattern=r"^[^@/\\]{1,128}$")
    mm_processor_kwargs: dict | None = None
    add_generation_prompt: bool = True
    continue_final_message: bool = False


def flags():
    parser = argparse.ArgumentParser(allow_abbrev=False)
    parser.add_argument("command", choices=["serve"])
    parser.add_argument("model")
    parser.add_argument("--record", type=Path, required=True)
    parser.add_argument("--enable-lora", action="store_true")
    parser.add_argument("--max-lora-rank", type=int, default=16, choices=[1, 8, 16, 32, 64, 128, 256, 320, 512])
    parser.add_argument("--limit-mm-per-prompt", type=json.loads)
    for name in ("--max-model-len", "--max-loras", "--max-cpu-loras"):
        parser.add_argument(name, type=int)
    for name in ("--uds", "--served-model-name", "--generation-config", "--uvicorn-log-level"):
        parser.add_argument(name)
    return parser.parse_args()


def answer(network, processor, body, **options):
    """The text, and the tokens of the prompt and of the answer."""
    messages, photos = [], []
    for turn in body.messages:
        parts = [{"type": "text", "text": turn.content}] if isinstance(turn.content, str) else turn.content
        urls = [part["image_url"]["url"] for part in parts if part["type"] == "image_url"]
        photos += [Image.open(io.BytesIO(base64.b64decode(url.partition(",")[2]))) for url in urls]
        messages.append({"role": turn.role, "content": [{"type": "image"}] * len(urls) + parts[len(urls) :]})
    ending = body.model_dump(include={"add_generation_prompt", "continue_final_message"})
    text = processor.apply_chat_template(messages, **ending)
    shown = {"images": photos, **(body.mm_processor_kwargs or {"do_image_splitting": False})} if photos else {}
    inputs = processor(text=[text], add_special_tokens=False, return_tensors="pt", **shown)
    length = inputs["input_ids"].shape[1]
    tokens = network.generate(**inputs, max_new_tokens=body.max_tokens, do_sample=False, **options)[0, length:]
    return processor.decode(tokens, skip_special_tokens=True), length, len(tokens)


def application(given):
    app, lock = FastAPI(), Lock()
    processor = hf.AutoProcessor.from_pretrained(given.model)
    networks = {given.served_model_name: hf.AutoModelForImageTextToText.from_pretrained(given.model)}

    def record(route, body):
        with lock, given.record.open("a") as file:
            print(json.dumps({"route": route, "process": os.getpid()} | body.model_dump()), file=file)

    @app.get("/health")
    def health():
        return {}

    @app.post("/v1/chat/completions")
    def complete(body: Chat):
        record("chat", body)
        if body.model not in networks:
            raise HTTPException(404)
        if body.messages[-1].content == HOLD:
            time.sleep(3600)
        with lock:
            text, read, written = answer(networks[body.model], processor, body)
        if read + body.max_tokens > given.max_model_len:
            raise HTTPException(400, f"Too long for {given.model}.")
        choice = {"delta": {"content": text}, "finish_reason": "length" if written == body.max_tokens else "stop"}
        chunks = [{"choices": [choice], "usage": None}]
        if body.stream_options.get("include_usage"):
            chunks.append({"choices": [], "usage": {"prompt_tokens": read, "completion_tokens": written}})
        events = [*(json.dumps(chunk, ensure_ascii=False) for chunk in chunks), "[DONE]"]
        return StreamingResponse(iter([f"data: {event}\n\n" for event in events]))

    def load(body: Load):
        record("load", body)
        rank = json.loads(Path(body.lora_path, "adapter_config.json").read_text())["r"]
        if body.lora_name in networks or rank > given.max_lora_rank:
            raise HTTPException(400)
        with lock:
            base = hf.AutoModelForImageTextToText.from_pretrained(given.model)
            networks[body.lora_name] = PeftModel.from_pretrained(base, body.lora_path)

    def unload(body: Unload):
        record("unload", body)
        if networks.pop(body.lora_name, None) is None:
            raise HTTPException(404)

    if given.enable_lora and os.environ.get("VLLM_ALLOW_RUNTIME_LORA_UPDATING") == "1":
        app.post("/v1/load_lora_adapter")(load)
        app.post("/v1/unload_lora_adapter")(unload)
    return app


if __name__ == "__main__":
    hf.logging.disable_progress_bar()
    uvicorn.run(application(given := flags()), uds=given.uds, log_level=given.uvicorn_log_level)
