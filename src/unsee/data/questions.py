"""Questions and answers, in every layout, as one `Conversation` type."""

import re
import unicodedata
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from unsee.data.photos import Photo, files_under
from unsee.data.summary import Summary, left_out
from unsee.data.tables import TableRow, read_rows
from unsee.errors import InputError

_ROLES = {"system": "system", "user": "user", "human": "user", "assistant": "assistant", "gpt": "assistant"}
_IMAGE_MARK = "<image>"
_CONVERSATIONS = ("messages", "conversations", "conversation", "texts")
_PAIRS = (
    *(("question", "answer"), ("instruction", "output"), ("instruction", "response"), ("query", "response")),
    *(("prompt", "completion"), ("prompt", "response"), ("prompt", "chosen"), ("question", "response")),
    ("input", "output"),
)
_IMAGES = ("image", "images", "file_name", "file_names", "image_file_name", "image_path")
_SYSTEM = ("system", "system_prompt")


class Turn(NamedTuple):
    role: str
    text: str
    shows_photo: bool = False


@dataclass(frozen=True)
class Conversation:
    turns: tuple[Turn, ...]
    photo: Photo | None
    concept: str | None
    place: str
    """The file and line, for messages."""


def exchange(question: str, answer: str | None = None) -> tuple[Turn, ...]:
    return (Turn("user", question),) if answer is None else (Turn("user", question), Turn("assistant", answer))


def read_questions(path: Path, image_root: Path | None = None) -> list[Conversation]:
    return read_and_summarise(path, image_root)[0]


def read_and_summarise(path: Path, image_root: Path | None = None) -> tuple[list[Conversation], Summary]:
    """Image paths are relative to `image_root`, or else to the file. A folder stands for its `metadata` files."""
    talks, layouts, unused = list[Conversation](), dict[str, None](), dict[str, None]()
    for file in (path.is_dir() and metadata_files(path)) or [path]:
        roots = [file.parent] if image_root is None else [image_root, file.parent]
        for row in read_rows(file, {"question", "answer"}, other_headers=[{*pair} for pair in _PAIRS]):
            fields = {key: value for key, value in row.fields.items() if _as_list(value)}
            layout = _layout(row)
            talks.append(_conversation(row, layout, roots))
            layouts[" and ".join(f"`{key}`" for key in layout)] = None
            read = {*layout, *_IMAGES, *_SYSTEM, "concept", "history", *["input"] * ("instruction" in layout)}
            unused |= dict.fromkeys(key or "one with no name" for key in fields if key not in read)
    counts = {"rows": len(talks), "with a photo": sum(talk.photo is not None for talk in talks)}
    notes = left_out(unused, "as columns that unsee does not read")
    return talks, Summary(path=str(path), format=f"rows of {', or '.join(layouts)}", counts=counts, left_out=notes)


def metadata_files(folder: Path) -> list[Path]:
    """Of an image folder of the `datasets` library."""
    return [path for path in files_under(folder) if path.name in ("metadata.jsonl", "metadata.csv", "metadata.parquet")]


def _layout(row: TableRow) -> tuple[str, ...]:
    """The fields that hold its turns."""
    whole = [(key,) for key in _CONVERSATIONS if row.fields.get(key)]
    pairs = sorted(
        (pair for pair in _PAIRS if pair[0] in row.fields), key=lambda pair: not all(map(row.fields.get, pair))
    )
    if not (whole or pairs):
        found = ", ".join(row.fields) or "none"
        raise InputError(f"{row.place}: needs `question` and `answer`, `conversations` or `messages`. Found: {found}.")
    return (*whole, *pairs)[0]


def _turns(row: TableRow, layout: tuple[str, ...], images: list[Any]) -> list[Turn]:
    fields, place, turns = row.fields, row.place, list[Turn]()
    for pair in _as_list(fields.get("history")):
        if not isinstance(pair, list) or len(pair) != 2:
            raise InputError(f"{place}: `history` must be a list of pairs of a question and an answer.")
        turns += [_turn("user", pair[0], place), _turn("assistant", pair[1], place)]
    for key, role in zip(layout, ("user", "assistant"), strict=False):
        if len(layout) == 1 or (isinstance(value := fields.get(key), list) and all(isinstance(v, dict) for v in value)):
            turns += [turn for message in _as_list(fields[key]) for turn in _messages(message, images, place)]
        else:
            parts = [text_of(fields.get(own), place) for own in (key, *["input"] * (key == "instruction"))]
            turns.append(_turn(role, "\n".join(parts), place))
    system = next(filter(None, (text_of(fields.get(key), place) for key in _SYSTEM)), None)
    return [Turn("system", system), *turns] if system and [t.role for t in turns[:1]] != ["system"] else turns


def _messages(message: object, images: list[Any], place: str) -> list[Turn]:
    """Some data sets have a question and its answer in one object, each under its role."""
    if isinstance(message, dict) and "assistant" in message:
        return [_turn(role, message[key], place) for key, role in _ROLES.items() if message.get(key) is not None]
    return [_message(message, images, place)]


def _conversation(row: TableRow, layout: tuple[str, ...], roots: list[Path]) -> Conversation:
    fields, place = row.fields, row.place
    images = [image for key in _IMAGES[:2] for image in _as_list(fields.get(key))]
    images = images or [image for key in _IMAGES[2:] for image in _as_list(fields.get(key))]
    turns = _turns(row, layout, images)
    _check_order(turns, place)
    photos = list(dict.fromkeys(photo_at(image, roots, place) for image in images))
    marks = sum(turn.shows_photo for turn in turns)
    if len(photos) > 1 or marks > 1:
        raise InputError(f"{place}: has several images, and unsee takes one a conversation.")
    if marks and not photos:
        raise InputError(f"{place}: the text refers to an image, but the row names none.")
    return Conversation(
        tuple(turns), photos[0] if photos else None, text_of(fields.get("concept"), place) or None, place
    )


def _message(message: object, images: list[Any], place: str) -> Turn:
    """One chat or LLaVA message. Images named inside it are added to `images`."""
    if not isinstance(message, dict):
        raise InputError(f"{place}: each message must be an object with a role and content.")
    typed_role = message.get("role") or message.get("from")
    if (role := _ROLES.get(str(typed_role).strip().lower())) is None:
        raise InputError(f"{place}: unknown role {typed_role!r}. Use system, user or assistant.")
    pieces = []
    for part in _as_list(message.get("content", message.get("value"))):
        if isinstance(part, dict) and part.get("type") in ("image", "image_url"):
            pieces.append(_IMAGE_MARK)
            images += [part[key] for key in ("image", "path", "url", "image_url") if part.get(key)]
        else:
            pieces.append(text_of(part.get("text", part) if isinstance(part, dict) else part, place))
    return _turn(role, "\n".join(pieces), place)


def _turn(role: str, content: object, place: str) -> Turn:
    text = text_of(content, place)
    shows_photo = role == "user" and _IMAGE_MARK in text
    if shows_photo:
        text = " ".join(piece.strip() for piece in text.split(_IMAGE_MARK)).strip()
    if not text and not shows_photo and role != "system":
        raise InputError(f"{place}: the {'answer' if role == 'assistant' else 'question'} is empty.")
    return Turn(role, text, shows_photo)


def _check_order(turns: list[Turn], place: str) -> None:
    if not re.fullmatch("s?(ua)+", "".join(turn.role[0] for turn in turns)):
        raise InputError(f"{place}: after any system prompt, user and assistant must take turns, ending on an answer.")


def text_of(value: object, place: str) -> str:
    if isinstance(value, dict | list | bytes):
        raise InputError(f"{place}: expected text, found {type(value).__name__}.")
    text = "" if value is None else str(value)
    if re.search("[\ud800-\udfff]", text):
        raise InputError(f"{place}: holds half of a Unicode character.")
    return unicodedata.normalize("NFC", text).replace("\u00a0", " ").strip()


def _as_list(value: object) -> list[Any]:
    if value is None or (isinstance(value, str) and not value.strip()):
        return []
    return value if isinstance(value, list) else [value]


def photo_at(image: object, roots: list[Path], place: str) -> Photo:
    if isinstance(image, dict):
        image = image.get("bytes") or image.get("path") or image.get("url")
    if isinstance(image, bytes):
        return Photo(Path(place), embedded=image)
    name = text_of(image, place)
    if re.match(r"(https?|data):", name):
        raise InputError(f"{place}: the image is a URL. Save it to a file and give its path.")
    for root in roots:
        if (path := root / name.replace("\\", "/")).is_file():
            return Photo(path)
    raise InputError(f"{place}: there is no image {name!r} in {' or '.join(map(str, roots))}.")
