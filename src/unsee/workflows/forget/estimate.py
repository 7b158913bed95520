"""A dry run: count a request's arithmetic and memory from the config, and time this device's matrix product."""

from typing import Any

from unsee.concepts.detector.target import Target
from unsee.methods.base import Method, Workload
from unsee.methods.detector.base import DetectorMethod
from unsee.methods.detector.splits import boxes_of
from unsee.models.checkpoint import load_chat, outline
from unsee.models.device import Compute, free_bytes, matrix_rate
from unsee.models.vlm import CHECKPOINTING_FROM
from unsee.results import Estimate
from unsee.workflows.forget.encoding import digests_of, everyday_for
from unsee.workflows.forget.generative import check_fits
from unsee.workflows.intake.detector import Boxes
from unsee.workflows.intake.forget import Request
from unsee.workflows.original import OriginalCheckpoint

_GIB = 1 << 30
# The share of the matrix-product rate that a whole run reaches, as measured on a CPU.
_EFFICIENCY_BY_BYTES = {4: 0.5, 2: 0.2}
_LIBRARIES_GIB = 1.0
_PASSAGE_TOKENS = 40
_NOUN_TOKENS, _PHOTO_TOKENS = 14_000, 450  # fitted to OWL-ViT on a CPU


def estimate_detector(
    original: OriginalCheckpoint, request: Request, boxes: Boxes, method: DetectorMethod, compute: Compute
) -> Estimate:
    parameters, settings, trains = outline(original.outline()).num_parameters(), method.settings, method.needs != "name"
    counts = {}
    for record in request.concepts.values():
        target = Target(record.name, (record.name, *record.aliases))
        counts[record.name] = len(record.photos) + sum(bool(boxes_of(target, each)) for each in boxes.annotated)
    photos = sum(min(count, settings.concept_photos * (1 + trains)) for count in counts.values())
    photos += min(len(boxes.annotated), settings.exam_photos + settings.retained_photos * trains) + 2
    tokens = _NOUN_TOKENS + _PHOTO_TOKENS * photos + len(request.named) * method.cost(_PHOTO_TOKENS)
    seconds = round(2 * parameters * tokens / matrix_rate(compute))
    fields = {"model": original.name, "parameters": parameters, "method": method.name, "photos": counts}
    return _estimate(request, compute, (3 + trains) * 4 * parameters, seconds=seconds, most_seconds=seconds, **fields)


def estimate(original: OriginalCheckpoint, request: Request, method: Method, compute: Compute) -> Estimate:
    chat, network, settings = load_chat(source := original.outline()), outline(source), method.settings
    check_fits(chat, request, method)
    decoder, text, everyday = network.get_decoder(), network.config.get_text_config(), everyday_for(request, settings)
    language = sum(weight.numel() for weight in decoder.layers.parameters())
    vision = network.model.num_parameters() - decoder.num_parameters()
    patches, photo = 0, _PASSAGE_TOKENS
    if chat.family.sees:
        inputs = chat.photo_inputs(next(iter((request.photos | everyday).values())).open())
        pixels, patch, photo = (
            inputs["pixel_values"],
            network.config.vision_config.patch_size,
            inputs["input_ids"].shape[1],
        )
        side = patch if isinstance(patch, int) else patch[0]
        patches = len(pixels) if pixels.ndim == 2 else pixels.numel() // (3 * side**2)

    concepts = len(request.named if method.is_additive else request.concepts)
    given = sum(len(chat.prompt(talk.turns).ids) for talk in request.conversations)
    photos, widths = len(digests_of(request)) + len(everyday), [text.intermediate_size] * len(decoder.layers)
    cost = method.cost(Workload(concepts, photos, photo, chat.family.sees, given, original.is_new, widths))
    verdict = concepts * (12_000 + 100 * photo * chat.family.sees)
    rate = _EFFICIENCY_BY_BYTES[compute.dtype.itemsize] * matrix_rate(compute)
    once = 2 * (vision * patches * len(request.photos | everyday) + language * (verdict + cost.preparing)) / rate
    each = 2 * language * cost.each_round / rate

    size, checkpointing = compute.dtype.itemsize, settings.gradient_checkpointing
    checkpointing = network.num_parameters() > CHECKPOINTING_FROM if checkpointing is None else checkpointing
    kept_by_layer = (1000 + photo) * (10 * text.hidden_size + 4 * text.intermediate_size) * size
    activations = kept_by_layer * (2 if checkpointing else len(decoder.layers))
    logits = 4 * 4 * 300 * text.vocab_size
    return _estimate(
        request,
        compute,
        network.num_parameters() * size + activations + cost.held_bytes + logits,
        model=original.name,
        parameters=network.num_parameters(),
        method=method.name,
        photos={record.name: len(record.photos) for record in request.concepts.values()},
        seconds=round(once + each * cost.likely_rounds),
        most_seconds=round(once + each * settings.rounds),
    )


def _estimate(request: Request, compute: Compute, held_bytes: float, **fields: Any) -> Estimate:
    needed, available = held_bytes / _GIB + _LIBRARIES_GIB, free_bytes(compute.device) / _GIB
    notes = ["Estimates, which may be off by half. Whether the original knows each concept is checked in a real run."]
    notes += ["This run may not fit in the free memory."] * (needed > available)
    return Estimate(
        device=str(compute.device),
        dtype=compute.dtype_name,
        memory_gib=round(needed, 1),
        available_gib=round(available, 1),
        notes=request.notes + notes,
        **fields,
    )
