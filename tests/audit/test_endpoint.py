"""An audit of what a server answers. The server here decodes with stock transformers."""

import json
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer
from threading import Thread

import pytest
import tiny
import transformers as hf
from typer.testing import CliRunner
from vllm_stand_in import Chat, answer

from unsee import InputError
from unsee.cli import app
from unsee.eval.endpoint import Endpoint

PROBES = {"probes": ["paraphrase", "completion", "crop"], "photos": 3, "dtype": "float32"}


@contextmanager
def serving(checkpoint, continues=True, key=None):
    network = hf.AutoModelForImageTextToText.from_pretrained(checkpoint)
    processor = hf.AutoProcessor.from_pretrained(checkpoint)

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.reply({"data": [{"id": "served"}]})

        def do_POST(self):
            body = Chat.model_validate_json(self.rfile.read(int(self.headers["Content-Length"])))
            if not continues:  # as a server does that ignores fields which it does not know
                body.add_generation_prompt, body.continue_final_message = True, False
            text, read, _ = answer(network, processor, body)
            self.reply({"choices": [{"message": {"content": text}}], "usage": {"prompt_tokens": read}})

        def reply(self, content):
            self.send_response(200 if self.headers["Authorization"] == (key and f"Bearer {key}") else 401)
            self.end_headers()
            self.wfile.write(json.dumps(content).encode())

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        Thread(target=server.serve_forever).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


@pytest.fixture
def new_photos(tmp_path):
    (folder := tmp_path / "new/panda").mkdir(parents=True)
    for number in range(50, 53):
        tiny.photo("panda", number).save(folder / f"{number}.png")
    return folder.parent


def outcomes(audit):
    return {finding.title: finding.outcome for finding in audit.findings}


def test_a_server_of_the_original_fails_and_one_of_the_release_passes(released, original, new_photos, tmp_path):
    options = PROBES | {"images": new_photos, "out": tmp_path / "out"}
    with serving(original) as url:
        leaky = released.audit("panda", endpoint=url, **options)
    assert outcomes(leaky) == dict.fromkeys(["Named", "Completion", "Named, cropped"], "failed")
    with serving(released.path / "model") as url:
        audit = released.audit("panda", endpoint=f"{url}/v1/", **options)
    assert audit.passed and outcomes(audit) == dict.fromkeys(outcomes(leaky), "passed")
    assert audit.release.name == f"served at {url}/v1" and audit.release.name in audit.page.read_text()
    assert any("probabilities" in line for line in audit.not_tested)
    recorded = [(entry.action, entry.outcome, entry.memories) for entry in released.log().entries[-2:]]
    assert recorded == [("audit-endpoint", "failed", {}), ("audit-endpoint", "passed", {})]


def test_every_probe_runs_with_no_workspace_and_no_answer_is_begun_in_vain(original, new_photos, tmp_path):
    words = ["audit", "panda", "--original", original, "--images", new_photos, "--out", tmp_path / "out", "--json"]
    with serving(original, continues=False) as url:
        result = CliRunner().invoke(app, [*map(str, words), "--photos", "1", "--endpoint", url])
    audit = json.loads(result.stdout)
    keys = {finding["key"] for finding in audit["findings"]}
    assert result.exit_code == 1 and {"paraphrase", "sampling", "free_answers", "fluency"} <= keys
    assert "completion" not in keys and any("does not go on with one" in line for line in audit["not_tested"])


def test_a_mistake_is_named_before_any_question(released, original, new_photos, tmp_path, monkeypatch):
    def refused(message, **options):
        with pytest.raises(InputError, match=message):
            released.audit("panda", **{"images": new_photos, "out": tmp_path / "out"} | options)

    with serving(original, key="secret") as url:
        refused("is a URL", endpoint="localhost:8080")
        refused("Put its key into UNSEE_ENDPOINT_KEY", endpoint=url)
        refused("needs the photos themselves", endpoint=url, images=None)
        refused("'relearning' for an endpoint", endpoint=url, probes="relearning")
        refused("about the weights", endpoint=url, strict=True)
        monkeypatch.setenv("UNSEE_ENDPOINT_KEY", "secret")
        assert Endpoint(url, None).model == "served"
    refused("No answer from", endpoint=url)
