"""Compare the built-in server's decoder with `generate` on PEFT's mixed batches, in tokens a second of CPU time.

    python benchmarks/decoding.py WS

WS holds a text model. Its first memory stands in for three, which cost the same. Prints a Markdown table.
"""

import argparse
import tempfile
import time
from itertools import cycle, islice
from pathlib import Path

import torch
from peft import PeftModel

from unsee.data.questions import exchange
from unsee.memory import WeightMemory, remembering
from unsee.models.batch import Batch
from unsee.models.device import choose_compute
from unsee.storage.store import Store
from unsee.workflows.export.adapters import save_lora
from unsee.workflows.inference import LoadedRelease

ROWS, ADAPTERS = 8, ("__base__", "first", "second", "third")
TOPICS = ("the sea", "a city at night", "winter", "a small library by the river", "trains", "bread", "the moon", "tea")
LENGTHS = {"16 tokens each": [16] * ROWS, "8 to 64 tokens": [8, 64, 16, 32, 32, 16, 64, 8]}


def built_in(model, memories, requests):
    """With a queue that never empties: an answer that ends gives its place to the next. Gives the tokens written."""
    batch, waiting, going, written = Batch(model, ROWS), cycle(requests), [], 0
    while written < 2 * sum(length for *_, length in requests):
        for prompt, adapter, length in islice(waiting, ROWS - len(going)):
            going.append((*batch.start(remembering(prompt, memories.get(adapter))), length - 1))
            written += 1
        rows, logits, left = zip(*going, strict=True)
        stepped = batch.step(rows, [int(own.argmax()) for own in logits])
        going = [(row, own, more - 1) for row, own, more in zip(rows, stepped, left, strict=True) if more > 1]
        written += len(rows)
    return written


def with_peft(network, tokenizer, requests):
    """One batch, which runs until its longest answer ends."""
    prompts, adapters, lengths = zip(*requests, strict=True)
    inputs = tokenizer.pad({"input_ids": [p.ids for p in prompts]}, padding_side="left", return_tensors="pt")
    most = max(lengths)
    network.generate(**inputs, adapter_names=[*adapters], min_new_tokens=most, max_new_tokens=most, do_sample=False)
    return sum(lengths)


def rate(requests, decode, *arguments):
    started = time.process_time()
    return decode(*arguments, requests) / (time.process_time() - started)


@torch.no_grad()
def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("workspace", type=Path)
    store = Store(parser.parse_args().workspace)
    manifest = store.opened()
    release = LoadedRelease(store, manifest, choose_compute("cpu", "float32"))
    model, memory = release.model, release.memory(next(iter(store.plain_memories(manifest).values())))
    memories = {name: WeightMemory(memory.updates) for name in ADAPTERS[1:]}
    prompts = [model.chat.prompt(exchange(f"Write a long story about {topic}.")) for topic in TOPICS]
    next(model.generate([remembering(prompts[0], memory)], 2))  # the first pass reads the weights from disk
    loads = {
        label: [(prompts[n % len(prompts)], ADAPTERS[n % len(ADAPTERS)], length) for n, length in enumerate(lengths)]
        for label, lengths in LENGTHS.items()
    }
    ours = {label: rate(requests, built_in, model, memories) for label, requests in loads.items()}
    with tempfile.TemporaryDirectory() as place:
        save_lora(memory.adapter, False, Path(place))
        network = PeftModel.from_pretrained(model.network, place, ADAPTERS[1])
        for name in ADAPTERS[2:]:
            network.load_adapter(place, name)
    print("| answers | built in | PEFT | share |\n|---|---|---|---|")
    for label, requests in loads.items():
        theirs = rate(requests, with_peft, network, model.chat.tokenizer)
        print(f"| {label} | {ours[label]:.1f} | {theirs:.1f} | {theirs / ours[label]:.0%} |")


if __name__ == "__main__":
    main()
