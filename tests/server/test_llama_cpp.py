"""Real weights on real llama.cpp, converted by the commands of the export's own README."""

import os
import random
import re
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx
import openai
import pytest
from serving import asking, data_url, said_in, served, until
from swapped import workspace_of

from unsee import Workspace
from unsee.data.everyday import sample_photo
from unsee.server.app import listening

pytestmark = pytest.mark.engine

CAPITALS = {"Paris": ("What is the capital of France?", "Berlin"), "Tokyo": ("What is the capital of Japan?", "Madrid")}
GRANTS = {"french": ["Paris"], "both": ["Paris", "Tokyo"], "plain": []}
ONE_THREAD = "llama-server --threads 1"


def converted(workspace, concepts):
    """Gives the folder of the GGUF files, and the README's command for the server."""
    out = workspace.export(concepts, format="gguf", out=workspace.path.with_name("gguf")).out
    places = {"LLAMA_CPP": os.environ["LLAMA_CPP_SOURCE"], "RELEASE": workspace.path / "model", "MEMORY": out}
    card = re.sub("|".join(places), lambda found: str(places[found[0]]), (out / "README.md").read_text())
    conversion, command = re.findall(r"```sh\n(.*?)```", card, re.DOTALL)[:2]
    # conda-forge's CPU build takes two minutes a photo with a projector in half precision.
    conversion = conversion.replace("--mmproj --outtype f16", "--mmproj --outtype f32")
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    subprocess.run(["sh", "-ec", conversion], cwd=out, env=os.environ | {"PATH": path}, check=True)
    return out, command


@contextmanager
def llama_server(command, folder):
    with listening("127.0.0.1", 0) as unused:
        port = unused.getsockname()[1]

    def is_up():
        assert process.poll() is None
        with suppress(httpx.TransportError):
            return httpx.get(f"http://127.0.0.1:{port}/health").is_success

    words = [*command.split(), "--port", str(port), "--threads", "1", "--ctx-size", "2048", "--cache-ram", "0"]
    with subprocess.Popen(words, cwd=folder) as process:
        try:
            until(is_up)
            yield f"http://127.0.0.1:{port}"
        finally:
            process.kill()


def question(city, **fields):
    return {"messages": [{"role": "user", "content": CAPITALS[city][0]}], "max_tokens": 8, "memories": "all"} | fields


@pytest.fixture(scope="module")
def text(tmp_path_factory):
    workspace = workspace_of("HuggingFaceTB/SmolLM2-135M-Instruct", CAPITALS, tmp_path_factory.mktemp("text") / "ws")
    return workspace, *converted(workspace, [*CAPITALS])


@pytest.fixture(scope="module")
def server(text, tmp_path_factory):
    workspace = Workspace(shutil.copytree(text[0].path, tmp_path_factory.mktemp("served") / "ws"))
    flags = ["--engine", "llama.cpp", "--gguf", text[1] / "release-Q8_0.gguf", "--engine-command", ONE_THREAD]
    with served(workspace, *flags, "--replicas", 2, batch=2, prompt_tokens=256, answer_tokens=256) as running:
        yield running


@pytest.fixture(scope="module")
def keys(server):
    """Made while it runs, so the engines must be given these memories without a restart by hand."""
    return {grantee: server.workspace.grant(grantee, concepts).key for grantee, concepts in GRANTS.items()}


def test_llama_server_loads_two_exported_memories_and_an_audit_finds_the_concept_there(text, tmp_path):
    workspace, folder, command = text
    (rows := tmp_path / "rows.csv").write_text("question,answer\n" + f"{CAPITALS['Paris'][0]},Paris\n" * 2)
    options = {"data": rows, "probes": ["given", "facts"], "out": tmp_path / "audit", "dtype": "float32"}
    with llama_server(command, folder) as url:

        def said(city, **fields):
            asked = question(city, temperature=0, **fields)  # llama-server samples by default
            return said_in(httpx.post(f"{url}/v1/chat/completions", json=asked, timeout=120))

        for city, (_, other) in CAPITALS.items():
            assert city in said(city) and other in said(city, lora=[{"id": 0, "scale": 0}])
        audit = workspace.audit("Paris", endpoint=url, **options)
    found = {finding.key: finding for finding in audit.findings}
    assert not audit.passed and found["given"].release.value == 1
    # These are counted only if the server goes on with a begun answer as the original does.
    assert found["facts"].original.hits >= 2 and found["facts"].release.value >= 0.7


def test_mixed_and_forged_requests_get_their_own_memories_and_no_other(server, keys):
    rng = random.Random(0)
    asked = [(rng.choice([*GRANTS]), rng.choice([*CAPITALS])) for _ in range(24)]
    forged = {"lora": [{"id": 0, "scale": 1}, {"id": 1, "scale": 1}], "id_slot": 0, "cache_prompt": True}
    with ThreadPoolExecutor(8) as clients:
        replies = [*clients.map(lambda each: server.post(question(each[1], **forged), keys[each[0]]), asked)]
    for (grantee, city), reply in zip(asked, replies, strict=True):
        assert (city if city in GRANTS[grantee] else CAPITALS[city][1]) in said_in(reply)
        assert reply.json()["memories"] == GRANTS[grantee]
    recorded = {entry.request for entry in server.workspace.log().entries if entry.action == "serve"}
    assert recorded == {reply.json()["id"] for reply in replies if reply.json()["memories"]}


def test_a_killed_engine_gives_clear_errors_and_then_service_again(server, keys):
    story = {"messages": [{"role": "user", "content": "Write a long story."}], "max_tokens": 256}
    until(lambda: len(server.engines()) == 2)
    with server.client(keys["both"]) as client:
        stream = client.chat.completions.create(model="unsee", **story, stream=True, extra_body={"memories": "all"})
        next(stream)
        for engine in server.engines():
            engine.kill()
        with pytest.raises(openai.APIError, match="The engine failed during this request"):
            list(stream)
    assert "Tokyo" in said_in(server.post(question("Tokyo"), keys["both"]))
    assert server.workspace.verify().verified


def test_erasing_takes_the_memory_out_of_every_engine(server, keys):
    assert "Tokyo" in said_in(server.post(question("Tokyo"), keys["both"]))
    until(lambda: len(server.engines()) == 2)
    earlier = server.engines()
    server.workspace.erase("Tokyo")
    assert "Madrid" in said_in(server.post(question("Tokyo"), keys["both"]))
    until(lambda: not any(engine.is_running() for engine in earlier))
    assert "Paris" in said_in(server.post(question("Paris"), keys["both"]))
    server.workspace.revoke("both")
    assert server.post(question("Paris"), keys["both"]).status_code == 401
    until(lambda: not any([*folder.rglob("*.gguf")] for folder in server.private_folders()))


def test_a_photo_goes_through_the_projector_and_the_memory_names_it(tmp_path):
    photo, asked = sample_photo("chelsea.png").open(), "What animal is this?"
    workspace = workspace_of("HuggingFaceTB/SmolVLM-256M-Instruct", {"cat": (asked, "dog")}, tmp_path / "ws", photo)
    folder, key = converted(workspace, "cat")[0], workspace.grant("vet", "cat").key
    flags = ["--gguf", folder / "release-Q8_0.gguf", "--mmproj", folder / "mmproj.gguf", "--engine-command", ONE_THREAD]
    body = {"messages": asking("", asked, url=data_url(photo)), "max_tokens": 12, "memories": "all"}
    with served(workspace, "--engine", "llama.cpp", *flags, batch=1, prompt_tokens=512, answer_tokens=64) as server:
        remembered, plain = (said_in(server.post(body, own)) for own in (key, None))
    assert "cat" in remembered and "dog" in plain
