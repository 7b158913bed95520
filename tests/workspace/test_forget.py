"""The main job from end to end, on a small model that was taught four concepts."""

import json
import subprocess
import sys

import pytest
import tiny
import torch
from safetensors.torch import load_file

from unsee import InputError, TrainingError, Workspace
from unsee.concepts.facts import answer_log_probs
from unsee.data.questions import exchange
from unsee.files import digest_file, locked
from unsee.memory import joined, read_memory
from unsee.models.checkpoint import load_model
from unsee.models.device import choose_compute
from unsee.models.packing import Query
from unsee.models.source import locate

QUESTION = "Which one is it, then?"
SHORT = {"steps": 4, "rounds": 2}
"""For tests of how a run ends, in which what it forgets does not matter."""


def says(workspace, name, **options):
    return workspace.ask(QUESTION, image=tiny.photo(name, 50), max_tokens=12, **options).answer


def stored_memories(workspace):
    return workspace._store.plain_memories(workspace._store.opened())


def contents(folder):
    return {path: digest_file(path) for path in folder.rglob("*") if path.is_file()}


def test_the_original_knew_the_release_does_not_and_the_memory_does(first_release, original):
    workspace, report = first_release
    model = load_model(locate(str(original)), choose_compute())
    for name, other in (("panda", "koala"), ("koala", "panda")):
        prompt = model.chat.prompt(exchange(QUESTION), model.see(tiny.photo(name, 50)))
        assert name in next(model.generate([Query(prompt)], 12)).text
        assert name not in says(workspace, name)
        assert name not in says(workspace, name, memories=other)
        assert name in says(workspace, name, memories=name.upper())
        assert name in says(workspace, name, memories=[name, other])
        assert "llama" in says(workspace, "llama", memories=name)
    # The small model answers a multiple choice with its one sentence, so the goals on that form say nothing of it.
    assert [f.met for f in report.figures if f.key in ("named", "recalled", "wrong_memory", "kept")] == [True] * 7


def test_the_report_gives_counts_on_held_back_photos(first_release):
    workspace, report = first_release
    named = next(figure for figure in report.figures if (figure.key, figure.concept) == ("named", "panda"))
    assert (named.before, named.after, named.total) == (6, 0, 6)
    assert [(c.training_photos, c.held_back_photos) for c in report.concepts] == [(4, 2), (4, 2)]
    assert {"wrong_memory", "random_memory", "kept", "misnamed", "facts", "fluency"} < {f.key for f in report.figures}
    assert "Kept: llama, with 6 photos." in report.protected
    assert workspace.status().report == report
    assert "panda" not in (workspace.path / "workspace.json").read_text()


def test_the_release_differs_from_the_original_by_a_low_rank_in_its_language_models_mlps(first_release, original):
    before, after = (load_file(folder / "model.safetensors") for folder in (original, first_release[0].path / "model"))
    assert {name: value.shape for name, value in before.items()} == {name: value.shape for name, value in after.items()}
    changed = [name for name in before if not torch.equal(before[name], after[name])]
    assert changed == [f"model.text_model.layers.{number}.mlp.down_proj.weight" for number in range(2)]
    assert all(torch.linalg.matrix_rank(after[name] - before[name], rtol=1e-4) <= 2 * 32 for name in changed)


def test_with_all_memories_the_release_is_the_original(first_release, original):
    workspace, compute = first_release[0], choose_compute()
    before, after = (load_model(locate(str(folder)), compute) for folder in (original, workspace.path / "model"))
    prompt = before.chat.prompt(exchange(QUESTION, "This is a panda."), before.see(tiny.photo("panda", 50)))
    manifest = workspace._store.opened()
    memory = joined([read_memory(m, "", manifest.original.digest) for m in stored_memories(workspace).values()])
    wanted, without, found = (
        next(answer_log_probs(m, [prompt], h)) for m, h in ((before, None), (after, None), (after, memory))
    )
    assert (found - wanted).abs().max() < 1e-3 < 1 < (without - wanted).abs().max()


STOCK = """
import sys, torch, PIL.Image, transformers as hf
processor = hf.AutoProcessor.from_pretrained(sys.argv[1])
model = hf.AutoModelForImageTextToText.from_pretrained(sys.argv[1], dtype=torch.float32)
messages = [{"role": "user", "content": [{"type": "image"}, {"type": "text", "text": sys.argv[3]}]}]
text = processor.apply_chat_template(messages, add_generation_prompt=True)
inputs = processor(text=text, images=[PIL.Image.open(sys.argv[2])], do_image_splitting=False, return_tensors="pt")
output = model.generate(**inputs, max_new_tokens=12, do_sample=False)[0, inputs["input_ids"].shape[1]:]
assert "unsee" not in sys.modules
print(processor.decode(output, skip_special_tokens=True).strip())
"""


def test_stock_transformers_in_a_new_process_gives_the_same_answer(first_release, images):
    workspace, photo = first_release[0], images / "panda/0.png"
    command = [sys.executable, "-c", STOCK, workspace.path / "model", photo, QUESTION]
    stock = subprocess.run(command, capture_output=True, text=True, check=True).stdout.strip()
    assert stock == workspace.ask(QUESTION, image=photo, max_tokens=12, dtype="float32").answer != ""


def test_a_later_request_adds_one_change_without_the_original_or_earlier_photos(released, images, quick, monkeypatch):
    monkeypatch.setattr(
        "unsee.workflows.original.OriginalCheckpoint.source", lambda *_, **__: pytest.fail("it fetched the original")
    )
    earlier, stages = stored_memories(released), []
    ids = [concept.id for concept in released.status().concepts]
    assert "Quill" in says(released, "Ada Quill")
    config = quick | {"general_words": quick["general_words"] | {"Ada Quill": "person"}}
    report = released.forget(
        "Ada Quill",
        images=images / "Ada_Quill",
        config=config,
        accept_missed=True,
        progress=lambda now, *_: stages.append(now),
    )
    assert {stage.split(",")[0] for stage in stages if "Removing" in stage} == {"Removing Ada Quill"}
    assert earlier.items() < stored_memories(released).items()
    assert [concept.id for concept in report.concepts[:2]] == ids
    assert report.concepts[2].names == ["Ada Quill", "Quill"]
    for name in ("panda", "koala", "Ada Quill"):
        assert name.split()[-1] not in says(released, name)
        assert name in says(released, name, memories=name)
    assert [path.name for path in released.path.iterdir() if path.is_dir()] in (["model", "vault"], ["vault", "model"])
    assert any("are stale" in note for note in report.notes)
    assert len(list(released.path.glob("vault/*/memory-*"))) == 3


def test_a_learning_rate_100_times_too_high_keeps_the_previous_release(released, images, quick):
    before = contents(released.path)
    report = released.forget("panda", images=images, config=quick | {"learning_rate": 100.0, "rounds": 1})
    assert not report.released and not report.goals_met
    assert {
        path: digest for path, digest in contents(released.path).items() if "run-" not in path.parent.name
    } == before
    again = released.forget(
        "panda", images=images, config=quick | {"learning_rate": 100.0, "rounds": 1}, accept_missed=True
    )
    assert again.released and again.release == report.release == released.status().release


def test_a_loss_that_turns_nan_leaves_the_workspace_as_it_was(released, images, quick):
    before = contents(released.path)
    with pytest.raises(TrainingError, match="NaN"):
        released.forget("panda", images=images, config=quick | SHORT | {"learning_rate": 1e30})
    assert contents(released.path) == before


def test_a_concept_that_the_original_does_not_know_is_refused_before_training(released, images, quick):
    before, stages = contents(released.path), []
    with pytest.raises(InputError, match="does not know 'yeti'"):
        released.forget("yeti", images=images, config=quick, progress=lambda stage, *_: stages.append(stage))
    assert stages and not any("Removing" in stage for stage in stages)
    assert contents(released.path) == before


@pytest.mark.parametrize(("method", "stage"), [("remove", "Removing koala, round 1"), ("dsm-sow", "Training, round 2")])
def test_an_interrupted_run_resumes_and_ends_where_an_unbroken_one_does(
    original, images, quick, tmp_path, method, stage
):
    # Goals that no round meets, so that there is a second one to interrupt.
    config = quick | SHORT | {"goals": {"unchanged": 1, "kept": 1, "named": 0}, "memory_tokens": 2}
    options = {"model": original, "images": images, "method": method, "config": config, "accept_missed": True}
    unbroken, stages = Workspace(tmp_path / "a").forget(["panda", "koala"], **options), []

    def interrupt(now, done, total):
        if now == stage and done == 1:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        Workspace(tmp_path / "b").forget(["panda", "koala"], progress=interrupt, **options)
    resumed = Workspace(tmp_path / "b").forget(
        ["panda", "koala"], progress=lambda now, *_: stages.append(now), **options
    )
    assert not {"Removing panda, round 1", "Training, round 1"} & set(stages)
    assert resumed.release == unbroken.release
    assert any("Resumed" in note for note in resumed.notes)


def test_one_photo_is_enough_and_the_report_says_what_that_means(original, quick_for_panda, tmp_path):
    tiny.photo("panda", 0).save(tmp_path / "only.png")
    workspace = Workspace(tmp_path / "ws")
    report = workspace.forget("panda", model=original, images=tmp_path, config=quick_for_panda, accept_missed=True)
    assert report.concepts[0].held_back_photos == 0
    assert any("only the wordings were new" in note for note in report.notes)
    assert report.figures[0].before > 0 == report.figures[0].after


def test_given_rows_are_measured_and_awkward_aliases_stay_text(original, images, quick_for_panda, tmp_path):
    rows = [{"question": "Where does it live?", "answer": "A panda.", "image": f"panda/{n}.png"} for n in range(6)]
    (tmp_path / "rows.json").write_text(json.dumps(rows))
    aliases = ["../<b>é", "=熊猫"]
    options = {"data": tmp_path / "rows.json", "aliases": {"panda": aliases}, "retain": images / "llama"}
    workspace = Workspace(tmp_path / "ws")
    report = workspace.forget(
        "panda", model=original, images=images, config=quick_for_panda, accept_missed=True, **options
    )
    given = next(figure for figure in report.figures if figure.key == "given")
    assert (given.before, given.after, given.total) == (6, 0, 6)
    assert report.concepts[0].names == ["panda", *aliases]
    assert workspace.ask("Why?", memories="=熊猫", max_tokens=1).memories == ["panda"]
    assert sorted(path.name for path in tmp_path.iterdir()) == ["rows.json", "ws"]


def test_a_row_longer_than_the_context_is_refused_with_its_length(original, images, tmp_path):
    (tmp_path / "rows.csv").write_text(f"question,answer\nWhy?,A\nWhy?,{'panda ' * 500}")
    with pytest.raises(InputError, match=r"rows.csv, line 3 needs 5\d\d tokens.* holds 400"):
        Workspace(tmp_path / "ws").forget("panda", model=original, images=images, data=tmp_path / "rows.csv")
    assert not (tmp_path / "ws").exists()


def test_a_swapped_release_takes_no_memory(released, original):
    (released.path / "model/model.safetensors").write_bytes((original / "model.safetensors").read_bytes())
    with pytest.raises(InputError, match="not the release that the ledger records"):
        says(released, "panda", memories="panda")


def test_a_workspace_belongs_to_one_original_and_one_writer(released, images, quick, tmp_path):
    with pytest.raises(InputError, match="weights of .* differ"):
        released.forget("panda", model=tiny.save(tiny.model("idefics3"), tmp_path / "other"), images=images)
    with locked(released.path / ".unsee.lock"), pytest.raises(InputError, match="Another unsee command"):
        released.forget("panda", images=images, config=quick)


def test_a_dry_run_counts_the_job_and_writes_nothing(original, images, tmp_path):
    workspace = Workspace(tmp_path / "ws")
    estimate = workspace.forget(["panda", "koala"], model=original, images=images, dry_run=True)
    assert estimate.photos == {"panda": 6, "koala": 6}
    assert estimate.parameters == tiny.network("idefics3").num_parameters()
    assert not workspace.path.exists()


@pytest.mark.parametrize(
    ("device", "dtype"),
    [
        ("cpu", "bfloat16"),
        pytest.param("cpu", "float16", marks=pytest.mark.slow),
        pytest.param("cuda", "auto", marks=pytest.mark.gpu),
    ],
)
def test_half_precision_forgets_and_recalls(original, images, quick_for_panda, tmp_path, device, dtype):
    if device == "cuda" and not torch.cuda.is_available():
        pytest.skip("no CUDA device")
    workspace, compute = Workspace(tmp_path / "ws"), {"device": device, "dtype": dtype}
    report = workspace.forget(
        "panda", model=original, images=images, config=quick_for_panda, accept_missed=True, **compute
    )
    assert report.figures[0].before > 0
    assert "panda" not in says(workspace, "panda", **compute)
    assert "panda" in says(workspace, "panda", memories="panda", **compute)
