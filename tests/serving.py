"""A real `unsee serve` process, and what its clients send."""

import base64
import json
import os
import subprocess
import sys
import time
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import httpx
import openai
import psutil
import tiny
from prometheus_client.parser import text_string_to_metric_families

from unsee import Workspace
from unsee.data.photos import encoded


@dataclass
class Server:
    workspace: Workspace
    url: str
    process: subprocess.Popen

    def client(self, key):
        return openai.OpenAI(base_url=f"{self.url}/v1", api_key=key, max_retries=0)

    def post(self, body, key=None, route="chat/completions"):
        headers = {"Authorization": f"Bearer {key}"} if key else {}
        return httpx.post(f"{self.url}/v1/{route}", json=body, headers=headers, timeout=600)

    def engines(self):
        """The processes that it started, less the shells that clear up after them."""
        children = psutil.Process(self.process.pid).children()
        return [child for child in children if child.status() != psutil.STATUS_ZOMBIE and child.name() != "sh"]

    def private_folders(self):
        return [Path(pointer.read_text()) for pointer in self.workspace.path.glob(".unsee-engine-*")]

    def is_healthy(self):
        return httpx.get(f"{self.url}/health").is_success

    def metric(self, name, **labels):
        families = text_string_to_metric_families(httpx.get(f"{self.url}/metrics").text)
        samples = [sample for family in families for sample in family.samples if sample.name == name]
        return sum(sample.value for sample in samples if labels.items() <= sample.labels.items())


@contextmanager
def served(workspace, *flags, **limits):
    config = workspace.path.with_name("limits.toml")
    config.write_text("".join(f"{name} = {value}\n" for name, value in limits.items()))
    words = ["serve", "-w", workspace.path, "--port", 0, "--json", "--config", config, *flags]
    words += ["--device", "cpu", "--dtype", "float32"]
    command, environment = [sys.executable, "-m", "unsee", *map(str, words)], os.environ | {"OMP_NUM_THREADS": "1"}
    with subprocess.Popen(command, stdout=subprocess.PIPE, env=environment) as process:
        try:
            yield Server(workspace, json.loads(process.stdout.readline())["url"], process)
        finally:
            process.kill()


def data_url(image, kind="PNG"):
    return f"data:image/{kind.lower()};base64,{base64.b64encode(encoded(image, kind)).decode()}"


def asking(name, question="What is this?", number=50, url=None):
    photo = {"type": "image_url", "image_url": {"url": url or data_url(tiny.photo(name, number))}}
    return [{"role": "user", "content": [photo, {"type": "text", "text": question}]}]


def said_in(reply):
    assert reply.status_code == 200, reply.text
    return reply.json()["choices"][0]["message"]["content"]


def until(happened):
    deadline = time.monotonic() + 300
    while not happened():
        assert time.monotonic() < deadline
        time.sleep(0.05)
