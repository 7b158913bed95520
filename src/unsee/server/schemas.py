"""The JSON of requests, replies and errors, in OpenAI's shapes."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, field_validator
from starlette.responses import JSONResponse

from unsee.server.service import Refusal, Wanted

MODEL = "unsee"
"""The workspace's folder or the original's name could give a concept away."""
Memories = Annotated[Wanted, Field(description="Of the key's memories: those that fit, all, none, or these.")]
Stop = Annotated[str, Field(min_length=1, max_length=200)]


class Body(BaseModel):
    # With a length to check, pydantic also refuses a string that holds half of a surrogate pair.
    model_config = ConfigDict(str_max_length=2**31, allow_inf_nan=False)


class Url(Body):
    url: str = Field(description="A data URL. The server fetches nothing.")


class Part(Body):
    type: Literal["text", "image_url"]
    text: str = ""
    image_url: Url | None = None

    @field_validator("image_url", mode="before")
    @classmethod
    def _as_url(cls, given: Any) -> Any:
        return {"url": given} if isinstance(given, str) else given


class Message(Body):
    role: Literal["system", "developer", "user", "assistant", "tool"]
    content: list[Part] = Field([], max_length=1024, fail_fast=True, description="Text, or a list of parts.")

    @field_validator("content", mode="before", json_schema_input_type=str | list[Part] | None)
    @classmethod
    def _as_parts(cls, given: Any) -> Any:
        return [{"type": "text", "text": given}] if isinstance(given, str) else [] if given is None else given


class StreamOptions(Body):
    include_usage: bool | None = None


class ChatRequest(Body):
    model_config = ConfigDict(extra="allow")

    model: str = Field(MODEL, description="There is one model, and any name means it.")
    messages: list[Message] = Field(min_length=1, fail_fast=True)
    memories: Memories = "auto"
    max_tokens: int | None = Field(None, ge=1)
    max_completion_tokens: int | None = Field(None, ge=1)
    temperature: float | None = Field(None, ge=0, le=2, description="The default is 0.")
    top_p: float | None = Field(None, ge=0, le=1)
    presence_penalty: float | None = Field(None, ge=-2, le=2)
    frequency_penalty: float | None = Field(None, ge=-2, le=2)
    seed: int | None = Field(None, ge=-(2**63), lt=2**63)
    stop: Stop | Annotated[list[Stop], Field(max_length=16)] | None = None
    stream: bool | None = None
    stream_options: StreamOptions | None = None


class Usage(BaseModel):
    prompt_tokens: int
    completion_tokens: int
    total_tokens: int


class AssistantMessage(BaseModel):
    role: Literal["assistant"] = "assistant"
    content: str


class Choice(BaseModel):
    index: int = 0
    message: AssistantMessage
    finish_reason: Literal["stop", "length"]
    logprobs: None = None


class Completion(BaseModel):
    id: str
    object: Literal["chat.completion"] = "chat.completion"
    created: int
    model: str
    system_fingerprint: str = Field(description="The start of the release's digest.")
    choices: list[Choice]
    usage: Usage
    memories: list[str] = Field(description="The concepts whose memories were used.")


class DetectRequest(Body):
    model_config = ConfigDict(extra="forbid")

    model: str = MODEL
    image: str = Field(description="A data URL. The server fetches nothing.")
    queries: list[str] = Field(min_length=1, fail_fast=True)
    threshold: float | None = Field(None, ge=0, le=1)
    memories: Memories = "auto"


class Box(BaseModel):
    label: str
    score: float
    box: list[float] = Field(description="x1, y1, x2, y2, in pixels of the upright photo.")


class Found(BaseModel):
    id: str
    system_fingerprint: str
    detections: list[Box]
    memories: list[str]


class Problem(BaseModel):
    message: str
    type: str
    param: str | None
    code: str


class Error(BaseModel):
    error: Problem


def error_of(refusal: Refusal) -> Error:
    kinds = {401: "authentication_error", 403: "permission_error", 429: "rate_limit_error"}
    kind = kinds.get(refusal.status, "server_error" if refusal.status >= 500 else "invalid_request_error")
    return Error(error=Problem(message=str(refusal), type=kind, param=refusal.param, code=refusal.code))


def refused(refusal: Refusal) -> JSONResponse:
    headers = {"Retry-After": str(refusal.retry)} if refusal.retry else {}
    headers |= {"WWW-Authenticate": "Bearer"} if refusal.status == 401 else {}
    return JSONResponse(error_of(refusal).model_dump(), refusal.status, headers)
