"""Time and peak memory of two requests, one after the other, on a model of LLaVA-1.5-7B's shape.

    python benchmarks/large_model.py FOLDER [--method NAME] [--layers N] [--width N] [--tokenizer NAME_OR_DIR]

It wants a GPU, and 45 GB in FOLDER. The weights are random, so this shows what fits and says nothing of quality.
Such a model names nothing, so the check that the original knows the concept is left out.
"""

import argparse
import gc
import json
import os
import re
import time
from collections import Counter
from pathlib import Path
from unittest.mock import patch

import torch
import transformers as hf

from unsee import Workspace
from unsee.bench.peak import peak_resident_bytes
from unsee.data.everyday import sample_photo
from unsee.models.device import choose_compute, described

CONCEPTS, PHOTOS, HEAD = {"panda": "chelsea.png", "kangaroo": "astronaut.png"}, 12, 128


def save_model(folder, arguments, device):
    stock = hf.AutoProcessor.from_pretrained(arguments.tokenizer)
    processor = hf.LlavaProcessor(
        hf.CLIPImageProcessorPil(size={"shortest_edge": 336}, crop_size={"height": 336, "width": 336}),
        stock.tokenizer,
        patch_size=14,
        num_additional_image_tokens=1,
        vision_feature_select_strategy="default",
        chat_template=stock.chat_template,
    )
    text = {
        "model_type": "llama",
        "vocab_size": len(stock.tokenizer),
        "max_position_embeddings": 4096,
        "num_hidden_layers": arguments.layers,
        "hidden_size": arguments.width,
        "intermediate_size": arguments.width * 43 // 16,
        "num_attention_heads": arguments.width // HEAD,
    }
    config = hf.LlavaConfig(text_config=text, image_token_id=stock.tokenizer.convert_tokens_to_ids("<image>"))
    torch.manual_seed(0)
    with device:
        network = hf.AutoModelForImageTextToText.from_config(config, dtype=torch.bfloat16)
    network.save_pretrained(folder, max_shard_size="5GB")
    processor.save_pretrained(folder)


def save_photos(folder):
    for concept, sample in CONCEPTS.items():
        (folder / concept).mkdir(parents=True)
        for number in range(PHOTOS):
            sample_photo(sample).open().rotate(30 * number).save(folder / concept / f"{number}.png")


def measured(workspace, concept, device, **options):
    plan, stages, last = workspace.forget(concept, dry_run=True, **options), Counter(), ["", time.monotonic()]

    def progress(stage, done=0, total=1):
        if device.type == "cuda":
            torch.cuda.synchronize()
        stages[re.sub(r", round \d+|: .*", "", last[0])] += time.monotonic() - last[1]
        last[:] = stage, time.monotonic()

    gc.collect()
    if device.type == "cuda":
        torch.cuda.empty_cache()
        torch.cuda.reset_peak_memory_stats()
    with patch("unsee.workflows.forget.prepare._with_known_photos", lambda model, concept: concept):
        workspace.forget(concept, accept_missed=True, progress=progress, **options)
    progress("")
    peaks = {"resident": peak_resident_bytes()}
    if device.type == "cuda":
        peaks |= {"allocated": torch.cuda.max_memory_allocated(), "reserved": torch.cuda.max_memory_reserved()}
    return {
        "parameters": plan.parameters,
        "seconds": {"planned": plan.seconds, "measured": round(stages.total())},
        "gib": {"planned": plan.memory_gib} | {name: round(peak / 2**30, 1) for name, peak in peaks.items()},
        "stages": {stage: round(seconds) for stage, seconds in stages.most_common() if seconds >= 1},
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--method", default="remove")
    parser.add_argument("--layers", type=int, default=32)
    parser.add_argument("--width", type=int, default=4096)
    parser.add_argument("--tokenizer", default="HuggingFaceTB/SmolVLM-256M-Instruct")
    arguments = parser.parse_args()
    folder, device = arguments.folder.resolve(), choose_compute().device
    os.environ |= {"UNSEE_KEY_FILE": str(folder / "key"), "XDG_CACHE_HOME": str(folder / "cache")}
    save_photos(folder / "photos")
    save_model(folder / "model", arguments, device)
    print(described(device), flush=True)
    options = {"model": folder / "model", "images": folder / "photos", "method": arguments.method}
    for concept in CONCEPTS:
        print(json.dumps(measured(Workspace(folder / "ws"), concept, device, **options), indent=1), flush=True)
        options.pop("model", None)


if __name__ == "__main__":
    main()
