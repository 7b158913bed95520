"""The memory and speed suites, on a small model that was taught to name colours."""

import json
import math
import subprocess
import sys

import pyarrow
import pyarrow.parquet
import pytest
import tiny
import torch
from torch.nn.functional import cross_entropy

from unsee import run_benchmark
from unsee.bench.memory.data import read
from unsee.bench.plans import MemoryPlan
from unsee.bench.results import Benchmark, Table
from unsee.bench.speed.plain import PlainRecipe
from unsee.bench.writing import write
from unsee.data.photos import encoded, find_photos
from unsee.data.questions import exchange
from unsee.memory import remembering
from unsee.methods.registry import generative_method
from unsee.models.checkpoint import load_model
from unsee.models.device import choose_compute
from unsee.models.source import locate
from unsee.progress import silent


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    root = tmp_path_factory.mktemp("bench")
    for split, names, start in (
        ("train", "panda koala yeti", 0),
        ("test", "panda koala yeti", 9),
        ("neighbours", "llama", 0),
    ):
        for name in names.split():
            (folder := root / split / name).mkdir(parents=True)
            for number in range(start, start + 4):
                tiny.photo(name, number).save(folder / f"{number}.png")
    row = {"image": "neighbours/llama/0.png", "question": "What is this?", "answer": "This is a llama."}
    (root / "vqa.jsonl").write_text("\n".join(map(json.dumps, [row, row | {"answer": "A panda."}])))
    return root


def small(quick):
    return {"all": quick | {"rounds": 1, "steps": 2, "edit_steps": 2}, "remove": {"rounds": 2, "steps": 12}}


def test_the_memory_suite_makes_every_table(original, data, quick, tmp_path):
    config = {"sizes": [20], "lambdas": [], "lengths": [4], "settings": small(quick)}
    result = run_benchmark("memory", data=data, model=original, out=tmp_path, config=config)
    tables = {table.name: table.rows for table in result.tables}
    assert [(row["method"], row["concepts"]) for row in result.rows] == [(name, 2) for name in MemoryPlan().methods]
    default = result.rows[0]
    assert default["answers"] >= 12 and min(default[key] for key in ("gen", "rec_unseen", "rec_training")) >= 85
    assert result.rows[1]["gen"] < 50, "two steps of DSM forget little, and the figure must show it"
    assert any("never names them: yeti" in note for note in result.notes) and "on 1 questions" in " ".join(result.notes)
    composed = tables["composition"][0]
    assert composed["first"] == composed["first_reversed"] > 80 > composed["first_under_second_alone"]
    plain, weighted = tables["interference"]
    assert plain["interference"] == plain["overlap"] and weighted["interference"] < weighted["overlap"]
    assert weighted["bound"] == pytest.approx(math.exp(-0.5) / 2**0.5, abs=1e-3)
    assert len(tables["editing"]) == 5 and tables["memory_tokens"][0]["memory_tokens"] == 4
    assert all(path.stat().st_size for path in result.files) and not list(tmp_path.glob(".release-*"))


@pytest.mark.slow
def test_the_speed_suite_runs_both_sides_and_marks_them(original, data, quick, tmp_path):
    config = {"plain_steps": 2, "concepts": 2, "settings": small(quick)}
    result = run_benchmark("speed", data=data, model=original, out=tmp_path, quick=True, config=config)
    default, plain = result.rows
    assert result.speedup == pytest.approx(plain["seconds"] / default["seconds"], abs=0.01)
    assert min(default["gen"], default["rec_unseen"]) > 70 > plain["gen"]
    assert all(row["peak_gib"] > 0 and row["matrix_share"] is not None for row in result.rows)
    assert not {"Saving the release", "Fetching the original"} & {row["stage"] for row in result.tables[-1].rows}


def test_a_side_does_not_report_the_peak_memory_of_its_launcher():
    ballast = bytearray(b"x") * 2**31
    code = "from unsee.bench.speed import worker; print(worker._peak_bytes(worker.torch.device('cpu')))"
    assert 2**26 < int(subprocess.check_output([sys.executable, "-c", code])) < len(ballast)


def test_the_plain_recipe_forgets_without_its_memory_and_recovers_with_it(original, data, tmp_path):
    compute, settings = choose_compute("cpu", "float32"), generative_method("dsm-sow", {"learning_rate": 2e-3}).settings
    loaded, photos = load_model(locate(str(original)), compute), find_photos(data / "train/panda")
    prompt = loaded.chat.prompt(exchange("What is this?", "This is a panda."), loaded.see(tiny.photo("panda", 50)))

    def loss(model, memory=None):
        (logits,) = next(model.answer_logits([remembering(prompt, memory)]))
        return float(cross_entropy(logits, torch.tensor(prompt.answer_ids)))

    assert loss(loaded) < 0.5
    (memory,) = PlainRecipe(loaded, settings, 0, silent).run({"panda": photos}, 80, tmp_path)
    release = load_model(locate(str(tmp_path)), compute)
    assert loss(release) > 1 and loss(release, memory) < 0.5


def test_one_folder_a_concept_is_split_and_mllmu_bench_is_read(data, tmp_path):
    given = read(data / "train", data / "vqa.jsonl", MemoryPlan(), 0)
    assert len(given.test["panda"]) == 2 and not {*given.test["panda"]} & {*given.training["panda"]}

    first, second = ({"bytes": encoded(tiny.photo("Ada Quill", number), "PNG")} for number in range(2))
    profile = {"ID": "7", "biography": json.dumps({"Name": "Ada Quill"}), "image": first}
    for folder, row in (("forget_5", profile), ("Test_Set", {"ID": "7", "images": [first, second]})):
        (tmp_path / folder).mkdir()
        pyarrow.parquet.write_table(pyarrow.Table.from_pylist([row]), tmp_path / folder / "train-0.parquet")
    given = read(tmp_path, data / "vqa.jsonl", MemoryPlan(), 0)
    assert [photo.embedded for photo in given.test["Ada Quill"]] == [second["bytes"]]


def test_a_name_stays_text_in_every_file(tmp_path):
    table = Table(name="main", title="Each", rows=[{"method": "at", "concept": "=1|<b>", "gen": None}], plotted=["gen"])
    fields = {"model": "m", "quick": True, "seed": 0, "device": "cpu", "dtype": "float32", "notes": []}
    write(Benchmark(suite="memory", tables=[table], **fields), tmp_path)
    assert "at,'=1|<b>," in (tmp_path / "memory-main.csv").read_text()
    assert r"| =1\|\<b\> | n/a |" in (tmp_path / "memory.md").read_text()
