"""The routes under /v1."""

import asyncio
import json
import secrets
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import suppress
from typing import Any

from fastapi import APIRouter, Depends, Request
from fastapi.security import HTTPBearer
from starlette.concurrency import run_in_threadpool
from starlette.responses import StreamingResponse

from unsee.server import schemas
from unsee.server.limits import Limits
from unsee.server.metrics import Metrics
from unsee.server.parsing import read_chat, read_detect
from unsee.server.schemas import MODEL, ChatRequest, Completion, DetectRequest, Found, Usage
from unsee.server.service import ChatTask, DetectTask, Ended, Job, JobEvent, Refusal, Service, Wanted

Listen = Callable[[], Awaitable[Any]]
"""Gives a job's next news, or raises its refusal."""


def routes(service: Service, limits: Limits, metrics: Metrics) -> APIRouter:
    # The guard has checked the key by now. This dependency only puts it into the OpenAPI document.
    router = APIRouter(prefix="/v1", dependencies=[Depends(HTTPBearer(auto_error=False))])
    errors: dict[int | str, dict[str, Any]] = {group: {"model": schemas.Error} for group in ("4XX", "5XX")}
    model = {"id": MODEL, "object": "model", "created": int(time.time()), "owned_by": "unsee"}

    async def submit(
        request: Request, job_id: str, wanted: Wanted, read: Callable[[], ChatTask | DetectTask]
    ) -> Listen:
        inbox, loop = asyncio.Queue[JobEvent](), asyncio.get_running_loop()

        def tell(news: JobEvent) -> None:
            if isinstance(news, Ended):
                metrics.tokens.labels("prompt").inc(news.prompt_tokens)
                metrics.tokens.labels("completion").inc(news.answer_tokens)
            with suppress(RuntimeError):  # the loop has closed
                loop.call_soon_threadsafe(inbox.put_nowait, news)

        async def listen() -> JobEvent:
            if isinstance(news := await inbox.get(), Refusal):
                raise news
            return news

        state = request.state
        await run_in_threadpool(lambda: service.submit(Job(job_id, state.key, wanted, read(), tell, state.abandoned)))
        return listen

    @router.get("/models", responses=errors)
    async def list_models() -> dict[str, Any]:
        return {"object": "list", "data": [model]}

    @router.get("/models/{name}", responses=errors)
    async def get_model(name: str) -> dict[str, Any]:
        if name != MODEL:
            raise Refusal(404, "model_not_found", f"The one model here is {MODEL!r}.", "model")
        return model

    @router.post("/chat/completions", response_model=Completion, responses=errors)
    async def complete_chat(body: ChatRequest, request: Request) -> Any:
        """The next turn of a conversation. With `stream`, as server-sent events."""
        if service.is_detector:
            raise Refusal(404, "wrong_route", "This server holds a detector. Use /v1/detect.")
        job_id = f"chatcmpl-{secrets.token_hex(12)}"
        listen = await submit(request, job_id, body.memories, lambda: read_chat(body, limits))
        begun, pieces = await listen(), []
        head = {"id": job_id, "created": int(time.time()), "model": MODEL, "system_fingerprint": begun.release}
        head["memories"] = begun.memories
        if body.stream:
            events = _events(listen, head, bool(body.stream_options and body.stream_options.include_usage))
            return StreamingResponse(events, media_type="text/event-stream", headers={"Cache-Control": "no-store"})
        while isinstance(news := await listen(), str):
            pieces.append(news)
        choice = schemas.Choice(message=schemas.AssistantMessage(content="".join(pieces)), finish_reason=news.reason)
        return Completion(**head, choices=[choice], usage=_usage(news))

    @router.post("/detect", responses=errors)
    async def detect(body: DetectRequest, request: Request) -> Found:
        """What the detector finds in one photo."""
        if not service.is_detector:
            raise Refusal(404, "wrong_route", "This server holds a generative model. Use /v1/chat/completions.")
        job_id = f"detect-{secrets.token_hex(12)}"
        listen = await submit(request, job_id, body.memories, lambda: read_detect(body, limits))
        begun, found = await listen(), await listen()
        return Found(id=job_id, system_fingerprint=begun.release, detections=found.rows(), memories=begun.memories)

    return router


async def _events(listen: Listen, head: dict[str, Any], with_usage: bool) -> AsyncIterator[str]:
    def event(choices: list[dict[str, Any]], usage: Usage | None = None) -> str:
        counted = {"usage": usage and usage.model_dump()} if with_usage else {}
        return f"data: {json.dumps(head | {'object': 'chat.completion.chunk', 'choices': choices} | counted)}\n\n"

    def change(delta: dict[str, str], ending: str | None = None) -> str:
        return event([{"index": 0, "delta": delta, "finish_reason": ending}])

    yield change({"role": "assistant", "content": ""})
    try:
        while isinstance(news := await listen(), str):
            yield change({"content": news})
    except Refusal as refusal:
        yield f"data: {schemas.error_of(refusal).model_dump_json()}\n\n"
        return
    yield change({}, news.reason) + event([], _usage(news)) * with_usage + "data: [DONE]\n\n"


def _usage(ended: Ended) -> Usage:
    total = ended.prompt_tokens + ended.answer_tokens
    return Usage(prompt_tokens=ended.prompt_tokens, completion_tokens=ended.answer_tokens, total_tokens=total)
