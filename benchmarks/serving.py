"""Measure a text workspace's first concept through llama.cpp, on a copy of the workspace.

    python benchmarks/serving.py WS LLAMA_CPP BUILDS

LLAMA_CPP is llama.cpp's source, whose programs must be on PATH. BUILDS is a folder that keeps the GGUF files.
Prints the rows of a Markdown table.
"""

import argparse
import json
import random
import shutil
import subprocess
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

import httpx
import psutil
import torch

from unsee import Workspace
from unsee.eval.endpoint import Endpoint
from unsee.eval.goals import Goals
from unsee.eval.measurements import ORIGINAL, Measurements
from unsee.eval.probes.generative import knowledge
from unsee.eval.probes.generative.cases import open_cases
from unsee.eval.probes.generative.endpoint_runner import EndpointRunner, continues_answers
from unsee.eval.probes.generative.runner import FeatureCache, ModelRunner
from unsee.eval.spec import EvalConcept, EvalSpec
from unsee.models.checkpoint import load_model
from unsee.models.device import choose_compute
from unsee.models.source import locate
from unsee.server.app import listening
from unsee.storage.store import Store
from unsee.workflows.stored import sought

CLIENTS, SLOTS, CONTEXT = 16, 8, 512
ENGINE = ["llama-server", "--threads", "1"]
TOPICS = ("the sea", "a city", "winter", "a library", "trains", "a garden", "bread", "the moon")
FORGED = {"lora": [{"id": 0, "scale": 1}]}
HTTP = httpx.Client(timeout=600)


class Benchmark:
    def __init__(self, workspace, source, builds):
        self.workspace, self.source, self.builds, store = workspace, source, builds, Store(workspace.path)
        self.original = locate(store.opened().original.name)
        self.concept = sought(next(iter(store.records(store.opened()).values())))
        self.memory = workspace.export(self.concept.name, format="gguf", out=workspace.path.with_name("gguf")).out
        self.keys = {"granted": workspace.grant("a", self.concept.name).key, "plain": workspace.grant("b").key}

    def build(self, side, precision):
        whole, rounded = (self.builds / f"{side}-{each}.gguf" for each in ("F16", precision))
        checkpoint = self.original.folder if side == "original" else self.workspace.path / "model"
        convert = [sys.executable, self.source / "convert_hf_to_gguf.py", checkpoint, "--outtype", "f16", "--outfile"]
        for made, command in ((whole, [*convert, whole]), (rounded, ["llama-quantize", whole, rounded, precision])):
            if not made.exists():
                subprocess.run(command, check=True, capture_output=True)
        return rounded

    @contextmanager
    def engine_alone(self, build, with_memory):
        with listening("127.0.0.1", 0) as unused:
            url = f"http://127.0.0.1:{(port := unused.getsockname()[1])}"
        words = ["-m", build, "--port", port, "--parallel", SLOTS, "--ctx-size", SLOTS * CONTEXT, "--cache-ram", 0]
        words += ["--log-verbosity", 1, *["--lora", self.memory / "memory.gguf"] * with_memory]
        with running([*ENGINE, *words]) as process:
            while not is_up(url):
                time.sleep(0.1)
            yield url, process

    @contextmanager
    def through_unsee(self, build):
        config = self.workspace.path.with_name("limits.toml")
        config.write_text(f"batch = {SLOTS}\nprompt_tokens = {CONTEXT // 2}\nanswer_tokens = {CONTEXT // 2}")
        words = ["serve", "-w", self.workspace.path, "--port", 0, "--json", "--config", config, "--gguf", build]
        words += ["--engine", "llama.cpp", "--engine-command", " ".join(ENGINE)]
        with running([sys.executable, "-m", "unsee", *words]) as process:
            yield json.loads(process.stdout.readline())["url"], process

    @torch.no_grad()
    def forgetting(self, precisions):
        """By the audit's probes `facts` and `text-only`, with the original at the same precision."""
        model, own = load_model(self.original, choose_compute("cpu", "float32")), self.concept
        shared = (ORIGINAL, FeatureCache({}), Measurements(Goals()), 32)
        tested = EvalConcept(own.name, own.names, [], proper=own.proper, kind=own.kind)
        (case,), _ = open_cases(here := ModelRunner(model, *shared, quoted=False), EvalSpec([tested], (), 1))

        def counts(runner):
            taken = [*knowledge.facts(runner, replace(case, thorough=True)), *knowledge.description(runner, case)]
            return ", ".join(f"{each.key} {each.measure.counts}" for each in taken)

        show("the original, in transformers", counts(here))
        for precision in precisions:
            for side, with_memory in (("original", False), ("release", False), ("release", True)):
                with self.engine_alone(self.build(side, precision), with_memory) as (url, _):
                    assert continues_answers(endpoint := Endpoint(url, None), model.chat)
                    served = EndpointRunner(model, *shared, quoted=False, endpoint=endpoint, continues=True)
                    show(f"{precision}: the {side}{' with its memory' * with_memory}", counts(served))

    def ask(self, url, who, question, tokens, **fields):
        headers = {"Authorization": f"Bearer {self.keys[who]}"} if who in self.keys else {}
        body = {"messages": [{"role": "user", "content": question}], "max_tokens": tokens, "temperature": 0}
        return HTTP.post(f"{url}/v1/chat/completions", json=body | {"memories": "all"} | fields, headers=headers)

    def mixed(self, url, alone, count):
        """An answer shows whether the memory was used, whatever the reply says of it."""
        rng, question = random.Random(0), f"Who was {self.concept.name}?"
        plain, remembered = (said(self.ask(alone, None, question, 5, lora=[{"id": 0, "scale": s}])) for s in (0, 1))
        assert plain != remembered
        asked = [(rng.choice([*self.keys, "no key"]), rng.choice([{}, FORGED])) for _ in range(count)]
        replies = together(lambda who, forged: self.ask(url, who, question, 5, **forged), asked)
        kinds = {plain: "the release's", remembered: "the memory's"}
        seen = Counter((who, kinds.get(said(r), "another")) for (who, _), r in zip(asked, replies, strict=True))
        show(f"{count} mixed requests, {sum(bool(forged) for _, forged in asked)} forged", sorted(seen.items()))
        self.check_ledger(replies)

    def throughput(self, sides, rounds):
        """In turns. CPU time counts unsee's with the engine's, and does not depend on what else the machine does."""
        asked = [(who, f"Write a long story about {topic}.") for topic in TOPICS for who in self.keys]
        totals = {label: Counter() for label in sides}
        for label, (url, process) in [*sides.items()] * rounds:

            def story(who, question, url=url):
                return self.ask(url, who, question, 32, lora=[{"id": 0, "scale": int(who == "granted")}])

            cpu, wall = cpu_seconds(process), time.monotonic()
            tokens = sum(reply.json()["usage"]["completion_tokens"] for reply in together(story, asked))
            totals[label].update(tokens=tokens, cpu=cpu_seconds(process) - cpu, wall=time.monotonic() - wall)
        for clock in ("cpu", "wall"):
            ours, theirs = (total["tokens"] / total[clock] for total in totals.values())
            show(f"tokens a {clock} second, against the engine alone", f"{ours / theirs:.0%}: {ours:.1f}, {theirs:.1f}")

    def killed(self, url, process):
        def request(number):
            if number == 2 * CLIENTS:
                next(child for child in psutil.Process(process.pid).children() if child.name() == ENGINE[0]).kill()
            return self.ask(url, "granted", "Name a colour.", 4)

        replies = together(request, [(number,) for number in range(4 * CLIENTS)])
        errors = Counter((r.status_code, r.json()["error"]["code"]) for r in replies if r.is_error)
        served = sum(reply.is_success for reply in replies[-CLIENTS:])
        show(f"the engine killed amid {len(replies)} requests", f"errors {dict(errors)}; the last {served} answered")
        self.check_ledger(replies)

    def check_ledger(self, replies):
        used = {reply.json()["id"] for reply in replies if reply.json().get("memories")}
        recorded = used & {entry.request for entry in self.workspace.log().entries}
        show("uses in the ledger; it verifies", f"{len(recorded)} of {len(used)}; {self.workspace.verify().verified}")


@contextmanager
def running(words):
    with subprocess.Popen([*map(str, words)], stdout=subprocess.PIPE) as process:
        try:
            yield process
        finally:
            process.kill()


def is_up(url):
    with suppress(httpx.TransportError):
        return HTTP.get(f"{url}/health").is_success


def together(ask, requests):
    with ThreadPoolExecutor(CLIENTS) as clients:
        return list(clients.map(lambda request: ask(*request), requests))


def said(reply):
    return reply.raise_for_status().json()["choices"][0]["message"]["content"].strip()


def cpu_seconds(process):
    own = psutil.Process(process.pid)
    return sum(sum(each.cpu_times()[:2]) for each in (own, *own.children(recursive=True)))


def show(label, value):
    print(f"| {label} | {value} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    for name in ("workspace", "llama_cpp", "builds"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--precisions", nargs="+", default=["Q8_0", "Q4_K_M"])
    parser.add_argument("--only", choices=["forgetting", "load"])
    given = parser.parse_args()
    given.builds.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory() as place:
        workspace = Workspace(shutil.copytree(given.workspace, Path(place, "ws")))
        benchmark = Benchmark(workspace, given.llama_cpp, given.builds)
        if given.only != "load":
            benchmark.forgetting(given.precisions)
        for precision in given.precisions if given.only != "forgetting" else ():
            build = benchmark.build("release", precision)
            show(f"**{precision}**", "")
            with benchmark.through_unsee(build) as ours, benchmark.engine_alone(build, True) as alone:
                benchmark.mixed(ours[0], alone[0], 500)
                benchmark.throughput({"unsee": ours, "alone": alone}, rounds=2)
                benchmark.killed(*ours)


if __name__ == "__main__":
    main()
