"""A sheet of requests, the page on each, and a workspace whose original is gone or whose release was tuned."""

import base64
import csv
import json
import shutil

import pytest
import tiny
import torch
from browser import chromium
from conftest import QUICK
from safetensors.torch import load_file, save_file
from typer.testing import CliRunner

from unsee import InputError, Workspace
from unsee.cli import app
from unsee.files import cache_path, digest_file
from unsee.memory import read_weights, updates_of
from unsee.models.checkpoint import load_model, save_edited
from unsee.models.device import choose_compute
from unsee.models.source import locate
from unsee.models.weights import undoing

HEADER = "Ticket ID;Name;Requester;Date;Reason;Photos\n"
WEEK = [
    "T-1;yeti;Registry;2031-01-02;;",
    "T-2;panda;<b>Panda Trust</b>;2031-01-03;Like the koala, it is ours.;",
    "T-3;Pandas;=Zoo;2031-01-04;;",
]
KOALA = "T-4;koala;Eucalyptus Board;2031-01-09;;koala"


@pytest.fixture(scope="module", autouse=True)
def judged_by_naming():
    """The small model answers every form of question with one sentence, so only naming says anything of it."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(
            "unsee.workflows.release.goals_met", lambda figures: all(f.met for f in figures if f.key == "named")
        )
        yield


def sheet(folder, *rows):
    (path := folder / "requests.csv").write_text(HEADER + "\n".join(rows), "utf-8-sig")
    return path


def names_it(workspace, name, **options):
    return name in workspace.ask("Which one is it?", image=tiny.photo(name, 50), max_tokens=12, **options).answer


def outcomes(queue):
    return [(row.outcome, row.earlier) for row in queue.requests]


@pytest.fixture(scope="module")
def first_week(original, images, tmp_path_factory):
    """Its original is deleted afterwards."""
    root = tmp_path_factory.mktemp("queue")
    workspace, copy = Workspace(root / "ws"), shutil.copytree(original, root / "original")
    options = {"model": copy, "images": images, "config": QUICK, "out": root / "out"}
    queue = workspace.forget_requests(sheet(root, *WEEK), **options)
    shutil.rmtree(copy)
    return workspace, queue


@pytest.fixture(scope="module")
def second_week(first_week, images, tmp_path_factory):
    root = tmp_path_factory.mktemp("later")
    workspace = Workspace(shutil.copytree(first_week[0].path, root / "ws"))
    path, idle = sheet(root, *WEEK, KOALA), QUICK | {"learning_rate": 1e-9, "steps": 1, "rounds": 1}
    missed = workspace.forget_requests(sheet(root, *WEEK[1:], KOALA), images=images, config=idle)
    state = missed, names_it(workspace, "koala"), workspace.report("T-4", out=root / "missed")
    return workspace, state, workspace.forget_requests(sheet(root, *WEEK, KOALA), images=images, config=QUICK), path


@pytest.fixture
def workspace(second_week, tmp_path):
    return Workspace(shutil.copytree(second_week[0].path, tmp_path / "copy"))


def test_each_row_has_its_own_outcome(first_week):
    workspace, queue = first_week
    assert outcomes(queue) == [("unknown", False), ("forgotten", False), ("duplicate", False)]
    assert "named it in none of" in queue.requests[0].detail
    assert not names_it(workspace, "panda") and names_it(workspace, "panda", memories="panda")
    with (workspace.path.parent / "out/requests.csv").open(encoding="utf-8-sig") as file:
        assert [row[:3] for row in csv.reader(file)][1:] == [
            [r.request_id, r.concept, r.outcome] for r in queue.requests
        ]
    assert [entry.action for entry in workspace.log().entries][:4] == ["open", "request", "forget", "request"]
    assert workspace.verify().verified


def test_a_missed_row_stays_out_of_the_release_and_is_tried_again_with_other_settings(second_week):
    workspace, (missed, was_still_named, page), again, _ = second_week
    assert outcomes(missed) == [("forgotten", True), ("duplicate", True), ("missed", False)] and was_still_named
    assert "has not been removed" in page.state and "named" in missed.requests[-1].detail
    assert outcomes(again) == [("unknown", True), ("forgotten", True), ("duplicate", True), ("forgotten", False)]
    assert not names_it(workspace, "koala") and names_it(workspace, "koala", memories="koala")


def test_a_later_row_leaves_an_earlier_memorys_file_alone(first_week, second_week):
    before, after = (
        {path.name: digest_file(path) for path in week[0].path.glob("vault/*/memory-*")}
        for week in (first_week, second_week)
    )
    assert len(before) == 1 and before.items() < after.items()


def test_an_erased_or_restored_request_is_not_taken_up_again(workspace, second_week, images):
    workspace.erase("panda")
    release = workspace.restore("koala", accept_missed=True).release
    queue = workspace.forget_requests(second_week[3], images=images, config=QUICK)
    assert all(row.earlier for row in queue.requests) and workspace.status().release == release
    assert "erased" in queue.requests[1].detail and "restored" in queue.requests[3].detail
    assert not names_it(workspace, "panda") and names_it(workspace, "koala")


def test_an_interrupted_sheet_keeps_its_finished_rows_and_a_miss_exits_1(first_week, images, tmp_path, monkeypatch):
    workspace = Workspace(shutil.copytree(first_week[0].path, tmp_path / "ws"))
    path = sheet(tmp_path, "T-8;panda;;;;", KOALA)

    def interrupt(stage, *_):
        if stage.startswith("Request T-4"):
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        workspace.forget_requests(path, images=images, progress=interrupt)
    (config := tmp_path / "a.toml").write_text("learning_rate = 1e30\neveryday_photos = 4")
    words = ["forget", "--requests", path, "-w", workspace.path, "--images", images, "--config", config, "--json"]
    result = CliRunner().invoke(app, [*map(str, words)])
    rows = json.loads(result.stdout)["requests"]
    assert [(row["request_id"], row["outcome"], row["earlier"]) for row in rows] == [
        ("T-8", "duplicate", True),
        ("T-4", "missed", False),
    ]
    assert result.exit_code == 1


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("T-2;llama;;;;", "line 3: an earlier request for another name has the id 'T-2'"),
        ("llama-7;llama;;;;", "line 3: --request-id names a concept"),
        ("T-9;llama;;;;nowhere", "line 3: there is no folder of photos"),
    ],
)
def test_a_fault_in_any_row_shows_before_the_first_is_run(workspace, images, tmp_path, row, message):
    entries = len(workspace.log().entries)
    with pytest.raises(InputError, match=message):
        workspace.forget_requests(sheet(tmp_path, "T-8;panda;;;;", row), images=images)
    assert len(workspace.log().entries) == entries


def test_a_sheet_given_as_a_concept_points_to_the_flag(tmp_path):
    with pytest.raises(InputError, match="--requests"):
        Workspace(tmp_path / "ws").forget(str(sheet(tmp_path, KOALA)), model="unused")


def test_the_page_tells_one_requests_story_and_no_name_after_its_erasure(workspace, tmp_path):
    def text(request_id):
        return workspace.report(request_id, out=tmp_path / "pages").page.read_text()

    assert names_it(workspace, "panda", memories="panda", who="reviewer")
    audit = workspace.audit("panda", probes="paraphrase", out=tmp_path / "audit")
    named = next(finding for finding in audit.findings if finding.key == "paraphrase")
    assert named.original.hits > 1 and audit.passed and workspace.log().entries[-1].outcome == "passed"
    page = text("T-2")
    assert all(part in page for part in ("&lt;b&gt;Panda Trust", "2031-01-03", "6 of 6", "reviewer", "Audited: passed"))
    assert "koala" not in page.lower() and "panda" not in text("T-4").lower()
    assert workspace.verify(holding=page.partition("--holding ")[2].split()[0]).verified

    assert [*cache_path("").glob("statistics-*")]
    workspace.erase(["panda", "yeti"], request_id="T-10")
    assert not [*cache_path("").glob("statistics-*")]
    for request_id in ("T-2", "T-3", "T-10"):
        page = text(request_id)
        assert "panda" not in page.lower() and "has been destroyed" in page and "6 of 6" in page
    assert "yeti" not in text("T-1")
    store, manifest = workspace._store, workspace._store.opened()
    assert not any("panda" in store.request(manifest, each).model_dump_json().lower() for each in manifest.requests)
    assert len([*workspace.path.glob("vault/request-*")]) == len(manifest.requests)
    with pytest.raises(InputError, match="no request 'T-99'"):
        text("T-99")


def test_the_page_shows_users_text_as_text_and_prints_on_one_sheet(workspace, tmp_path):
    page = workspace.report("T-2", out=tmp_path).page
    with chromium() as browser:
        browser.get(page.as_uri())
        assert "<b>Panda Trust</b>" in browser.find_element("tag name", "body").text
        assert not browser.find_elements("tag name", "b") and not browser.get_log("browser")
        printed = base64.b64decode(browser.print_page())
    assert printed.count(b"/Type /Page\n") == 1


@pytest.mark.parametrize("came_back", [False, True])
def test_a_tuned_release_becomes_the_base_and_what_came_back_is_removed_again(workspace, tmp_path, came_back):
    def updates_in(store, count=None):
        manifest = store.opened()
        memories, concepts = store.plain_memories(manifest), manifest.having("forgotten")[:count]
        return updates_of(read_weights(memories[concept.id], "", manifest.original.digest) for concept in concepts)

    store, tuned = workspace._store, tmp_path / "tuned"
    earlier, updates = updates_in(store), updates_in(store, 1) * came_back
    width = tiny.config("idefics3").text_config.hidden_size
    tuning = (
        "model.text_model.layers.0.self_attn.o_proj.weight",
        torch.full((width, 1), 1e-2),
        torch.full((1, width), 1e-2),
    )
    save_edited(locate(str(workspace.path / "model")), [[*updates, tuning]], tuned)
    cached = {*cache_path("").glob("statistics-*")}
    report = workspace.rebase(tuned, config=QUICK)
    # The original's statistics neither serve the tuned model nor make way for its own.
    assert len({*cache_path("").glob("statistics-*")} - cached) == came_back
    assert report.released and any("removed again: panda." in note for note in report.notes) is came_back
    given, released = (load_file(folder / "model.safetensors") for folder in (tuned, workspace.path / "model"))
    assert torch.equal(given[tuning[0]], released[tuning[0]])
    for name in ("panda", "koala"):
        assert not names_it(workspace, name) and names_it(workspace, name, memories=name)
    # With all memories it knows the panda once. The old memory on top of what came back would double it.
    for name, left, right in [*updates_in(store), *undoing(earlier), *updates]:
        released[name] = released[name] + left @ right
    assert all(torch.allclose(released[name], given[name], atol=1e-4) for name in given)
    assert workspace.verify().verified


def test_a_release_with_another_vision_side_is_no_base(workspace, tmp_path):
    tuned = shutil.copytree(workspace.path / "model", tmp_path / "tuned")
    weights = load_file(tuned / "model.safetensors")
    weights[next(name for name in weights if "connector" in name)] += 1
    save_file(weights, tuned / "model.safetensors", {"format": "pt"})
    with pytest.raises(InputError, match="another vision tower or connector"):
        workspace.rebase(tuned)


def test_a_shard_with_no_edited_weight_is_not_written_again(tmp_path):
    source = locate(str(tiny.save(tiny.model("llava"), tmp_path / "a", max_shard_size="50KB")))
    before = load_model(source, choose_compute()).network
    name = next(name for name, _ in before.named_parameters() if name.endswith("layers.1.mlp.down_proj.weight"))
    rows, columns = before.get_parameter(name).shape
    save_edited(source, [[(name, torch.ones(rows, 1), torch.ones(1, columns))]], tmp_path / "b", link=True)
    shared = [path.samefile(tmp_path / "b" / path.name) for path in source.folder.glob("*.safetensors")]
    assert len(shared) > 2 and shared.count(False) == 1
    after = load_model(locate(str(tmp_path / "b")), choose_compute()).network
    assert torch.equal(after.get_parameter(name), before.get_parameter(name) + 1)
