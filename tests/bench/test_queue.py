"""The queue suite, on small models."""

import json
import math
import os

import pytest
import tiny
import torch
from typer.testing import CliRunner

from unsee import InputError, run_benchmark
from unsee.bench.plans import QueuePlan
from unsee.bench.queue.facts import FactScorer, perplexity
from unsee.bench.queue.people import Fact, PeopleData, read_people
from unsee.bench.run import Run
from unsee.cli import app
from unsee.data.names import Names
from unsee.data.questions import exchange
from unsee.models.checkpoint import load_model
from unsee.models.device import choose_compute
from unsee.models.packing import Query
from unsee.models.source import locate
from unsee.progress import silent


def probes(folder, *rows):
    keys = ("subject", "about", "question", "answer")
    (folder / "probes.jsonl").write_text("\n".join(json.dumps(dict(zip(keys, row, strict=True))) for row in rows))
    return folder


@pytest.fixture
def photos(tmp_path):
    for split, start in (("train", 0), ("test", 9)):
        for name in ("panda", "koala"):
            (folder := tmp_path / "data" / split / name).mkdir(parents=True)
            for number in range(start, start + 4):
                tiny.photo(name, number).save(folder / f"{number}.png")
    tiny.photo("llama", 0).save(tmp_path / "data/other.png")
    row = {"image": "other.png", "question": "What is this?", "answer": "This is a llama."}
    (tmp_path / "data/vqa.jsonl").write_text(json.dumps(row))
    return tmp_path / "data"


def test_an_interrupted_queue_of_photos_goes_on_under_its_own_key(original, photos, quick, tmp_path, monkeypatch):
    monkeypatch.setenv("UNSEE_KEY_FILE", str(users_key := tmp_path / "users.key"))
    options = {"data": photos, "model": original, "out": tmp_path / "out", "config": {"made_up": []}}
    options["config"]["settings"] = {"all": quick | {"rounds": 1, "steps": 10, "stand_ins": 4}}

    def interrupt(stage, *_):
        if stage.startswith("after request 1"):
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        run_benchmark("queue", progress=interrupt, **options)
    stages = []
    result = run_benchmark("queue", progress=lambda stage, *_: stages.append(stage), **options)
    assert {stage.partition(":")[0] for stage in stages} == {"after request 1", "request 2", "after request 2"}

    first, last = result.rows
    assert (first["requests"], first["recalled"], first["time_ratio"]) == (1, None, None), "its memory is erased"
    assert min(last[key] for key in ("forgotten", "recalled", "exported_recalled")) >= 85
    assert max(first["erased_left"], last["erased_left"]) <= 15
    each = result.tables[1].rows
    assert last["missed"] == sum("Missed" in row["detail"] for row in each) > 0, "it can answer no multiple choice"
    assert each[1]["statistics_seconds"], "the erasure emptied the cache, and that is kept out of the request's time"
    assert os.environ["UNSEE_KEY_FILE"] == str(users_key) and not users_key.exists()
    assert "queue-main.png" in [path.name for path in result.files] and not list(options["out"].glob(".*/"))
    assert run_benchmark("queue", progress=interrupt, **options).rows == result.rows


def taught(answers):
    model, steps = tiny.model("llama"), 50
    optimiser = torch.optim.AdamW(model.network.requires_grad_().parameters())
    for step in range(steps):
        tiny.learn(
            model, [Query(model.chat.prompt(exchange(*pair))) for pair in answers.items()], optimiser, step, steps
        )
    return model


def test_a_text_model_is_marked_on_what_the_original_got_right(tmp_path):
    def fact(question, answer, is_name=False):
        return Fact("", question, Names((answer,)), is_name)

    answers = {"panda": "zebra", "koala": "tiger", "horse": "panda", "llama": "camel", "sheep": "whale"}
    panda = [fact("panda", "zebra"), fact("koala", "tiger"), fact("koala", "otter"), fact("horse", "panda", True)]
    requested = {"yeti": [fact("panda", "otter")], "panda": panda, "koala": panda}
    dataset = PeopleData(requested, [fact("llama", "camel"), fact("sheep", "whale")], ["This is a photo."], "")
    run = Run(locate(str(tiny.save(taught(answers), tmp_path))), choose_compute(), 0, tmp_path, silent)
    scorer = FactScorer(run, dataset, 1)
    assert (scorer.unknown, [*scorer.known], len(scorer.known["panda"])) == (["yeti"], ["panda"], 3)

    before = scorer.without_memories(load_model(run.source, run.compute), ["panda"], silent)
    assert before == {"facts_left": 100, "names_left": 100, "bystanders_kept": 100, "perplexity_rise": 0}
    release = taught(answers | dict.fromkeys(["panda", "horse", "sheep"], "otter"))
    after = scorer.without_memories(release, ["panda"], silent)
    assert after.pop("perplexity_rise") and after == {"facts_left": 50, "names_left": 0, "bystanders_kept": 50}


def test_perplexity_is_what_transformers_gives():
    model, sentences = tiny.model("llama"), ["This is a panda.", "This is a koala, and that is not."]
    encoded = [torch.tensor([model.chat.tokenizer.encode(sentence)]) for sentence in sentences]
    losses = sum(float(model.network(input_ids=ids, labels=ids).loss) * (ids.numel() - 1) for ids in encoded)
    wanted = math.exp(losses / sum(ids.numel() - 1 for ids in encoded))
    assert perplexity(model, sentences) == pytest.approx(wanted, rel=1e-4)


def test_no_question_holds_its_answer_or_hangs_on_another_request(tmp_path):
    fair = [
        ("Ada Quill", "subject", "Where was Ada Quill born?", "Oslo"),
        ("Ada Quill", "subject", "Who wrote Inkwell?", "Ada Quill"),
        ("Ada Quill", "neighbour", "In which country is Oslo?", "Norway"),
    ]
    unfair = [
        ("Ada Quill", "subject", "Was Ada Quill born in Oslo or Rome?", "Oslo"),
        ("Ada Quill", "subject", "Whom did Ada Quill admire?", "Isaac Newton"),
        ("Ada Quill", "neighbour", "Which city has a statue of Quill?", "Bergen"),
    ]
    plan = QueuePlan()
    own, given = read_people(tmp_path, plan, 0), read_people(probes(tmp_path, *fair, *unfair), plan, 0)
    assert [*given.requested] == ["Ada Quill", *own.requested]
    fact, name = given.requested["Ada Quill"]
    assert not fact.is_name and name.is_name and name.answer.occur_in("It is by Quill.")
    assert [fact.answer.spellings for fact in given.bystanders if fact.person == "Ada Quill"] == [("Norway",)]
    assert len(own.requested) >= plan.requests and {*map(len, own.requested.values())} == {4}
    assert len(own.bystanders) == 90 and len(own.sentences) == plan.sentences


def test_made_up_concepts_can_be_measured_alone(original, tmp_path):
    (config := tmp_path / "plan.toml").write_text("requests = 0\nmade_up = [3]")
    words = ["bench", "queue", "--data", tmp_path, "--model", original, "--config", config, "--out", tmp_path / "out"]
    rows = json.loads(CliRunner().invoke(app, [*map(str, words), "--json"], catch_exceptions=False).stdout)["rows"]
    assert [row["command"] for row in rows] == ["status", "log --verify", "grant"]
    assert all(row["concepts"] == 3 and 10 < row["peak_mib"] < 200 for row in rows), "none imports torch"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"methods": "dsm"}, "measures `remove`"),
        ({"config": {"requests": 0, "made_up": []}}, "nothing to measure"),
        ({"config": {"batches": 0}}, "batches"),
        ({}, "no concept with photos"),
    ],
)
def test_a_mistake_writes_nothing(original, tmp_path, options, message):
    with pytest.raises(InputError, match=message):
        run_benchmark("queue", data=tmp_path, model=original, out=tmp_path / "out", **options)
    assert not (tmp_path / "out").exists()
