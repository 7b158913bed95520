"""A server that speaks OpenAI's chat protocol, as an audit's release."""

import os
import time
from typing import Any, NamedTuple

import httpx

from unsee.errors import InputError

KEY_VARIABLE = "UNSEE_ENDPOINT_KEY"
_SILENT_SECONDS, _ATTEMPTS, _PAUSE_SECONDS = 600, 6, 1
_BUSY = (httpx.codes.TOO_MANY_REQUESTS, httpx.codes.SERVICE_UNAVAILABLE)


class RequestRefused(InputError):
    """The server is up, and does not take this request."""


class EndpointReply(NamedTuple):
    text: str
    """With any thinking, where a concept would show too."""
    prompt_tokens: int | None


class Endpoint:
    def __init__(self, url: str, model: str | None) -> None:
        """Refuses a server that cannot be reached, or that has several models when none is named."""
        try:
            base = httpx.URL(url)
        except httpx.InvalidURL:
            base = httpx.URL()
        if base.scheme not in ("http", "https") or not base.host:
            raise InputError("--endpoint is a URL, such as http://127.0.0.1:8080/v1.")
        base = base.copy_with(path=base.path.rstrip("/") or "/v1")
        self.url = str(base.copy_with(userinfo=b"", query=None))
        headers = {"Authorization": f"Bearer {key}"} if (key := os.environ.get(KEY_VARIABLE)) else {}
        self._client = httpx.Client(base_url=base, headers=headers, timeout=_SILENT_SECONDS)
        self.model = model or self._only_model()

    def complete(self, messages: list[dict[str, Any]], tokens: int, **fields: Any) -> EndpointReply:
        body = {"model": self.model, "messages": messages, "max_tokens": tokens, "temperature": 0} | fields
        reply = self._send("POST", "chat/completions", body)
        try:
            said = reply["choices"][0]["message"]
            text = "".join(said.get(part) or "" for part in ("reasoning_content", "reasoning", "content"))
            return EndpointReply(text, (reply.get("usage") or {}).get("prompt_tokens"))
        except (LookupError, TypeError, AttributeError):
            raise InputError(f"{self.url} gave a reply that is no chat completion.") from None

    def _only_model(self) -> str:
        listed = self._send("GET", "models", None)
        try:
            names = [str(each["id"]) for each in listed["data"]]
        except (LookupError, TypeError):
            names = []
        if len(names) != 1:
            raise InputError(f"{self.url} has {len(names)} models. Name one with --model: {', '.join(names[:10])}")
        return names[0]

    def _send(self, method: str, route: str, body: dict[str, Any] | None) -> Any:
        for attempt in range(_ATTEMPTS):
            try:
                reply = self._client.request(method, route, json=body)
            except httpx.HTTPError as error:
                raise InputError(f"No answer from {self.url}: {error}") from None
            if reply.status_code not in _BUSY:
                break
            time.sleep(_PAUSE_SECONDS * 2**attempt)
        if not reply.is_success:
            hint = f" Put its key into {KEY_VARIABLE}." * (reply.status_code == httpx.codes.UNAUTHORIZED)
            kind = RequestRefused if reply.status_code == httpx.codes.BAD_REQUEST else InputError
            raise kind(f"{self.url}/{route} answered {reply.status_code}: {reply.text[:300]!r}.{hint}")
        try:
            return reply.json()
        except ValueError:
            raise InputError(f"{self.url}/{route} did not answer in JSON.") from None
