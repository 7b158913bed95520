"""What belongs in `model/`, and what a user has put there."""

from pathlib import Path

from unsee.files import digest_files

_CHECKPOINT_SUFFIXES = {".safetensors", ".json", ".txt", ".model", ".jinja"}
_TEMPLATES = "additional_chat_templates"


def other_files_digest(release: Path) -> str:
    """Of all but the weights. What a file browser leaves behind does not count."""
    return digest_files(path for path in release.glob("[!.]*") if path.is_file() and path.suffix != ".safetensors")


def in_the_way(release: Path, files: str) -> str | None:
    """Why this folder may not be replaced, if something in it would be lost. `files` is its recorded digest."""
    if release.is_symlink():
        return f"{release} is a link, and a new release replaces the folder. Put the folder itself there."
    paths = [
        p for p in sorted(release.glob("*")) if not p.name.startswith((".DS_Store", "._")) and p.name != _TEMPLATES
    ]
    foreign = [p.name for p in paths if p.is_dir() or p.name.startswith(".") or p.suffix not in _CHECKPOINT_SUFFIXES]
    if foreign:
        return f"A new release replaces {release}, and unsee did not write {', '.join(foreign[:10])}. Move that out."
    if other_files_digest(release) != files:
        return f"A new release replaces {release}, where a file was added, changed or removed. Put it back as it was."
    return None
