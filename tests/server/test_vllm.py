"""`serve --engine vllm`, as a real process in front of a stand-in for vLLM."""

import json
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import pytest
import vllm_stand_in
from serving import asking, said_in, served, until

from unsee import InputError, Workspace

GRANTS = {"studio": ["panda"], "rival": ["panda"], "both": ["panda", "koala"], "plain": []}


@contextmanager
def on_stand_in(workspace, replicas, **limits):
    record = workspace.path.with_name("record.jsonl")
    record.touch()
    command = f"{sys.executable} {vllm_stand_in.__file__} serve --record {record}"
    with served(workspace, "--engine", "vllm", "--engine-command", command, "--replicas", replicas, **limits) as server:
        yield server


def received(server, route="chat"):
    lines = server.workspace.path.with_name("record.jsonl").read_text().split("\n")[:-1]
    return [body for body in map(json.loads, lines) if body["route"] == route]


@pytest.fixture(scope="module")
def server(first_release, tmp_path_factory):
    copy = shutil.copytree(first_release[0].path.with_name("unused"), tmp_path_factory.mktemp("vllm") / "ws")
    with on_stand_in(Workspace(copy), 2) as running:
        yield running


@pytest.fixture(scope="module")
def keys(server):
    return {grantee: server.workspace.grant(grantee, concepts).key for grantee, concepts in GRANTS.items()}


def post(server, key, name, **fields):
    return server.post({"messages": asking(name), "max_tokens": 12} | fields, key)


def test_each_key_gets_its_own_memories_and_the_ledger_has_the_use(server, keys):
    reply = post(server, keys["studio"], "panda")
    assert (said_in(reply), reply.json()["memories"]) == ("This is a panda.", ["panda"])
    entry = server.workspace.log().entries[-1]
    assert (entry.action, entry.who, entry.request) == ("serve", "studio", reply.json()["id"])
    assert post(server, keys["both"], "koala").json()["memories"] == ["koala"]
    assert post(server, keys["both"], "llama").json()["memories"] == []
    for name in ("panda", "koala"):
        assert name in said_in(post(server, keys["both"], name, memories="all"))
        assert name not in said_in(post(server, keys["plain"], name, memories="all"))
    assert post(server, keys["studio"], "koala", memories=["koala"]).status_code == 403


def test_a_callers_model_and_adapter_fields_never_reach_the_engine(server, keys):
    assert "panda" in said_in(post(server, keys["studio"], "panda", memories="all"))
    theirs = received(server)[-1]
    forged = {"model": theirs["model"], "cache_salt": theirs["cache_salt"], "lora": [{"id": 0, "scale": 1}]}
    forged |= {"lora_request": {"lora_name": theirs["model"]}, "chat_template": "x"}
    for key in (keys["plain"], None):
        assert "panda" not in said_in(post(server, key, "panda", **forged))
        assert received(server)[-1]["model"] == "release"
        assert received(server)[-1]["cache_salt"] != theirs["cache_salt"]


def test_a_cached_prompt_serves_one_key_with_one_set_of_memories(server, keys):
    callers = [("studio", "all"), ("studio", "all"), ("studio", "none"), ("rival", "all"), ("both", "all")]
    for grantee, memories in callers:
        said_in(post(server, keys[grantee], "llama", memories=memories))
    salts = [body["cache_salt"] for body in received(server)[-len(callers) :]]
    assert salts[0] == salts[1] and len({*salts}) == len({*callers})


def test_sampling_and_streams_pass_through(server, keys):
    sampling = {"temperature": 0.5, "seed": -3, "stop": list("uvwxyz"), "presence_penalty": 1.0, "max_tokens": 3}
    with server.client(keys["studio"]) as client:
        options = sampling | {"top_p": 0, "stream": True, "stream_options": {"include_usage": True}}
        *chunks, last = client.chat.completions.create(model="unsee", messages=asking("panda"), **options)
    assert "".join(chunk.choices[0].delta.content or "" for chunk in chunks) == "This is a"
    assert (chunks[-1].choices[0].finish_reason, last.usage.completion_tokens) == ("length", 3)
    assert sampling.items() <= received(server)[-1].items()


def test_the_engines_refusal_is_passed_on_without_its_words(server, keys):
    reply = post(server, keys["plain"], "llama", max_tokens=399)
    assert reply.status_code == 400 and "400 tokens" in reply.text and str(server.workspace.path) not in reply.text


def test_a_replica_that_dies_costs_only_the_request_that_it_held(server, keys):
    before, holding = len(received(server)), {"messages": [{"role": "user", "content": vllm_stand_in.HOLD}]}
    with ThreadPoolExecutor(1) as client:
        held = client.submit(server.post, holding, keys["studio"])
        until(lambda: len(received(server)) > before)
        (victim,) = [engine for engine in server.engines() if engine.pid == received(server)[-1]["process"]]
        victim.kill()
        assert (held.result().status_code, held.result().json()["error"]["code"]) == (502, "engine_failed")
    assert said_in(post(server, keys["studio"], "panda")) == "This is a panda."
    until(lambda: len(server.engines()) == 2 and victim not in server.engines())
    assert server.workspace.verify().verified


def test_revoking_and_erasing_need_no_restart_and_no_adapter_outlives_them_or_the_server(released):
    key, brief = (released.grant(grantee, ["panda", "koala"]).key for grantee in ("both", "brief"))
    with on_stand_in(released, 1) as server:
        assert "koala" in said_in(post(server, brief, "koala", memories="all"))
        adapter, (engine,) = Path(received(server, "load")[-1]["lora_path"]), server.engines()
        (folder,) = server.private_folders()
        assert adapter.is_dir() and adapter.is_relative_to(folder) and folder.stat().st_mode & 0o777 == 0o700
        released.revoke("brief")
        assert post(server, brief, "koala", memories="all").status_code == 401
        released.erase("koala")
        assert not adapter.exists()
        until(lambda: not engine.is_running())
        until(server.is_healthy)
        assert "koala" not in said_in(post(server, key, "koala", memories="all"))
        assert "panda" in said_in(post(server, key, "panda", memories="all"))
        (folder,), (engine,) = server.private_folders(), server.engines()
        server.process.kill()
        until(lambda: not folder.exists() and not server.private_folders())
        until(lambda: not engine.is_running() or engine.status() == "zombie")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"engine": "tgi"}, "Use llama.cpp or vllm"),
        ({"replicas": 2}, "go with --engine"),
        ({"engine": "vllm", "replicas": 0}, "from 1 to 64"),
        ({"engine": "vllm", "gguf": __file__}, "--gguf is used only with llama.cpp"),
        ({"engine": "vllm", "engine_command": "no-such-vllm serve"}, "no program 'no-such-vllm'"),
        ({"engine": "vllm", "engine_command": "false"}, "must hold `vllm serve`"),
        ({"engine": "vllm", "engine_command": "false serve"}, "false ended as it started"),
        ({"engine": "llama.cpp"}, "--gguf is needed"),
        ({"engine": "llama.cpp", "gguf": "nowhere"}, "no file at nowhere"),
        ({"engine": "llama.cpp", "gguf": __file__}, "--mmproj is needed"),
        ({"engine": "llama.cpp", "gguf": __file__, "mmproj": __file__, "engine_command": "false"}, "not a whole GGUF"),
    ],
)
def test_a_mistake_is_named_and_leaves_nothing(released, options, message):
    with pytest.raises(InputError, match=message):
        released.serve(port=0, **options)
    assert not [*released.path.glob(".unsee-engine-*")]
