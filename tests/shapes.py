"""Small detectors of every supported architecture, and a Grounding DINO that is taught to find drawn shapes."""

import json
import random
import string

import numpy as np
import torch
import transformers as hf
from PIL import Image, ImageDraw
from scipy.optimize import linear_sum_assignment
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers, processors

from unsee.concepts.detector import phrasings
from unsee.models.detectors import DETECTORS

SIDE = 64
COLOURS = {"circle": (220, 40, 40), "square": (40, 190, 40), "triangle": (50, 70, 230), "cross": (230, 210, 30)}
NAMES = list(COLOURS)
TEMPLATES = [*phrasings.TRAINING, *phrasings.EVALUATION]
# The queries of one caption share ten regions, so an emptied one costs the others more than in a real detector.
# Fewer photos only save time.
# The defaults, on fewer photos, which only saves time.
FEWER_PHOTOS = {"exam_photos": 8, "concept_photos": 12}
OTHERS = ["dog", "cat", "hot", "car", "tree", "house", "boat", "chair", "lamp", "bird"]


def tokenizer(family):
    """Grounding DINO takes BERT's ids for its marks, and OWL needs its end token to have the highest id."""
    words = {word for text in TEMPLATES for word in text.replace("{}", "").replace(",", "").split()}
    pieces = [*string.ascii_lowercase, *(f"##{letter}" for letter in string.ascii_lowercase), ",", "-"]
    vocabulary = dict(enumerate(dict.fromkeys([*pieces, *sorted(words), *NAMES, *OTHERS]), 110))
    end = 102 if "dino" in family else 1030
    vocabulary |= {0: "[PAD]", 100: "[UNK]", 101: "[CLS]", end: "[SEP]", 1012: ".", 1029: "?"}
    inner = Tokenizer(models.WordPiece({vocabulary.get(n, f"[{n}]"): n for n in range(1031)}, unk_token="[UNK]"))
    inner.normalizer, inner.pre_tokenizer = normalizers.BertNormalizer(), pre_tokenizers.BertPreTokenizer()
    inner.post_processor = processors.BertProcessing(("[SEP]", end), ("[CLS]", 101))
    marks = {"pad_token": "[PAD]", "unk_token": "[UNK]", "cls_token": "[CLS]", "sep_token": "[SEP]"}
    return hf.PreTrainedTokenizerFast(tokenizer_object=inner, **marks)


def config(family):
    text = {"vocab_size": 1031, "hidden_size": 96, "intermediate_size": 192, "num_hidden_layers": 2}
    text["num_attention_heads"] = 4
    if family in ("siglip", "clip", "owlvit", "owlv2"):
        text |= {"max_position_embeddings": 16, "bos_token_id": 101, "eos_token_id": 1030}
        vision = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 4, "num_attention_heads": 2}
        vision |= {"image_size": SIDE, "patch_size": 16} | ({"hidden_size": 96} if family == "siglip" else {})
        return hf.AutoConfig.for_model(family, text_config=text, vision_config=vision, projection_dim=96)
    text |= {"model_type": "bert", "hidden_dropout_prob": 0.0, "attention_probs_dropout_prob": 0.0}
    backbone = hf.SwinConfig(
        image_size=SIDE, patch_size=8, embed_dim=32, depths=[1, 1], num_heads=[2, 2], window_size=4, drop_path_rate=0.0
    )
    backbone.out_indices = [1, 2]
    sizes = {"d_model": 64, "encoder_layers": 1, "decoder_layers": 2, "encoder_ffn_dim": 128, "decoder_ffn_dim": 128}
    sizes |= {"encoder_attention_heads": 2, "decoder_attention_heads": 2, "encoder_n_points": 2, "decoder_n_points": 2}
    sizes |= {"num_queries": 10, "num_feature_levels": 2, "max_text_len": 64, "dropout": 0.0, "fusion_droppath": 0.0}
    return hf.AutoConfig.for_model(family, text_config=text, backbone_config=backbone, **sizes)


def detector(family):
    torch.manual_seed(0)
    classifies = DETECTORS[family].classifies
    task = hf.AutoModelForZeroShotImageClassification if classifies else hf.AutoModelForZeroShotObjectDetection
    network = task.from_config(config(family)).float()
    square = {"size": {"height": SIDE, "width": SIDE}}
    if "dino" in family:
        images = hf.GroundingDinoImageProcessorPil(size={"shortest_edge": SIDE, "longest_edge": 2 * SIDE})
        processor = hf.GroundingDinoProcessor(images, tokenizer(family))
    elif family == "siglip":
        processor = hf.SiglipProcessor(hf.SiglipImageProcessorPil(**square), tokenizer(family))
    elif family == "clip":
        images = hf.CLIPImageProcessorPil(size={"shortest_edge": SIDE}, crop_size=square["size"])
        processor = hf.CLIPProcessor(images, tokenizer(family))
    elif family == "owlv2":
        processor = hf.Owlv2Processor(hf.Owlv2ImageProcessorPil(**square), tokenizer(family))
    else:
        processor = hf.OwlViTProcessor(hf.OwlViTImageProcessorPil(**square), tokenizer(family))
    return DETECTORS[family](network, processor)


def drawing(number):
    """A picture of two shapes, each kind in its own colour, and their boxes by name."""
    rng = random.Random(number)
    noise = np.random.default_rng(number).normal(120, 12, (SIDE, SIDE, 3))
    pen, boxes = ImageDraw.Draw(image := Image.fromarray(noise.astype(np.uint8))), {}
    for name, corner in zip(rng.sample(NAMES, 2), rng.sample(range(4), 2), strict=True):
        size = rng.randint(18, 24)
        left, top = (half * 32 + rng.randint(0, 31 - size) for half in divmod(corner, 2))
        right, bottom, middle, centre = left + size, top + size, left + size / 2, top + size / 2
        box = boxes[name] = [left, top, right, bottom]
        if name == "triangle":
            pen.polygon([(left, bottom), (right, bottom), (middle, top)], COLOURS[name])
        elif name == "cross":
            pen.line([left, centre, right, centre], COLOURS[name], 7)
            pen.line([middle, top, middle, bottom], COLOURS[name], 7)
        else:
            (pen.ellipse if name == "circle" else pen.rectangle)(box, COLOURS[name])
    return image, boxes


def write_coco(folder, numbers):
    """Photos and `boxes.json`. The ids are neither dense nor in order."""
    folder.mkdir(parents=True, exist_ok=True)
    ids, images, annotations = dict(zip(NAMES, (90, 1, 7, 13), strict=True)), [], []
    for number in numbers:
        image, boxes = drawing(number)
        image.save(folder / f"{number}.png")
        images.append({"id": number, "file_name": f"{number}.png", "width": SIDE, "height": SIDE})
        for name, (left, top, right, bottom) in boxes.items():
            box = [left, top, right - left, bottom - top]
            annotations.append({"image_id": number, "category_id": ids[name], "bbox": box})
    categories = [{"id": id_, "name": name} for name, id_ in ids.items()]
    content = {"images": images, "annotations": annotations, "categories": categories}
    (folder / "boxes.json").write_text(json.dumps(content))
    return folder / "boxes.json"


def taught(steps=1200, batch=8):
    """It is asked for the shapes in every wording, beside things that it is never shown."""
    model, rng = detector("grounding-dino"), random.Random(0)
    network = model.network.requires_grad_()
    optimiser = torch.optim.AdamW(network.parameters(), weight_decay=0.01, foreach=True)
    images = [drawing(10_000 + number) for number in range(512)]
    pixels = model.processor.image_processor([image for image, _ in images], return_tensors="pt")["pixel_values"]
    for step in range(steps):
        gibberish = "".join(rng.choices(string.ascii_lowercase, k=rng.randint(1, 5)))
        asked = rng.sample([*NAMES, "", rng.choice([rng.choice(OTHERS), gibberish])], 6)
        (caption,) = model.read([name and rng.choice(["{}", rng.choice(TEMPLATES)]).format(name) for name in asked])
        places = {name: caption.ids.index(model.processor.tokenizer.convert_tokens_to_ids(name)) for name in NAMES}
        chosen = rng.sample(range(len(images)), batch)
        output = network(pixel_values=pixels[chosen], input_ids=torch.tensor([caption.ids] * batch))
        truth = [images[number][1] for number in chosen]
        stages = [
            (output.logits, output.pred_boxes),
            (output.enc_outputs_class, output.enc_outputs_coord_logits.sigmoid()),
        ]
        sum(_matched_loss(logits[..., : len(caption.ids)], boxes, truth, places) for logits, boxes in stages).backward()
        torch.nn.utils.clip_grad_norm_(network.parameters(), 1.0)
        optimiser.param_groups[0]["lr"] = 1e-3 * min(1, (step + 1) / 20, 2 * (1 - step / steps))
        optimiser.step()
        optimiser.zero_grad()
    return DETECTORS["grounding-dino"](network, model.processor)


def taught_to_classify(family, steps=150):
    """A dual encoder that names a picture's one colour, in every wording."""
    model, rng = detector(family), random.Random(0)
    optimiser = torch.optim.AdamW(model.network.requires_grad_().parameters(), lr=1e-3, foreach=True)
    for _ in range(steps):
        pixels = model.processor.image_processor(
            [patch(name, rng.randrange(999, 9999)) for name in NAMES], return_tensors="pt"
        )
        words = [rng.choice(["{}", rng.choice(TEMPLATES)]).format(name) for name in NAMES]
        texts = model.vectors([*words, "", *rng.sample([*OTHERS, *string.ascii_lowercase], 3)])
        images = torch.nn.functional.normalize(model.network.get_image_features(**pixels).pooler_output, dim=1)
        torch.nn.functional.cross_entropy(10 * images @ texts.T, torch.arange(len(NAMES))).backward()
        optimiser.step()
        optimiser.zero_grad()
    return DETECTORS[family](model.network, model.processor)


def patch(name, number):
    noise = np.random.default_rng(number).normal(COLOURS[name], 12, (SIDE, SIDE, 3))
    return Image.fromarray(noise.clip(0, 255).astype(np.uint8))


def _matched_loss(logits, boxes, truth, places):
    wanted, box_loss, rank_loss = torch.zeros_like(logits), 0, 0
    unknown = [place for place in range(logits.shape[-1]) if place not in places.values()]
    for number, shapes in enumerate(truth):
        corners = torch.tensor(list(shapes.values())) / SIDE
        centred = torch.cat([(corners[:, :2] + corners[:, 2:]) / 2, corners[:, 2:] - corners[:, :2]], 1)
        distance, tokens = torch.cdist(boxes[number], centred, p=1), [places[name] for name in shapes]
        rows, columns = linear_sum_assignment((5 * distance - logits[number][:, tokens].sigmoid()).detach())
        wanted[number, rows, [tokens[column] for column in columns]] = 1
        box_loss += distance[rows, columns].sum()
        # With two things a picture, a word that favoured things would find as much as a name.
        scores = logits[number][:, unknown]
        rank_loss += (scores[rows] - scores.mean(0) + 1).relu().mean()
    class_loss = torch.nn.functional.binary_cross_entropy_with_logits(logits, wanted, reduction="sum")
    return (class_loss / 2 + 5 * box_loss + rank_loss / 5) / len(truth)


def save(built, folder):
    built.network.save_pretrained(folder)
    built.processor.save_pretrained(folder)
    return folder
