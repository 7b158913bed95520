"""Find a checkpoint on disk or on the Hub, and refuse one that cannot be used before its weights download."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from huggingface_hub import errors as hub_errors
from huggingface_hub import snapshot_download
from huggingface_hub.utils import tqdm

from unsee.errors import InputError
from unsee.files import digest_files, read_text
from unsee.models.detectors import DETECTORS
from unsee.models.families import FAMILIES

_SMALL_FILES = ["*.json", "*.txt", "*.model", "*.jinja"]
ADAPTER_CONFIG = "adapter_config.json"


@dataclass(frozen=True)
class Source:
    name: str
    """A Hub name or an absolute path."""
    folder: Path
    revision: str | None = None
    base: "Source | None" = None
    """For a LoRA checkpoint, the model that it adapts."""
    lender: Path | None = None
    """For a fine-tune that was saved without a processor, the folder of a model that has it."""

    @property
    def folders(self) -> list[Path]:
        """Where its tokenizer, processor and template are looked for, in turn."""
        return [folder for folder in (self.folder, self.base and self.base.folder, self.lender) if folder]

    @property
    def notes(self) -> list[str]:
        if self.base:
            return [f"The original is a LoRA, and was merged into {self.base.name}."]
        is_beside = (self.folder / ADAPTER_CONFIG).exists()
        return ["The original has full weights beside an adapter. They were taken as they are, without it."] * is_beside

    @property
    def full_model(self) -> Path:
        return self.base.folder if self.base else self.folder

    @property
    def model_type(self) -> str:
        return _read_config(self.full_model / "config.json")["model_type"]

    @property
    def is_detector(self) -> bool:
        return self.model_type in DETECTORS

    @property
    def kind(self) -> Literal["generative", "text", "detector"]:
        return "detector" if self.is_detector else "generative" if FAMILIES[self.model_type].sees else "text"

    def digest(self) -> str:
        return digest_files(path for folder in {self.folder, self.full_model} for path in folder.glob("*.safetensors"))


def locate(name: str, revision: str | None = None, *, weights: bool = True, base: str | None = None) -> Source:
    """With `weights` false, only the configs and the tokenizer download. `base` is what it was fine-tuned from."""
    folder, is_local = _folder_of(name, revision)
    name, adapted, lender = str(folder) if is_local else name, None, None
    if (folder / ADAPTER_CONFIG).exists() and not any(folder.glob("model*.safetensors")):
        adapted = _base_of(name, folder, weights, base)
    else:
        _check_config(name, folder)
        lender = _folder_of(base, None)[0] if base else None
    if weights and not is_local:
        _download(name, folder.name, ["*.safetensors"])
    if (weights or is_local) and not any(folder.glob("*.safetensors")):
        raise InputError(f"{name} has no .safetensors weights. Pickled weights can run code: convert them first.")
    return Source(name, folder, None if is_local else folder.name, adapted, lender)


def _folder_of(name: str, revision: str | None) -> tuple[Path, bool]:
    """And whether it is the user's own."""
    if (local := Path(name).expanduser()).is_dir():
        return local.resolve(), True
    if local.is_absolute() or local.exists() or name.startswith("."):
        raise InputError(f"{name} is not a model's folder.")
    return _download(name, revision, _SMALL_FILES), False


def _base_of(name: str, folder: Path, weights: bool, given: str | None) -> Source:
    config = _read_config(folder / ADAPTER_CONFIG)
    if config.get("peft_type") != "LORA":
        raise InputError(f"{name} is a {config.get('peft_type')} adapter. Of adapters, only LoRA can be merged.")
    base_name = given or config.get("base_model_name_or_path")
    if not base_name or Path(base_name).resolve() == folder:
        raise InputError(f"{folder / ADAPTER_CONFIG} does not name the model that it adapts. Give it with --base.")
    try:
        base = locate(base_name, None if given else config.get("revision"), weights=weights)
    except InputError as error:
        raise InputError(f"{name} adapts {base_name}. {error} If that has moved, give it with --base.") from None
    if base.base:
        raise InputError(f"{name} adapts another adapter. Merge {base_name} into its model first.")
    return base


def _check_config(name: str, folder: Path) -> None:
    if not (folder / "config.json").exists():
        raise InputError(f"{name} is not a Hugging Face checkpoint: it has no config.json.")
    config = _read_config(folder / "config.json")
    text_config = config.get("text_config") or config
    if config.get("quantization_config") or text_config.get("quantization_config") or config.get("quantization"):
        raise InputError(
            f"{name} is quantised, and an edit cannot be merged into quantised weights. "
            "Use the full-precision checkpoint, and quantise the release afterwards."
        )
    if config.get("model_type") not in FAMILIES | DETECTORS:
        raise InputError(
            f"{name} is of type {config.get('model_type')!r}. Supported types, in their transformers ports "
            f"(often named -hf): {', '.join(FAMILIES | DETECTORS)}."
        )


def _read_config(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(read_text(path)))
    except (ValueError, TypeError) as error:
        raise InputError(f"{path} is not a valid JSON object: {error}") from None


class _SlowDownloadBar(tqdm):
    """Shows only once a download has taken a while, so that a cached model prints nothing."""

    def __init__(self, *args: Any, **options: Any) -> None:
        super().__init__(*args, **options | {"delay": 5, "leave": False})


def _download(name: str, revision: str | None, patterns: list[str]) -> Path:
    try:
        files: dict[str, Any] = {"allow_patterns": patterns, "ignore_patterns": ["*/*"]}
        return Path(snapshot_download(name, revision=revision, tqdm_class=_SlowDownloadBar, **files))
    except hub_errors.GatedRepoError:
        raise InputError(
            f"{name} is gated. Accept its terms at https://huggingface.co/{name}, "
            "then run `hf auth login` or set HF_TOKEN."
        ) from None
    except (hub_errors.RepositoryNotFoundError, hub_errors.HFValidationError):
        raise InputError(
            f"{name} is neither a folder nor a model on the Hub. If it is private, run `hf auth login`."
        ) from None
    except (hub_errors.HfHubHTTPError, OSError) as error:
        raise InputError(f"Cannot download {name}: {error}") from None


def saved_at(folder: Path) -> Source:
    """A checkpoint that unsee wrote."""
    return locate(str(folder.resolve()))
