"""A dry run: count a job's arithmetic and memory from the config, and time this device's matrix product."""

from unsee.concepts.detector.target import Target
from unsee.methods.detector import settings as detection
from unsee.methods.detector.splits import boxes_of
from unsee.methods.settings import REMOVE, Settings
from unsee.models.checkpoint import outline
from unsee.models.device import free_bytes, matrix_rate
from unsee.models.vlm import CHECKPOINTING_FROM
from unsee.results import Estimate
from unsee.workflows.forget.encoding import digests_of, everyday_for
from unsee.workflows.forget.generative import check
from unsee.workflows.intake.detector import Boxes
from unsee.workflows.release import Job

_GIB = 1 << 30
# The share of the matrix-product rate that a whole run reaches, as measured on a CPU.
_EFFICIENCY_BY_BYTES = {4: 0.5, 2: 0.2}
_LIBRARIES_GIB = 1.0
_PASSAGE_TOKENS = 40
# Fitted to OWL-ViT on a CPU.
_NOUN_TOKENS, _PHOTO_TOKENS, _CHANGE_TOKENS = 14_000, 450, 6000


def estimate_detector(job: Job[detection.Settings], boxes: Boxes) -> Estimate:
    source, request, settings = job.source(weights=False), job.request, job.settings
    parameters, trains = outline(source).num_parameters(), settings.method != detection.BY_NAME
    counts = {}
    for record in request.concepts.values():
        target = Target(record.name, (record.name, *record.aliases))
        counts[record.name] = len(record.photos) + sum(bool(boxes_of(target, each)) for each in boxes.annotated)
    photos = sum(min(count, settings.concept_photos * (1 + trains)) for count in counts.values())
    photos += min(len(boxes.annotated), settings.exam_photos + settings.retained_photos * trains) + 2
    # In tokens through the whole network. A step of training runs a few layers of it, forwards and back.
    steps = len(request.named) * settings.steps * (settings.method in detection.WITH_LORA)
    tokens = _NOUN_TOKENS + _PHOTO_TOKENS * (photos + steps / 2)
    tokens += _CHANGE_TOKENS * len(request.named) * (1 + trains) * (not steps)
    seconds = round(2 * parameters * tokens / matrix_rate(job.compute))
    needed, available = (3 + trains) * 4 * parameters / _GIB + _LIBRARIES_GIB, free_bytes(job.compute.device) / _GIB
    return Estimate(
        model=source.name,
        parameters=parameters,
        method=settings.method,
        device=str(job.compute.device),
        dtype=job.compute.dtype_name,
        photos=counts,
        seconds=seconds,
        most_seconds=seconds,
        memory_gib=round(needed, 1),
        available_gib=round(available, 1),
        notes=request.notes + _notes(needed, available),
    )


def _notes(needed: float, available: float) -> list[str]:
    notes = ["Estimates, which may be off by half. Whether the original knows each concept is checked in a real run."]
    return notes + ["This run may not fit in the free memory."] * (needed > available)


def estimate(job: Job[Settings]) -> Estimate:
    source, request, settings = job.outline(), job.request, job.settings
    chat, network = check(job), outline(source)
    config = network.config
    decoder, text = network.get_decoder(), config.get_text_config()
    language = sum(weight.numel() for weight in decoder.layers.parameters())
    vision = network.model.num_parameters() - decoder.num_parameters()

    everyday = everyday_for(request, settings)
    patches, photo, photos = 0, _PASSAGE_TOKENS, len(digests_of(request)) + len(everyday)
    if chat.family.sees:
        inputs = chat.photo_inputs(next(iter((request.photos | everyday).values())).open())
        pixels, patch, photo = inputs["pixel_values"], config.vision_config.patch_size, inputs["input_ids"].shape[1]
        side = patch if isinstance(patch, int) else patch[0]
        patches = len(pixels) if pixels.ndim == 2 else pixels.numel() // (3 * side**2)
    concepts, rows = len(request.concepts), sum(len(chat.prompt(talk.turns).ids) for talk in request.conversations)

    # In tokens through the language model; a backward pass counts as a second forward one.
    seen = photo * chat.family.sees
    asking, checking = concepts * (12_000 + 100 * seen), concepts * (1500 + 16 * photo) + 2500
    if settings.method == REMOVE:
        concepts = len(request.named)
        preparing = (job.earlier is None) * 22_000 + concepts * (9000 + 90 * seen) + rows * 3
        asking, rounds = concepts * (12_000 + 100 * seen), settings.rounds
        one_round, checking = concepts * (5000 + settings.steps * 2.6 * (1000 + 12 * seen)), 0
    else:
        preparing, rounds = photos * 4 * photo + concepts * 2500, 1
        one_round = concepts * settings.steps * 2 * (3 * (photo + 80) + settings.memory_tokens)
    rate = _EFFICIENCY_BY_BYTES[job.compute.dtype.itemsize] * matrix_rate(job.compute)
    once = 2 * (vision * patches * len(request.photos | everyday) + language * (asking + preparing)) / rate
    each = 2 * language * (one_round + checking) / rate

    size, pack = job.compute.dtype.itemsize, 1000 + photo
    checkpointing = settings.gradient_checkpointing
    checkpointing = network.num_parameters() > CHECKPOINTING_FROM if checkpointing is None else checkpointing
    kept_by_layer = pack * (10 * text.hidden_size + 4 * text.intermediate_size) * size
    activations = kept_by_layer * (2 if checkpointing else len(decoder.layers))
    # The ordinary data's statistics, the request's own, and the factors of their sum.
    statistics = 3 * min(2**31, 2 * len(decoder.layers) * text.intermediate_size**2) * (settings.method == REMOVE)
    logits = 4 * 4 * 300 * text.vocab_size
    needed = (network.num_parameters() * size + activations + statistics + logits) / _GIB + _LIBRARIES_GIB
    device = job.compute.device
    available = free_bytes(device) / _GIB
    return Estimate(
        model=job.model,
        parameters=network.num_parameters(),
        method=settings.method,
        device=str(device),
        dtype=job.compute.dtype_name,
        photos={record.name: len(record.photos) for record in request.concepts.values()},
        seconds=round(once + each * rounds),
        most_seconds=round(once + each * settings.rounds),
        memory_gib=round(needed, 1),
        available_gib=round(available, 1),
        notes=request.notes + _notes(needed, available),
    )
