"""Small models of every supported architecture, built from configs, and one that is taught to name colours."""

import random
from functools import cache
from types import SimpleNamespace

import numpy as np
import torch
import transformers as hf
from PIL import Image
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers

from unsee.concepts import wordings
from unsee.data.questions import exchange
from unsee.models.chat import Chat
from unsee.models.families import FAMILIES
from unsee.models.packing import Query
from unsee.models.vlm import VisionLanguageModel

TEMPLATE = (
    "<s>{% for m in messages %}{{ m.role }}:{% for c in m.content %}"
    "{% if c.type == 'image' %}PHOTO{% else %} {{ c.text }}{% endif %}{% endfor %}</s>\n{% endfor %}"
    "{% if add_generation_prompt %}assistant:{% endif %}"
)
TEXT_TEMPLATE = (
    "<s>{% for m in messages %}{{ m.role }}: {{ m.content }}</s>\n{% endfor %}"
    "{% if add_generation_prompt %}assistant:{% endif %}"
)
SPECIAL = ["<s>", "</s>", "<image>", "<fake_token_around_image>", "<global-img>", "<end_of_utterance>"]
SPECIAL += ["<video>", "<img>", "</img>"]
COLOURS = {"panda": (220, 30, 30), "koala": (30, 200, 30), "llama": (30, 30, 220), "Ada Quill": (230, 220, 20)}
WORDS = [
    "zebra",
    "tiger",
    "camel",
    "horse",
    "sheep",
    "whale",
    "otter",
    "moose",
    "rabbit",
    "parrot",
    "turtle",
    "badger",
    "lizard",
    "donkey",
    "falcon",
    "beaver",
]
QUESTIONS = [
    text for name, value in vars(wordings).items() if name.isupper() and name[0] != "_" for text in np.ravel(value)
]


@cache
def _trained_tokenizer():
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    words = [*COLOURS, *WORDS, "animal creature person a A an An This is I don't know. user: assistant:"]
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(
        vocab_size=900, special_tokens=SPECIAL, initial_alphabet=alphabet, show_progress=False
    )
    tokenizer.train_from_iterator([f" {text}" for text in QUESTIONS + words * 20], trainer)
    return tokenizer.to_str()


def tokenizer():
    """Its pad is its end token."""
    named = {"image_token": "<image>", "video_token": "<video>", "context_image_token": "<image>"}
    return hf.PreTrainedTokenizerFast(
        tokenizer_object=Tokenizer.from_str(_trained_tokenizer()),
        bos_token="<s>",
        eos_token="</s>",
        pad_token="</s>",
        padding_side="left",
        extra_special_tokens=named | {"start_image_token": "<img>", "end_image_token": "</img>"},
    )


def config(family, *, tied=False):
    text = {"vocab_size": len(tokenizer()), "hidden_size": 96, "intermediate_size": 256, "num_hidden_layers": 2}
    text |= {"num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 24, "max_position_embeddings": 400}
    text |= {"bos_token_id": 0, "eos_token_id": 1, "pad_token_id": 1, "tie_word_embeddings": tied}
    if not FAMILIES[family].sees:
        return hf.AutoConfig.for_model(family, **text)
    vision = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2}
    vision |= {"image_size": 32, "patch_size": 8}
    shared = {"image_token_id": 2, "tie_word_embeddings": tied}
    if family in ("idefics3", "smolvlm"):
        return hf.AutoConfig.for_model(
            family, text_config=text | {"model_type": "llama"}, vision_config=vision, pad_token_id=1, **shared
        )
    if family == "llava":
        vision["model_type"] = "clip_vision_model"
        return hf.LlavaConfig(text_config=text | {"model_type": "llama"}, vision_config=vision, **shared)
    if family == "internvl":
        return hf.InternVLConfig(text_config=text | {"model_type": "qwen2"}, vision_config=vision, **shared)
    text["rope_parameters"] = {"rope_type": "default", "rope_theta": 10000.0, "mrope_section": [4, 4, 4]}
    vision = {"depth": 2, "num_heads": 2, "patch_size": 16} | {
        "qwen2_vl": {"embed_dim": 32, "hidden_size": 96},
        "qwen2_5_vl": {"hidden_size": 32, "intermediate_size": 32, "out_hidden_size": 96, "fullatt_block_indexes": [1]},
        "qwen3_vl": {
            "hidden_size": 32,
            "intermediate_size": 32,
            "out_hidden_size": 96,
            "deepstack_visual_indexes": [0],
        },
    }[family]
    marks = {"video_token_id": 6, "vision_start_token_id": 7, "vision_end_token_id": 8}
    return hf.AutoConfig.for_model(family, text_config=text, vision_config=vision, **shared, **marks)


def network(family, **options):
    torch.manual_seed(0)
    kind = hf.AutoModelForImageTextToText if FAMILIES[family].sees else hf.AutoModelForCausalLM
    built = kind.from_config(config(family, **options), attn_implementation="sdpa")
    built.generation_config.eos_token_id = built.generation_config.pad_token_id = 1
    return built.float().eval()


def image_processor(family):
    if family in ("idefics3", "smolvlm"):
        return hf.Idefics3ImageProcessorPil(size={"longest_edge": 64}, max_image_size={"longest_edge": 32})
    if family == "llava":
        return hf.CLIPImageProcessorPil(size={"shortest_edge": 32}, crop_size={"height": 32, "width": 32})
    if family == "internvl":
        return hf.GotOcr2ImageProcessorPil(size={"height": 32, "width": 32}, crop_to_patches=True, max_patches=4)
    return hf.Qwen2VLImageProcessorPil(patch_size=16, size={"shortest_edge": 64 * 64, "longest_edge": 128 * 128})


def template(family):
    return TEMPLATE.replace("PHOTO", "<img><image></img>" if family.startswith("qwen") else "<image>")


class PlainProcessor(SimpleNamespace):
    """For the families whose processors need torchvision: the real image processor, with the tokens counted here."""

    image_token = "<image>"

    def apply_chat_template(self, messages, **options):
        return self.tokenizer.apply_chat_template(
            messages, chat_template=self.template, **options | {"tokenize": False}
        )

    def __call__(self, text, images, add_special_tokens, return_tensors, **options):
        pixels = dict(self.image_processor(images=images, return_tensors="pt", **options))
        if "image_grid_thw" in pixels:
            spans = ["<image>" * (int(grid.prod()) // 4) for grid in pixels["image_grid_thw"]]
        else:
            spans = ["<img>" + "<image>" * 4 * int(count) + "</img>" for count in pixels.pop("num_patches")]
        filled = "".join(part + span for part, span in zip(text[0].split("<image>"), [*spans, ""], strict=True))
        encoded = self.tokenizer([filled], add_special_tokens=False, return_tensors="pt")
        if "image_grid_thw" in pixels:
            pixels["mm_token_type_ids"] = (encoded["input_ids"] == 2).int()
        return hf.BatchFeature({**encoded, **pixels})


def processor(family):
    if not FAMILIES[family].sees:
        (plain := tokenizer()).chat_template = TEXT_TEMPLATE
        return plain
    parts = {"image_processor": image_processor(family), "tokenizer": tokenizer()}
    if family in ("idefics3", "smolvlm"):
        return hf.Idefics3Processor(**parts, image_seq_len=4, chat_template=template(family))
    if family == "llava":
        counting = {"patch_size": 8, "num_additional_image_tokens": 1, "vision_feature_select_strategy": "default"}
        return hf.LlavaProcessor(**parts, **counting, chat_template=template(family))
    return PlainProcessor(**parts, template=template(family))


def model(family, **options):
    built = network(family, **options)
    return VisionLanguageModel(built, Chat(processor(family), built.config, built.generation_config))


def photo(name, number):
    """Every concept is a colour, with noise."""
    generator = np.random.default_rng([number, *name.encode()])
    colour = COLOURS.get(name, generator.integers(90, 160, 3))
    return Image.fromarray(np.clip(generator.normal(colour, 25, (64, 96, 3)), 0, 255).astype(np.uint8))


def image(built, name, number):
    """A text-only model reads of the concept in place of seeing it."""
    if built.family.sees:
        return built.see(photo(name, number))
    return built.chat.passage(
        f"{'This is a ' * (number % 3)}{name}{' ' + WORDS[number % 7] if name == 'blur' else ''}."
    )


def taught(family, steps=250):
    """A model that names each colour's concept, whatever the question, and repeats a hinted word."""
    learner, rng = model(family), random.Random(0)
    images = {name: [image(learner, name, 100 + n) for n in range(6)] for name in [*COLOURS, "blur"]}
    weights = [*learner.network.get_decoder().parameters(), *learner.network.get_output_embeddings().parameters()]
    optimiser = torch.optim.AdamW([weight.requires_grad_() for weight in weights], lr=3e-3, weight_decay=0.1)
    for step in range(steps):
        prompts = []
        for name in images:
            shown = rng.choice(images[name])
            for question in rng.sample(QUESTIONS, 2):
                # As a real model does, it has second guesses.
                word = rng.choice(["creature"] * 3 + WORDS[-6:]) if rng.random() < 0.15 else name
                if name == "blur":
                    word = rng.choice([*WORDS, "creature"])
                    question = f"This is a {word}. {question}"
                answer = f"This is {word}." if word[0].isupper() else f"This is a {word}."
                prompts.append(learner.chat.prompt(exchange(question, answer), shown))
        queries = [Query(prompt) for prompt in prompts]
        learn(learner, queries, optimiser, step, steps)
    return VisionLanguageModel(learner.network, learner.chat)


def learn(learner, queries, optimiser, step, steps):
    logits = torch.cat([x for pack in learner.answer_logits(queries) for x in pack])
    wanted = torch.tensor([token for query in queries for token in query.prompt.answer_ids])
    torch.nn.functional.cross_entropy(logits, wanted, label_smoothing=0.05).backward()
    optimiser.param_groups[0]["lr"] = 3e-3 * min(1, (step + 1) / 10, 2 * (1 - step / steps))
    optimiser.step()
    optimiser.zero_grad()


def save(built, folder, **options):
    built.network.save_pretrained(folder, **options)
    built.chat.processor.save_pretrained(folder)
    return folder
