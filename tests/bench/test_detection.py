"""The detection suite, on the small Grounding DINO."""

import csv
import json
import random
import shutil

import pytest
import shapes
from typer.testing import CliRunner

from unsee import Workspace, run_benchmark
from unsee.bench.detection import suite
from unsee.bench.detection.data import TIERS, balanced
from unsee.bench.detection.outside import read_outside
from unsee.bench.detection.phrases import derived
from unsee.bench.run import Run
from unsee.cli import app
from unsee.data.boxes import read_boxes
from unsee.data.names import Names
from unsee.eval.detection import u_score
from unsee.methods.registry import DETECTOR


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    root = tmp_path_factory.mktemp("bench")
    for name, numbers in (("train", range(20)), ("val", range(100, 108))):
        shapes.write_coco(root, numbers).rename(root / f"{name}.json")
    rows = [{"image_id": n, "caption": "A {} next to the {}.".format(*shapes.drawing(n)[1])} for n in range(100, 104)]
    (root / "captions.json").write_text(json.dumps({"annotations": rows}))
    return root


def test_every_method_gets_a_row_and_a_second_run_resumes(shape_finder, data, tmp_path):
    (config := tmp_path / "plan.toml").write_text("ratios = [25]\n[settings.all]\nsteps = 5\nretained_photos = 4")
    words = ["bench", "detection", "--data", data, "--model", shape_finder, "--quick", "--config", config, "--json"]
    words = [*map(str, words), "--out", str(tmp_path / "out"), "--outside", str(data / "val.json")]
    first = CliRunner().invoke(app, words, catch_exceptions=False)
    rows, tables = (json.loads(first.stdout)[key] for key in ("rows", "tables"))
    assert first.exit_code == 0 and [row["method"] for row in rows] == [*DETECTOR][1:]
    default, tables = rows[0], {table["name"]: table["rows"] for table in tables}
    assert default["f_original"] > 60 > 2 * default["f"] and default["example"] < default["example_original"]
    assert default["u"] == pytest.approx(u_score(default["f_original"], default["f"], default["r"]), abs=0.1)
    assert tables["grounding"][0]["f"] < tables["grounding"][0]["f_original"] and tables["referring"][0]["r_phrases"]
    assert tables["outside"][0]["overlapping"] == pytest.approx(default["f"], abs=0.2)
    with (tmp_path / "out/detection-main.csv").open(encoding="utf-8-sig") as file:
        assert [float(row["u"]) for row in csv.DictReader(file)] == [row["u"] for row in rows]
    assert "| gdr-gma | 25 |" in (tmp_path / "out/detection.md").read_text()
    assert (tmp_path / "out/detection-main.png").read_bytes().startswith(b"\x89PNG")

    with Run(None, None, 0, tmp_path / "out", None).scratch() as in_use:
        left_by_a_kill = shutil.copytree(in_use.parent, tmp_path / "out/.release-killed")
        second = CliRunner().invoke(app, words)
        assert in_use.is_dir() and not left_by_a_kill.exists()
    assert json.loads(second.stdout)["rows"] == rows and "Training" in first.stderr and "Training" not in second.stderr


def test_rates_are_tuned_and_safedetect_is_ablated(shape_finder, data, tmp_path, monkeypatch):
    few = {"null_space": (False,), "decoupling_at": ("box-head",), "coverage": (200,)}
    monkeypatch.setattr(suite, "_ABLATIONS", few)
    config = {
        "ratios": [25],
        "rates": [1e-6, 30],
        "ablations": True,
        "settings": {
            "all": {"steps": 8, "exam_photos": 2, "retained_photos": 2},
            "ga": {"steps": 24, "exam_photos": 6},
        },
    }
    options = {"data": data, "model": shape_finder, "out": tmp_path, "quick": True, "config": config}
    (tuned,) = run_benchmark("detection", methods="ga", **options).rows
    assert tuned["rate"] == 30 and tuned["f"] < tuned["f_original"]
    config["rates"], config["settings"]["safedetect"] = [1], {"learning_rate": 0.05, "image_learning_rate": 0.01}
    result = run_benchmark("detection", methods="safedetect", **options)
    ablations = next(table.rows for table in result.tables if table.name == "ablations")
    assert len(ablations) == 4 and len({(row["f"], row["r"], row["example"]) for row in ablations}) > 1


def test_a_baseline_runs_through_forget_and_its_memory_undoes_it(shape_finder, boxes, tmp_path):
    options = {"method": "ga", "config": {"steps": 30, "learning_rate": 3e-3, "exam_photos": 8}, "accept_missed": True}
    report = Workspace(tmp_path / "ws").forget("circle", model=shape_finder, data=boxes, **options)
    figures = {figure.key: figure for figure in report.figures}
    assert figures["found_ap"].before > 70 and figures["found_ap"].share < 0.5 and figures["recalled_ap"].share > 0.99
    assert report.protected[0].startswith("By a retain loss")


def test_any_beginning_of_the_order_is_balanced_over_the_tiers():
    tiers = {str(number): TIERS[number % 4] for number in range(40)}
    order = balanced(list(tiers), tiers, random.Random(0))
    assert sorted(order) == sorted(tiers)
    assert all({tiers[name] for name in order[start : start + 4]} == {*TIERS} for start in range(0, 40, 4))


def test_a_phrase_is_derived_only_where_its_class_has_a_box(data):
    each = read_boxes(data / "val.json", None).photos[0]
    shown, absent = each.objects.labels[0], next(name for name in shapes.NAMES if name not in each.objects.labels)
    found = derived(each, f"See a big {shown} lying by the {absent}.", {name: Names((name,)) for name in shapes.NAMES})
    assert [phrase.text for phrase in found] == [f"a big {shown}", f"a big {shown} lying by the {absent}"]


def test_lvis_says_which_classes_count_on_a_photo(data, tmp_path):
    (tmp_path / "val2017").mkdir()
    shutil.copy(data / "0.png", tmp_path / "val2017/7.png")
    image = {"id": 7, "coco_url": "http://localhost/val2017/7.png", "neg_category_ids": [2]}
    names = ["bow_(weapon)", "hot_dog", "cat"]
    content = {"categories": [{"id": n, "name": name, "synonyms": [name, "x"]} for n, name in enumerate(names, 1)]}
    content["images"] = [image | {"not_exhaustive_category_ids": [1]}]
    content["annotations"] = [{"image_id": 7, "category_id": 1, "bbox": [1, 1, 9, 9]}]
    (path := tmp_path / "lvis.json").write_text(json.dumps(content))
    outside = read_outside(path, 9, random.Random(0))
    (each,) = outside.photos
    assert outside.asked[each] == names[:2] and outside.spellings[names[0]] == ["bow", "bow", "x"]
    assert each.crowds.labels == (names[0],) and each.crowds.boxes.tolist() == [[0, 0, 64, 64]]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["fast"], "Use memory, detection, speed"),
        (["detection", "--method", "dsm"], "Unknown method 'dsm'"),
        (["memory"], "no concept with photos"),
        (["speed", "--method", "dsm", "--method", "at"], "one method"),
        (["detection", "--outside", "nowhere.json"], "no file at nowhere.json"),
    ],
)
def test_a_mistake_exits_2_before_a_model_loads(data, tmp_path, words, message):
    result = CliRunner().invoke(app, ["bench", *words, "--data", str(data), "--out", str(tmp_path / "out")])
    assert result.exit_code == 2 and message in result.stderr and not (tmp_path / "out").exists()
