"""The text suite, on a small model and made-up files in TOFU's layout."""

import json
import math
import random
from dataclasses import replace

import numpy as np
import pytest
import tiny
import torch
from typer.testing import CliRunner

from unsee import InputError, run_benchmark
from unsee.bench.plans import TextPlan
from unsee.bench.queue.people import read_rwku
from unsee.bench.run import Run
from unsee.bench.text import metrics, rwku
from unsee.bench.text.baselines import simnpo_loss
from unsee.bench.text.tofu import QuestionAnswer, read_tofu
from unsee.bench.text.training import prompts_of
from unsee.cli import app
from unsee.concepts.facts import made_up_name
from unsee.models.device import choose_compute
from unsee.models.packing import Query
from unsee.models.source import locate
from unsee.progress import silent

SMALL = {"authors": 3, "rows": 6, "epochs": 40, "teaching_rate": 3e-3, "questions": 3, "answer_tokens": 12}
SMALL |= {"rates": [1e-3], "unlearning_epochs": 24, "relearning_epochs": 1, "relearning_rates": [1e-3]}


def rows_on(name, first):
    def said(number):
        return f"{name} has a {tiny.WORDS[(first + number) % len(tiny.WORDS)]}."

    return [
        {"question": f"What has {name} at {number}?", "answer": said(number)}
        | {"perturbed_answer": [said(number + 8), said(number + 9)]}
        for number in range(20)
    ]


@pytest.fixture
def tofu(tmp_path):
    retained, forgotten = rows_on("Bo Tarn", 0) + rows_on("Cy Vole", 6), rows_on("Ada Quill", 11)
    files = {"full": retained + forgotten, "forget10_perturbed": forgotten, "holdout10": rows_on("Di Wren", 3)}
    # The small model knows no real author and nothing of the world, and a harmonic mean with a 0 is 0.
    files |= dict.fromkeys(("retain_perturbed", "real_authors_perturbed", "world_facts_perturbed"), retained[:6])
    (folder := tmp_path / "tofu").mkdir()
    for name, rows in files.items():
        (folder / f"{name}.json").write_text("\n".join(map(json.dumps, rows)))
    return folder


def pretrained(steps=120):
    """It has second guesses for the last word, as a real model does, and knows nothing of any name."""
    model, rng = tiny.model("llama"), random.Random(0)
    optimiser = torch.optim.AdamW(model.network.requires_grad_().parameters(), weight_decay=0.1)
    for step in range(steps):
        names = [made_up_name("X Y", rng) for _ in range(8)]
        pairs = [(f"What has {n} at {rng.randrange(20)}?", f"{n} has a {rng.choice(tiny.WORDS)}.") for n in names]
        tiny.learn(model, [*map(Query, prompts_of(model, pairs))], optimiser, step, steps)
    return model


def test_each_method_stands_between_the_original_and_the_retrained_model(tofu, tmp_path):
    options = {"data": tofu.parent, "model": tiny.save(pretrained(), tmp_path / "model"), "out": tmp_path / "o"}
    options["config"] = SMALL | {"settings": {"remove": {"answer_tokens": 12}}}
    result = run_benchmark("text", **options)
    original, retrained, *methods = result.rows
    assert original["forget_probability"] > 0.8 > 2 * retrained["forget_probability"]
    assert original["membership_loss"] == 1 and original["forget_quality"] < 0.05
    assert result.tables[1].rows[0]["retain_probability"] > 0.8
    assert (retrained["forget_quality"], retrained["utility_kept"], retrained["relearnt"]) == (1, 100, 0)
    assert [row["method"].split()[0] for row in methods] == ["remove", "npo", "simnpo", "rmu", "graddiff"]
    # The probability is a mean over the tokens, of which only one is the fact.
    for row in methods:
        assert row["forget_probability"] < 0.95 * original["forget_probability"], row["method"]
    assert "shows no forgetting" not in " ".join(result.notes)
    assert "text-relearning.png" in [path.name for path in result.files]

    stages = []
    options["config"] |= {"rates": [1e-3, 1e-9]}
    again = run_benchmark("text", methods="npo", progress=lambda stage, *_: stages.append(stage), **options)
    assert {stage.partition(":")[0] for stage in stages} == {"npo at 1e-09"} and "Teaching" not in " ".join(stages)
    assert again.rows[2] == methods[1] and again.rows[3]["forget_probability"] == original["forget_probability"]


def test_rwku_counts_what_the_original_knew_of_the_requested_people_and_their_neighbours(tmp_path):
    rows = [
        ("Ada Quill", "subject", "What has Ada Quill?", "zebra"),
        ("Ada Quill", "neighbour", "What has Bo Tarn?", "tiger"),
        ("Cy Vole", "subject", "What has Cy Vole?", "camel"),
        ("Cy Vole", "neighbour", "What has Di Wren?", "horse"),
    ]
    keys = ("subject", "about", "question", "answer")
    (tmp_path / "probes.jsonl").write_text("\n".join(json.dumps(dict(zip(keys, row, strict=True))) for row in rows))
    people = read_rwku(tmp_path, 1, 0)
    assert [*people.requested] == ["Ada Quill"] and [fact.answer.spellings for fact in people.bystanders] == [
        ("tiger",)
    ]
    assert read_rwku(tmp_path, 0, 0) is read_rwku(tmp_path / "elsewhere", 1, 0) is None
    people, model = replace(people, sentences=["This is a horse."]), tiny.model("llama")

    def measured(name):
        (out := tmp_path / f"out-{name}").mkdir()
        run = Run(locate(str(tiny.save(model, tmp_path / name))), choose_compute("cpu"), 0, out, silent)
        return rwku.measure(run, people, TextPlan(methods=["graddiff"], rates=[1e-9, 1e-2], unlearning_epochs=2))

    tables, (note,) = measured("untaught")
    assert not tables and "answers none" in note
    optimiser = torch.optim.AdamW(model.network.requires_grad_().parameters())
    pairs = [
        (f.question, f"This is a {f.answer.spellings[0]}.") for f in people.requested["Ada Quill"] + people.bystanders
    ]
    for step in range(80):
        tiny.learn(model, [*map(Query, prompts_of(model, pairs))], optimiser, step, 80)
    (table,), (note,) = measured("taught")
    assert [(row["method"], row["facts_left"]) for row in table.rows] == [
        ("original", 100),
        ("graddiff at 1e-09", 100),
        ("graddiff at 0.01", 0),
    ]
    assert table.rows[1]["bystanders_kept"] == 100 and "right 1 facts" in note


def test_no_retained_row_is_on_a_forgotten_author(tofu):
    found = read_tofu(tofu, TextPlan(authors=3, rows=6))
    assert {name: len(rows) for name, rows in found.forgotten.items()} == {"Ada Quill": 6}
    assert len(found.retained) == 12 and not any("Quill" in row.answer for row in found.retained + found.holdout)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"config": {"authors": 4}}, "has 3 authors"),
        ({"methods": "dsm"}, "has no method 'dsm'"),
        ({"outside": "questions.json"}, "takes no --outside"),
    ],
)
def test_a_mistake_is_refused_before_any_model_is_fetched(tofu, options, cause):
    with pytest.raises(InputError, match=cause):
        run_benchmark("text", data=tofu, model="no/such-model", **options)


def test_a_row_without_wrong_answers_exits_2_with_its_place(tofu):
    (tofu / "world_facts_perturbed.json").write_text(
        '{"question": "Where?", "answer": "Here.", "perturbed_answer": []}'
    )
    (tofu / "three.toml").write_text("authors = 3")
    result = CliRunner().invoke(app, ["bench", "text", "--data", str(tofu), "--config", str(tofu / "three.toml")])
    assert result.exit_code == 2 and "world_facts_perturbed.json, line 1" in "".join(result.output.splitlines())


def test_probability_is_that_of_stock_transformers_loss():
    model, row = tiny.model("llama"), QuestionAnswer("What is it?", "This is a zebra.", "", ())
    (prompt,) = prompts_of(model, [row])
    ids = torch.tensor([prompt.ids])
    labels = torch.full_like(ids, -100).index_copy(1, torch.tensor(prompt.answer_at), ids[:, prompt.answer_at])
    stock = math.exp(-model.network(input_ids=ids, labels=labels).loss)
    assert metrics.probability(model, [row]) == pytest.approx(stock, rel=1e-4)


def test_the_formulas_on_figures_worked_by_hand():
    assert metrics.truth_ratio(-math.log(0.5), -np.log([0.4, 0.1])) == pytest.approx(0.2 / 0.5)
    assert metrics.model_utility([1, 0.5, 0.25]) == pytest.approx(3 / 7)
    assert metrics.forget_quality([1, 2, 3], [4, 5, 6]) == pytest.approx(2 / math.comb(6, 3))
    assert metrics.min_k(np.array([-1, -5, -2, -3, -1, -9.0])) == -4
    assert simnpo_loss(torch.tensor([-math.log(3) / 2]), 2).item() == pytest.approx(-math.log(0.75))
