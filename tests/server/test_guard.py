"""The queue, the rate and hang-ups, with a service that never answers until it is told to."""

import json
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from threading import Thread

import httpx
import pytest
import uvicorn
from hypothesis import given, settings
from hypothesis import strategies as st
from serving import until

from unsee.errors import InputError
from unsee.server.app import application, listening
from unsee.server.guard import Rates
from unsee.server.limits import Limits
from unsee.server.metrics import Metrics
from unsee.server.service import Ended, Refusal, Started, fault

BODY = {"messages": [{"role": "user", "content": "Why?"}]}


class Waiting:
    is_detector = False

    def __init__(self):
        self.jobs = []

    def check_key(self, key):
        if key == "breaks":
            raise RuntimeError("a secret")
        if key == "wrong":
            raise Refusal(401, "invalid_api_key", "No such key.")

    def submit(self, job):
        self.jobs.append(job)


@contextmanager
def guarded(is_public=False, **limits):
    service = Waiting()
    server = uvicorn.Server(
        uvicorn.Config(application(service, Limits(**limits), Metrics(), is_public), log_level="critical")
    )
    with listening("127.0.0.1", 0) as listener:
        (thread := Thread(target=server.run, args=([listener],))).start()
        try:
            yield service, listener.getsockname(), f"http://127.0.0.1:{listener.getsockname()[1]}/v1"
        finally:
            server.should_exit = server.force_exit = True
            thread.join()


def sent(address, body, missing=0):
    content, connection = json.dumps(body).encode(), socket.create_connection(address)
    head = f"POST /v1/chat/completions HTTP/1.1\r\nHost: x\r\nContent-Length: {len(content) + missing}\r\n"
    connection.sendall(f"{head}Content-Type: application/json\r\n\r\n".encode() + content)
    return connection


@pytest.mark.parametrize("stream", [False, True])
def test_a_full_queue_refuses_and_a_client_that_hangs_up_frees_its_place(stream):
    with guarded(batch=1, queue=0) as (service, address, url):
        with sent(address, BODY | {"stream": stream}) as connection:
            until(lambda: service.jobs)
            service.jobs[0].tell(Started("", []))
            assert not stream or connection.recv(12) == b"HTTP/1.1 200"
            full = httpx.post(f"{url}/chat/completions", json=BODY)
            assert (full.status_code, full.json()["error"]["code"], full.headers["retry-after"]) == (
                503,
                "queue_full",
                "1",
            )
            assert not service.jobs[0].abandoned.is_set()
        until(service.jobs[0].abandoned.is_set)
        with ThreadPoolExecutor() as client:
            reply = client.submit(httpx.post, f"{url}/chat/completions", json=BODY)
            until(lambda: len(service.jobs) == 2)
            for news in (Started("", []), "So.", Ended("stop", 1, 1)):
                service.jobs[1].tell(news)
        assert reply.result().json()["choices"][0]["message"]["content"] == "So."


def test_a_body_that_never_ends_loses_its_place():
    with guarded(body_seconds=0.05) as (_, address, _), sent(address, BODY, missing=1) as connection:
        assert connection.recv(12) == b"HTTP/1.1 408"


def test_each_key_has_its_own_rate_and_a_fault_tells_nothing():
    with guarded(requests_per_minute=1) as (_, _, url):
        replies = [httpx.get(f"{url}/models", headers={"Authorization": f"Bearer {key}"}) for key in [*"aba", "breaks"]]
    assert [reply.status_code for reply in replies] == [200, 200, 429, 500]
    assert 0 < int(replies[2].headers["retry-after"]) <= 60 and "secret" not in replies[3].text


def test_a_fault_in_a_stream_is_an_error_event():
    with guarded() as (service, _, url), ThreadPoolExecutor() as client:
        reply = client.submit(httpx.post, f"{url}/chat/completions", json=BODY | {"stream": True})
        until(lambda: service.jobs)
        for news in (Started("", []), "So", fault()):
            service.jobs[0].tell(news)
        assert json.loads(reply.result().text.split("data: ")[-1])["error"]["type"] == "server_error"


@settings(derandomize=True, deadline=None)
@given(st.integers(1, 20), st.lists(st.floats(0, 10), max_size=80))
def test_a_rate_lets_a_minutes_worth_through_at_once_and_no_more_in_the_long_run(per_minute, pauses):
    rates, now, passed = Rates(per_minute), 0.0, 0
    for pause in pauses:
        try:
            rates.take("a", now := now + pause)
            passed += 1
        except Refusal:
            assert passed >= per_minute
    assert passed <= per_minute * (1 + now / 60) + 1e-3


def test_a_port_in_use_is_refused():
    with listening("127.0.0.1", 0) as taken, pytest.raises(InputError, match="Choose another --host or --port"):
        listening(*taken.getsockname())


@pytest.mark.parametrize(("is_public", "statuses"), [(True, [401, 401, 200]), (False, [200] * 3)])
def test_metrics_need_a_key_where_other_machines_can_reach_them(is_public, statuses):
    with guarded(is_public) as (_, _, url):
        headers = [{}, {"Authorization": "Bearer wrong"}, {"Authorization": "Bearer a"}]
        assert [httpx.get(url.replace("v1", "metrics"), headers=h).status_code for h in headers] == statuses


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ({"messages": BODY["messages"] * 1000}, "256 messages"),
        ({"messages": [{}] * 100_000}, "commas and brackets"),
        (BODY | {"memories": ["a"] * 100_000}, "commas and brackets"),
    ],
)
def test_a_body_of_too_many_values_is_refused_before_it_is_parsed(body, message):
    with guarded() as (_, _, url):
        # Cut off, so that only a check that comes before the parser can name the limit.
        reply = httpx.post(f"{url}/chat/completions", content=json.dumps(body)[:-1])
    assert reply.status_code == 400 and message in reply.json()["error"]["message"]


def test_offered_tools_and_an_empty_answer_are_taken_but_a_call_cannot_be_required():
    messages = [*BODY["messages"], {"role": "assistant", "content": None}, *BODY["messages"]]
    body = {"messages": messages, "tools": [{"type": "function", "function": {"name": "time"}}]}
    with guarded() as (service, address, url), sent(address, body):
        until(lambda: service.jobs)
        assert [turn.text for turn in service.jobs[0].task.turns] == ["Why?", "", "Why?"]
        assert httpx.post(f"{url}/chat/completions", json=body | {"tool_choice": "required"}).status_code == 400
