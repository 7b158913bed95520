"""From a request's JSON to a task, with every check that needs no model."""

import base64
import unicodedata
from pathlib import Path
from urllib.parse import unquote

from unsee.data.names import clean_name
from unsee.data.photos import Photo
from unsee.data.questions import Turn
from unsee.errors import InputError
from unsee.models.streaming import Sampling
from unsee.server.limits import Limits
from unsee.server.schemas import ChatRequest, DetectRequest, Message
from unsee.server.service import ChatTask, DetectTask, Refusal

LONGEST_TOKEN = 32  # characters, on average over a text
_USUAL_ANSWER_TOKENS = 512
# Pillow hands some other formats to outside programs.
_FORMATS = ("JPEG", "MPO", "PNG", "WEBP", "GIF", "BMP", "TIFF", "AVIF", "HEIF")
_ROLES = {"system": "system", "developer": "system", "user": "user", "tool": "user", "assistant": "assistant"}
_UNSUPPORTED = {
    **dict.fromkeys(["logprobs", "top_logprobs", "logit_bias", "audio"]),
    "n": 1,
    "response_format": {"type": "text"},
}
"""Parameters that would change a reply, each with the one value that is honoured."""


def read_chat(body: ChatRequest, limits: Limits) -> ChatTask:
    for name, honoured in _UNSUPPORTED.items():
        if (given := (body.model_extra or {}).get(name)) and given != honoured:
            raise Refusal(400, "unsupported_parameter", f"This server does not support `{name}`.", name)
    # Tools may be offered, since a model is free to call none.
    for name in ("tool_choice", "function_call"):
        if (body.model_extra or {}).get(name) not in (None, "auto", "none"):
            raise Refusal(
                400, "unsupported_parameter", f"This server calls no tools, so `{name}` cannot ask for one.", name
            )
    most = body.max_completion_tokens or body.max_tokens or min(_USUAL_ANSWER_TOKENS, limits.answer_tokens)
    _check(most, limits.answer_tokens, "tokens an answer", "max_tokens")
    _check(len(body.messages), limits.messages, "messages", "messages")
    _check(sum(len(_urls(message)) for message in body.messages), limits.photos, "photos a request", "messages")
    if _ROLES[body.messages[-1].role] != "user":
        raise Refusal(400, "invalid_value", "The last message must be the user's.", "messages")
    if (
        sum(len(part.text) for message in body.messages for part in message.content)
        > LONGEST_TOKEN * limits.prompt_tokens
    ):
        raise too_long(limits.prompt_tokens)
    turns, photos = list[Turn](), list[list[Photo]]()
    for number, message in enumerate(body.messages):
        place, text = f"messages.{number}", "\n".join(part.text for part in message.content if part.type == "text")
        text = unicodedata.normalize("NFC", text)
        turns.append(Turn(_ROLES[message.role], text.strip()))
        if _urls(message) and message.role != "user":
            raise Refusal(400, "invalid_value", f"{place}: only the user's messages take photos.", place)
        photos.append([read_photo(url, place, limits) for url in _urls(message)])
        if message.role == "user" and not (turns[-1].text or photos[-1]):
            raise Refusal(400, "invalid_value", f"{place} has neither text nor a photo.", place)
    stop = (body.stop,) if isinstance(body.stop, str) else tuple(body.stop or ())
    penalties = (body.presence_penalty or 0.0, body.frequency_penalty or 0.0)
    top_p = 1.0 if body.top_p is None else body.top_p
    return ChatTask(turns, photos, Sampling(most, body.temperature or 0.0, top_p, body.seed, stop, *penalties))


def read_detect(body: DetectRequest, limits: Limits) -> DetectTask:
    _check(len(body.queries), limits.queries, "queries", "queries")
    try:
        queries = list(dict.fromkeys(map(clean_name, body.queries)))
    except InputError as error:
        raise Refusal(400, "invalid_value", str(error)[-300:], "queries") from None
    return DetectTask(read_photo(body.image, "image", limits), queries, body.threshold)


def read_photo(url: str, place: str, limits: Limits) -> Photo:
    """Only its header is read here."""
    head, _, content = url.strip().partition(",")
    if not (head.lower().startswith("data:") and head.lower().endswith(";base64")):
        message = f"{place}: the server fetches no URL. Send the photo itself, as data:image/jpeg;base64,..."
        raise Refusal(400, "invalid_image_url", message, place)
    try:
        decoded = base64.b64decode(unquote(content) + "==", altchars=b"-_")
    except ValueError:
        raise Refusal(400, "invalid_image", f"{place}: the photo is not valid base64.", place) from None
    photo = Photo(Path(f"The photo in {place}" + ".heic" * ("/hei" in head.lower())), decoded)
    try:
        kind, (width, height) = photo.format, photo.size
    except InputError as error:
        raise Refusal(400, "invalid_image", str(error), place) from None
    if kind not in _FORMATS:
        raise Refusal(400, "invalid_image", f"{photo.path} is {kind}. Send one of {', '.join(_FORMATS)}.", place)
    _check(width * height / 1e6, limits.megapixels, "megapixels a photo", place)
    return photo


def too_long(most: int) -> Refusal:
    return Refusal(400, "context_length_exceeded", f"The messages are over the limit of {most:,} tokens.", "messages")


def _urls(message: Message) -> list[str]:
    return [part.image_url.url if part.image_url else "" for part in message.content if part.type == "image_url"]


def _check(amount: float, limit: float, unit: str, param: str) -> None:
    if amount > limit:
        raise Refusal(400, "over_limit", f"{param} is over the limit of {limit:,g} {unit}.", param)
