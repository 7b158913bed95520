"""Answer a job through an engine. Its request is built anew, so no field of the caller's own reaches the engine."""

import json
import logging
import time
from collections.abc import Generator, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from functools import partial
from itertools import chain
from threading import Lock
from typing import Any

import httpx

from unsee.data.messages import image_part, message
from unsee.data.photos import Photo
from unsee.errors import InputError
from unsee.models.device import Compute
from unsee.server.access import Access, AccessControl
from unsee.server.chat_engine import text_check
from unsee.server.faults import callers_fault, reported_to, retried, unavailable
from unsee.server.photos import DecodingTurns
from unsee.server.proxy.choice import MemoryChoice
from unsee.server.proxy.llama_cpp import LlamaCppReplica
from unsee.server.proxy.options import LLAMA_CPP
from unsee.server.proxy.pool import Pool
from unsee.server.proxy.replica import Caller, EngineSetup, Replica
from unsee.server.proxy.vllm import VllmReplica
from unsee.server.service import ChatTask, Ended, Job, Refusal
from unsee.storage import layout

_log = logging.getLogger(__name__)
_PATIENCE_SECONDS = 60  # for a replica that is starting


class ProxyService:
    is_detector = False

    def __init__(self, control: AccessControl, setup: EngineSetup, compute: Compute) -> None:
        self._control, self._setup, self._check = control, setup, text_check(setup.chat, setup.limits)
        manifest = setup.store.opened()
        for concept_id, record in control.records(manifest, [c.id for c in manifest.having("forgotten")[:1]]).items():
            setup.reader.read(manifest, layout.plain_memory(concept_id, manifest.edition, record))  # refuses tokens
        self._pool = Pool(setup, LlamaCppReplica if setup.options.name == LLAMA_CPP else VllmReplica)
        self._choice, self._decoding = MemoryChoice(setup.store, compute), DecodingTurns()
        # Twice the slots, so that a request is ready whenever one comes free.
        self._threads = ThreadPoolExecutor(2 * setup.limits.batch * setup.options.replicas, "unsee-proxy")
        self._recording = Lock()  # the workspace's own lock is polled, which is slow among threads

    @contextmanager
    def working(self) -> Iterator[None]:
        with self._threads, self._pool.running():
            yield

    def check_key(self, key: str | None) -> None:
        retried(lambda: self._control.access(key))

    def check_health(self) -> None:
        retried(self._setup.reader.granted)
        if not self._pool.is_up:
            raise unavailable()

    def submit(self, job: Job) -> None:
        self._check(job)
        self._threads.submit(self._answer, job, time.monotonic() + _PATIENCE_SECONDS)

    def _answer(self, job: Job, deadline: float) -> None:
        if not job.abandoned.is_set():
            with reported_to([job]):
                retried(partial(self._relay, job, self._body(job), deadline))

    def _body(self, job: Job) -> dict[str, Any]:
        assert isinstance(talk := job.task, ChatTask)
        style, as_text = talk.style, self._setup.chat.as_text
        return {
            "messages": [
                message(turn.role, as_text(turn.text), [*map(self._shown, photos)])
                for turn, photos in zip(talk.turns, talk.photos, strict=True)
            ],
            "max_tokens": style.max_tokens,
            "temperature": style.temperature,
            "top_p": style.top_p,
            "stop": style.stop,
            "presence_penalty": style.presence_penalty,
            "frequency_penalty": style.frequency_penalty,
            "stream": True,
            "stream_options": {"include_usage": True},
        }

    def _shown(self, photo: Photo) -> dict[str, Any]:
        """Encoded anew, so that the engine gets it upright, and parses no file of the caller's."""
        with self._decoding.of(photo), callers_fault("messages"):
            return image_part(photo.open())

    def _relay(self, job: Job, body: dict[str, Any], deadline: float) -> None:
        assert isinstance(talk := job.task, ChatTask)
        access = self._control.access(job.key)
        entries = self._choice.chosen(job, "\n".join(turn.text for turn in talk.turns), access)
        caller, vault = Caller(job.key, frozenset(entries)), self._setup.store.vault(access.manifest)
        while True:
            with self._pool.slot(access.manifest, caller, partial(self._waiting, job, access, deadline)) as lent:
                replica, slot = lent
                try:
                    own = body | replica.fields(access.manifest, caller, slot, talk.style)
                    slot.cached_for = None
                    with closing(self._chunks(replica, own)) as chunks:
                        first = next(chunks)
                        stored = {entry.owner: vault.get(entry) for entry in entries}
                        with self._recording:
                            job.tell(self._control.record(job, access, stored))
                        if _pass_on(job, chain([first], chunks)):
                            slot.cached_for = caller
                    return
                except httpx.ConnectError:  # it was dead already, so another can have the request
                    replica.is_broken = True
                except httpx.HTTPError as error:
                    replica.is_broken |= isinstance(error, httpx.TimeoutException)
                    raise _engine_failed(error) from None

    def _waiting(self, job: Job, access: Access, deadline: float, is_any_fit: bool) -> None:
        if job.abandoned.is_set() or (not is_any_fit and time.monotonic() > deadline):
            raise unavailable()
        if not is_any_fit and self._control.access(job.key).manifest.change != access.manifest.change:
            raise InputError("The workspace changed while a request waited for a replica.")

    def _chunks(self, replica: Replica, body: dict[str, Any]) -> Generator[dict[str, Any], None, None]:
        """An engine's own messages may hold paths, so they go to the log alone."""
        with replica.process.client.stream("POST", "/v1/chat/completions", json=body) as reply:
            if reply.status_code == httpx.codes.BAD_REQUEST:
                _log.warning("The engine refused a request: %s", reply.read().decode(errors="replace"))
                cause = f"The messages, their photos and max_tokens may not fit in {self._setup.context:,} tokens."
                raise Refusal(400, "engine_refused", f"The engine refused this request. {cause}", "messages")
            if not reply.is_success:
                raise _engine_failed(reply.read().decode(errors="replace"))
            for data in (line.removeprefix(b"data:") for line in _lines(reply) if line.startswith(b"data:")):
                if data.strip() == b"[DONE]":
                    return
                if "error" in (chunk := json.loads(data)):
                    raise _engine_failed(chunk["error"])
                yield chunk
        raise _engine_failed("its answer was cut off")


def _lines(reply: httpx.Response) -> Iterator[bytes]:
    """httpx's own would also split at a line separator of Unicode's, inside an answer."""
    rest = b""
    for piece in reply.iter_bytes():
        *lines, rest = (rest + piece).split(b"\n")
        yield from lines


def _pass_on(job: Job, chunks: Iterator[dict[str, Any]]) -> bool:
    """Says whether the caller stayed to the end."""
    has_begun, is_cut, usage = False, False, dict[str, int]()
    for chunk in chunks:
        if job.abandoned.is_set():
            return False
        usage = chunk.get("usage") or usage
        for choice in chunk["choices"]:
            is_cut |= choice.get("finish_reason") == "length"
            piece = choice["delta"].get("content") or ""
            if piece := piece if has_begun else piece.lstrip():
                has_begun = True
                job.tell(piece)
    job.tell(Ended("length" if is_cut else "stop", usage["prompt_tokens"], usage["completion_tokens"]))
    return True


def _engine_failed(cause: object) -> Refusal:
    _log.error("An engine failed during a request: %s", cause)
    return Refusal(502, "engine_failed", "The engine failed during this request. Send it again.", retry=1)
