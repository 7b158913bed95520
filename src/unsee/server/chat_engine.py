"""Conversations on a generative release, in one batch whatever their memories."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache
from threading import Lock

from torch import Tensor

from unsee.concepts.retrieval import EmbeddingCache, MemoryIndex
from unsee.data.photos import Photo
from unsee.memory import remembering
from unsee.models.batch import Batch, BatchRow
from unsee.models.chat import Chat
from unsee.models.image_features import ImageFeatures
from unsee.models.streaming import TokenStream
from unsee.server.access import Access, AccessControl
from unsee.server.faults import callers_fault
from unsee.server.limits import Limits
from unsee.server.parsing import LONGEST_TOKEN, too_long
from unsee.server.photos import EncodedPhotos
from unsee.server.service import ChatTask, Ended, Job, Refusal
from unsee.workflows.inference import LoadedRelease


@dataclass(eq=False)
class _Answering:
    job: Job
    row: BatchRow
    writer: TokenStream
    prompt_tokens: int


def text_check(chat: Chat, limits: Limits) -> Callable[[Job], None]:
    """`chat` must be no engine's own, since a tokenizer serves one thread at a time."""
    lock, most = Lock(), _most_tokens(chat, limits)

    def check(job: Job) -> None:
        assert isinstance(talk := job.task, ChatTask)
        if any(talk.photos) and not chat.family.sees:
            raise Refusal(400, "invalid_value", "This model reads text alone, and takes no photo.", "messages")
        if sum(len(turn.text) for turn in talk.turns) > most * LONGEST_TOKEN:
            raise too_long(most)
        with lock:
            if sum(len(chat.encode(turn.text)) for turn in talk.turns) > most:
                raise too_long(most)

    return check


class ChatEngine:
    def __init__(
        self, release: LoadedRelease, control: AccessControl, limits: Limits, observe: Callable[[int], None]
    ) -> None:
        """`observe` is told how many answers each step had."""
        self._release, self._control, self._limits, self._observe = release, control, limits, observe
        self.edition, self._batch = release.edition, Batch(release.model, limits.batch)
        self._answering: list[_Answering] = []
        self._photos, self._embeddings = EncodedPhotos(release.model), EmbeddingCache()

    @property
    def jobs(self) -> list[Job]:
        return [each.job for each in self._answering]

    def begin(self, job: Job, access: Access) -> None:
        assert isinstance(talk := job.task, ChatTask)
        model, chat = self._release.model, self._release.model.chat
        with callers_fault("messages"):
            shown = [[self.see(job.key, photo) for photo in photos] for photos in talk.photos]
            prompt = chat.conversation(talk.turns, shown)
        if len(prompt.ids) > (most := _most_tokens(chat, self._limits)):
            raise too_long(most)
        text = "\n".join(turn.text for turn in talk.turns)
        images: list[ImageFeatures | None] = [*dict.fromkeys(image for turn in shown for image in turn)] or [None]

        @cache
        def index() -> MemoryIndex:
            return self._release.index_of(access.manifest, access.granted, self._embeddings)

        chosen = access.chosen(job.wanted, lambda: {id_ for s in images for id_ in index().needed(model, text, s)})
        stored = self._control.memories(access, chosen)
        query = remembering(prompt, self._release.joined_for(stored, text, images, index))
        if (room := chat.context_length - len(query)) < 1:
            raise too_long(chat.context_length - 1 - len(query) + len(prompt.ids))
        if job.abandoned.is_set():
            return
        job.tell(self._control.record(job, access, stored))
        row, logits = self._batch.start(query)
        writer = TokenStream(chat, replace(talk.style, max_tokens=min(room, talk.style.max_tokens)))
        self._write(_Answering(job, row, writer, len(query)), logits)

    def step(self) -> None:
        # If the step fails, its answers are all dropped.
        going, self._answering = [each for each in self._answering if not each.job.abandoned.is_set()], []
        if going:
            self._observe(len(going))
            logits = self._batch.step([each.row for each in going], [each.writer.tokens[-1] for each in going])
            for each, own in zip(going, logits, strict=True):
                self._write(each, own)

    def _write(self, answering: _Answering, logits: Tensor) -> None:
        job, writer = answering.job, answering.writer
        if piece := writer.write(logits):
            job.tell(piece)
        if writer.ending:
            job.tell(Ended(writer.ending, answering.prompt_tokens, len(writer.tokens)))
        else:
            self._answering.append(answering)

    def has_seen(self, key: str | None, photo: Photo) -> bool:
        return self._photos.has_seen(key, photo)

    def see(self, key: str | None, photo: Photo) -> ImageFeatures:
        return self._photos.see(key, photo)


def _most_tokens(chat: Chat, limits: Limits) -> int:
    return min(limits.prompt_tokens, chat.context_length - 1)
