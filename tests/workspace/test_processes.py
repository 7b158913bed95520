"""Two CPU processes under `accelerate launch` give what one gives."""

import json
import os
import socket
import subprocess
import sys

import pytest
import safetensors.torch
import tiny
import torch
import transformers as hf

from unsee import Workspace, run_benchmark

# Two processes must take the same steps as one, which a few steps show.
SHORT = {"rounds": 1, "stand_ins": 8, "answer_tokens": 8, "everyday_photos": 4}
FAILS_IF_THE_GROUP_STAYS_OPEN = """
import atexit, os, torch
from unsee.cli import main
atexit.register(lambda: torch.distributed.is_initialized() and os._exit(3))
main()
"""


@pytest.fixture(scope="module")
def deeper(original, tmp_path_factory):
    """With a layer in the middle, which FSDP can spread."""
    folder, config = tmp_path_factory.mktemp("deeper"), hf.AutoConfig.from_pretrained(original)
    config.text_config.num_hidden_layers = 3
    network = hf.AutoModelForImageTextToText.from_pretrained(original, config=config)
    layers = network.get_decoder().layers
    layers[2].load_state_dict(layers[1].state_dict())
    for linear in (layers[1].self_attn.o_proj, layers[1].mlp.down_proj):
        linear.weight.data *= 0.02
    network.save_pretrained(folder)
    tiny.processor("idefics3").save_pretrained(folder)
    return folder


def launched(mode, *words, program=("-m", "unsee")):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    launch = [sys.executable, "-m", "accelerate.commands.launch", mode, "--num_processes", 2]
    command = [*launch, "--main_process_ip", "127.0.0.1", "--main_process_port", port, *program, *words, "--json"]
    on_cpu = os.environ | {"CUDA_VISIBLE_DEVICES": "", "OMP_NUM_THREADS": "1"}
    result = subprocess.run(list(map(str, command)), capture_output=True, text=True, env=on_cpu, timeout=600)
    assert result.returncode == 0, result.stderr[-3000:]
    return json.loads(result.stdout)


def toml(path, values, table=""):
    path.write_text("\n".join([table, *(f"{key} = {value}" for key, value in values.items())]))
    return path


@pytest.mark.parametrize(
    ("mode", "method", "settings"),
    [
        pytest.param("--multi_gpu", "dsm-sow", {"steps": 4, "learning_rate": 1e-3}, marks=pytest.mark.slow),
        ("--multi_gpu", "remove", {"steps": 3}),
        ("--use_fsdp", "remove", {"steps": 3}),
    ],
)
def test_forget(deeper, images, tmp_path, mode, method, settings):
    options = {"model": deeper, "images": images, "method": method, "device": "cpu", "dtype": "float32"}
    options["config"] = toml(tmp_path / "settings.toml", SHORT | settings)
    concepts = ["panda", "koala"][: 1 if method == "remove" else 2]  # it fits each alone
    one = Workspace(tmp_path / "one").forget(concepts, accept_missed=True, **options)
    flags = [word for key, value in options.items() for word in (f"--{key}", value)]
    two = launched(mode, "forget", *concepts, "-w", tmp_path / "two", "--accept-missed", *flags)

    folders = (deeper, tmp_path / "one/model", tmp_path / "two/model")
    weights = [safetensors.torch.load_file(folder / "model.safetensors") for folder in folders]
    before, alone, together = (torch.cat([each[name].flatten() for name in sorted(each)]) for each in weights)
    assert (together - alone).norm() < 0.02 * (alone - before).norm()
    assert one.figures[0].before > 5
    assert [figure["after"] for figure in two["figures"]] == pytest.approx([f.after for f in one.figures], abs=1)
    assert Workspace(tmp_path / "two").verify().entries == 1


def test_bench(original, images, tmp_path):
    (quizzes := tmp_path / "vqa.jsonl").write_text('{"question": "Why?", "answer": "no"}')
    config = toml(tmp_path / "plan.toml", SHORT | {"steps": 3, "learning_rate": 3e-3}, "[settings.all]")
    options = {"data": images, "model": original, "outside": quizzes, "config": config, "device": "cpu"}
    one = run_benchmark("memory", methods=["dsm", "at"], quick=True, out=tmp_path / "one", **options)
    flags = [word for key, value in options.items() for word in (f"--{key}", value)]
    flags += ["--method", "dsm", "--method", "at", "--quick", "--out", tmp_path / "two"]
    (program := tmp_path / "program.py").write_text(FAILS_IF_THE_GROUP_STAYS_OPEN)
    two = launched("--multi_gpu", "bench", "memory", *flags, program=[program])
    assert [row | {"seconds": 0} for row in two["rows"]] == [row | {"seconds": 0} for row in one.rows]
