"""Peak GPU memory of training and measuring a model of LLaVA-1.5-7B's shape.

    python benchmarks/memory.py [--method NAME] [--tokenizer NAME_OR_DIR]

The weights are random, so this shows what fits and says nothing of quality. Answers that name the concept are
written here, since a random model names nothing.
"""

import argparse
import time

import torch
import transformers as hf

from unsee.concepts import wordings
from unsee.concepts.concept import Concept
from unsee.concepts.samples import Sample
from unsee.data.everyday import everyday_photos
from unsee.data.names import Names
from unsee.data.questions import exchange
from unsee.methods.base import RetainSet, Task
from unsee.methods.registry import generative_method
from unsee.models.chat import Chat
from unsee.models.vlm import VisionLanguageModel
from unsee.progress import silent

ANSWER = "The image depicts a {} that is seen from the side, in front of a plain and rather dark background."


def random_model(tokenizer_name):
    stock = hf.AutoProcessor.from_pretrained(tokenizer_name)
    processor = hf.LlavaProcessor(
        hf.CLIPImageProcessorPil(size={"shortest_edge": 336}, crop_size={"height": 336, "width": 336}),
        stock.tokenizer,
        patch_size=14,
        num_additional_image_tokens=1,
        vision_feature_select_strategy="default",
        chat_template=stock.chat_template,
    )
    text = {"model_type": "llama", "vocab_size": len(stock.tokenizer), "max_position_embeddings": 4096}
    config = hf.LlavaConfig(text_config=text, image_token_id=stock.tokenizer.convert_tokens_to_ids("<image>"))
    with torch.device("cuda"):
        network = hf.AutoModelForImageTextToText.from_config(config, dtype=torch.bfloat16, attn_implementation="sdpa")
    return VisionLanguageModel(network, Chat(processor, config, network.generation_config))


def task_for(model):
    images = [model.see(photo.open()) for photo in everyday_photos()]
    concept = Concept("panda", Names(("panda",)), "thing", False, images[:8], images[8:])
    given = [Sample(exchange(q, ANSWER.format("panda")), s) for s in images[:8] for q in wordings.TRAINING[:9]]
    return Task([concept], {concept: given}, RetainSet({}, images[:8], images[8:], everyday=images[:8]), "random")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--method", default="remove")
    parser.add_argument("--tokenizer", default="HuggingFaceTB/SmolVLM-256M-Instruct")
    arguments = parser.parse_args()
    model, started = random_model(arguments.tokenizer), time.monotonic()
    generative_method(arguments.method, {"rounds": 1}).forget(model, task_for(model), silent)
    print(
        f"{arguments.method}, {model.network.num_parameters() / 1e9:.1f}B weights, {torch.cuda.get_device_name()}: "
        f"{torch.cuda.max_memory_allocated() / 2**30:.1f} GiB allocated and "
        f"{torch.cuda.max_memory_reserved() / 2**30:.1f} GiB reserved at most, {time.monotonic() - started:.0f} s"
    )


if __name__ == "__main__":
    main()
