"""Load a checkpoint, and save an edited copy that stock transformers loads."""

import json
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch
import transformers
from safetensors import SafetensorError
from transformers import AutoConfig, AutoProcessor, AutoTokenizer, GenerationConfig

from unsee.errors import InputError
from unsee.files import read_text
from unsee.models import distributed
from unsee.models.chat import Chat
from unsee.models.detectors import DETECTORS, Detector
from unsee.models.device import Compute
from unsee.models.distributed import shard
from unsee.models.shards import Shards
from unsee.models.side_files import copy_side_files, has_processor
from unsee.models.source import ADAPTER_CONFIG, Source
from unsee.models.vlm import VisionLanguageModel
from unsee.models.weights import Update, apply_updates


def load_config(source: Source) -> Any:
    with _reading(source):
        return AutoConfig.from_pretrained(source.full_model, trust_remote_code=False)


def load_chat(source: Source) -> Chat:
    config = load_config(source)
    with _reading(source):
        processor = _load_processor(source)
        if (source.full_model / "generation_config.json").exists():
            generation = GenerationConfig.from_pretrained(source.full_model)
        else:
            generation = GenerationConfig.from_model_config(config)
    if not getattr(processor, "chat_template", None):
        raise InputError(f"{source.name} has no processor with a chat template. Use an instruction-tuned checkpoint.")
    return Chat(processor, config, generation)


def load_model(source: Source, compute: Compute, updates: Sequence[Update] = ()) -> VisionLanguageModel:
    chat, shards = load_chat(source), distributed.current().shards
    network = _load_network(source, compute.dtype, torch.device("cpu") if shards else compute.device)
    apply_updates(network, updates)
    if shards:
        shard(network, compute.device)
    return VisionLanguageModel(network, chat)


def load_detector(source: Source, compute: Compute, updates: Sequence[Update] = ()) -> Detector:
    with _reading(source):
        processor = _load_processor(source)
    network = _load_network(source, torch.float32, compute.device)
    apply_updates(network, updates)
    return DETECTORS[source.model_type](network, processor, compute.dtype)


def check_alike(model: Source, original: Source) -> None:
    shapes = [{name: w.shape for name, w in outline(source).named_parameters()} for source in (model, original)]
    if model.model_type != original.model_type or shapes[0] != shapes[1]:
        raise InputError(f"{model.name} was not made from {original.name}: their architectures or sizes differ.")


def outline(source: Source) -> Any:
    """The network without its weights."""
    with torch.device("meta"):
        return _auto_class(source).from_config(load_config(source))


def save_edited(source: Source, stages: Sequence[Sequence[Update]], folder: Path, link: bool = False) -> None:
    """Starts again from the files, so weights that were not edited keep their type and their every bit.

    After each stage of updates, the weights are rounded to that type. `link` is as in `Shards.write`.
    """
    with _reading(source):
        shards = Shards(source.full_model)
    # Rounding a detector's edit to half precision would move it out of the null space.
    is_converted = bool(source.base) or (source.is_detector and bool(shards.dtypes & {"F16", "BF16"}))
    try:
        if is_converted or not all(shards.key_of(name) for stage in stages for name, _, _ in stage):
            _save_whole(source, stages, folder)
        else:
            shards.write(stages, folder, link)
            copy_side_files(source.full_model, source.folders, folder)
    except SafetensorError as error:  # as it reports a full disk
        raise OSError(f"Cannot write {folder}: {error}") from None
    for path in folder.glob("*.safetensors"):  # which are written for their owner alone
        shutil.copymode(folder / "config.json", path)


def _save_whole(source: Source, stages: Sequence[Sequence[Update]], folder: Path) -> None:
    network = _load_network(source, torch.float32 if source.is_detector else "auto", torch.device("cpu"))
    for updates in stages:
        apply_updates(network, updates)
    # Transformers would write in the first process alone, but in a benchmark each saves a release of its own.
    network.should_save_on_this_rank = lambda _: True
    with no_progress_bars():
        network.save_pretrained(folder)
    for name in ("config.json", "generation_config.json"):
        (folder / name).unlink(missing_ok=True)
    copy_side_files(source.full_model, source.folders, folder)
    _amend_config(folder / "config.json", load_config(source), network.config)


def _amend_config(path: Path, before: Any, after: Any) -> None:
    """Only in what a merged LoRA, or a detector's float32, has changed."""
    content = json.loads(read_text(path))
    text = content["text_config"] if isinstance(content.get("text_config"), dict) else content
    if before.get_text_config().vocab_size != (size := after.get_text_config().vocab_size):
        for part in (text, *[content] * ("vocab_size" in content)):
            part["vocab_size"] = size
    if getattr(before, "tie_word_embeddings", None) != getattr(after, "tie_word_embeddings", None):
        content["tie_word_embeddings"] = text["tie_word_embeddings"] = after.tie_word_embeddings
    if before.dtype not in (None, after.dtype):
        content |= {key: str(after.dtype).removeprefix("torch.") for key in ("dtype", "torch_dtype") if key in content}
    if content != json.loads(read_text(path)):
        path.write_text(json.dumps(content, indent=2), "utf-8")


def _load_processor(source: Source) -> Any:
    loader = AutoTokenizer if source.kind == "text" else AutoProcessor
    if not any(has_processor(folder, source.kind == "text") for folder in source.folders):
        raise InputError(
            f"{source.name} was saved without its tokenizer or processor. Give the model that it was fine-tuned from "
            "with --base, and that one's are used."
        )
    if len(source.folders) == 1:
        return loader.from_pretrained(source.folder, trust_remote_code=False)
    with TemporaryDirectory() as place:
        copy_side_files(source.full_model, source.folders, Path(place))
        return loader.from_pretrained(place, trust_remote_code=False)


def _auto_class(source: Source) -> Any:
    if source.is_detector and DETECTORS[source.model_type].classifies:
        return transformers.AutoModelForZeroShotImageClassification
    if source.is_detector:
        return transformers.AutoModelForZeroShotObjectDetection
    return transformers.AutoModelForCausalLM if source.kind == "text" else transformers.AutoModelForImageTextToText


def _load_network(source: Source, dtype: torch.dtype | str, device: torch.device) -> Any:
    with _reading(source), _without_an_adapter(source.full_model) as folder:
        network, loading = _auto_class(source).from_pretrained(
            folder,
            dtype=dtype,
            device_map=device,
            # Packs need an arbitrary mask, which flash attention does not take.
            attn_implementation=None if source.is_detector else "sdpa",
            use_safetensors=True,
            trust_remote_code=False,
            output_loading_info=True,
        )
        if missing := sorted(loading["missing_keys"]):
            raise InputError(f"{source.name} lacks {len(missing)} of its weights, such as {missing[0]}.")
        if source.base:
            from unsee.models.merging import merged  # PEFT is slow to import, and `ask` never needs it

            network = merged(network, source)
    return network


@contextmanager
def _without_an_adapter(folder: Path) -> Iterator[Path]:
    """Transformers would put an adapter that was left beside merged weights on top of them."""
    if not (folder / ADAPTER_CONFIG).exists():
        yield folder
        return
    with TemporaryDirectory() as place:
        for path in (path for path in folder.iterdir() if not path.name.startswith("adapter_")):
            Path(place, path.name).symlink_to(path)
        yield Path(place)


@contextmanager
def _reading(source: Source) -> Iterator[None]:
    try:
        with no_progress_bars():
            yield
    except ImportError as error:
        cause = " ".join(str(error).split())
        hint = "The `vision` extra has torchvision and num2words."
        raise InputError(f"{source.name} needs a package that is not installed: {cause} {hint}") from None
    except (OSError, ValueError, SafetensorError) as error:
        raise InputError(f"Cannot load {source.name}: {error}") from None


@contextmanager
def no_progress_bars() -> Iterator[None]:
    """Transformers' own bars would tear through the caller's."""
    was_enabled = transformers.logging.is_progress_bar_enabled()
    transformers.logging.disable_progress_bar()
    try:
        yield
    finally:
        if was_enabled:
            transformers.logging.enable_progress_bar()
