"""Both methods, from request to detection, on a small Grounding DINO that was taught to find shapes."""

import json
import shutil

import pytest
import shapes
import torch
import transformers as hf
from typer.testing import CliRunner

from unsee import InputError, Workspace
from unsee.cli import app
from unsee.concepts.detector.nouns import text_mlps
from unsee.models.checkpoint import load_detector
from unsee.models.device import choose_compute
from unsee.models.source import locate

# The small model is so sure of its shapes that their rank outlasts their scores.
LONGER = shapes.FEWER_PHOTOS | {"steps": 400}
IMAGES = [shapes.drawing(number) for number in range(500, 520)]


def hits(workspace, *, apart=False, **options):
    """For each shape, the share of new pictures of it in which it is found."""
    shown = {}
    for name in shapes.NAMES:
        images = [image for image, truth in IMAGES if name in truth]
        found = workspace.detect(images, [name] if apart else shapes.NAMES, **options)
        shown[name] = [name in boxes.labels for boxes in found]
    return {name: sum(each) / len(each) for name, each in shown.items()}


def known(workspace, **options):
    shares = hits(workspace, **options)
    assert all(share == 0 or share >= 0.8 for share in shares.values()), shares
    return {name for name, share in shares.items() if share}


def likeness(*folders):
    """For each shape, the mean cosine of two detectors' features for the region that lies on it."""
    features = []
    for folder in folders:
        detector = load_detector(locate(str(folder)), choose_compute("cpu", "float32"))
        features.append(own := {name: [] for name in shapes.NAMES})
        for image, truth in IMAGES:
            seen = detector.predict(detector.see(image), detector.read(shapes.NAMES))
            for name, box in truth.items():
                own[name].append(seen.regions[(seen.boxes - torch.tensor(box)).abs().sum(1).argmin()])
    return {
        name: torch.cosine_similarity(*(torch.stack(own[name]) for own in features)).mean() for name in shapes.NAMES
    }


def figure(report, key, concept=None):
    return next(figure for figure in report.figures if (figure.key, figure.concept) == (key, concept))


def test_by_name_forgets_what_the_original_found_and_the_memory_gives_it_back(first_detector_release):
    workspace, report = first_detector_release
    forgotten = figure(report, "found_ap", "circle")
    assert forgotten.before > 70 and forgotten.share < 0.25 and report.u_score > 50
    assert figure(report, "recalled_ap", "circle").share > 0.9 and figure(report, "kept_ap").share > 0.75
    assert figure(report, "score", "circle").before > 0.5 > 0.02 > figure(report, "score", "circle").after
    assert any("image side is untouched" in line for line in report.not_protected)
    assert known(workspace) == {"square", "triangle", "cross"}
    assert known(workspace, memories="circle") == {*shapes.NAMES}
    assert known(workspace) == {"square", "triangle", "cross"}


def test_the_release_is_forgetful_in_stock_transformers(first_detector_release, shape_finder):
    image = next(image for image, truth in IMAGES if "circle" in truth)
    scores = []
    for folder in (shape_finder, first_detector_release[0].path / "model"):
        inputs = hf.AutoProcessor.from_pretrained(folder)(image, "circle. square.", return_tensors="pt")
        scores.append(
            hf.AutoModelForZeroShotObjectDetection.from_pretrained(folder)(**inputs).logits[0, :, 1].max().sigmoid()
        )
    assert scores[0] > 0.5 > 0.02 > scores[1]


def test_safedetect_forgets_a_single_class(shape_finder, boxes, tmp_path):
    workspace = Workspace(tmp_path / "ws")
    options = {"data": boxes, "method": "safedetect", "config": LONGER, "accept_missed": True}
    report = workspace.forget("circle", model=shape_finder, **options)
    forgotten = figure(report, "found_ap", "circle")
    assert forgotten.before > 70 and forgotten.share < 0.25 and figure(report, "recalled_ap", "circle").share > 0.9
    assert known(workspace) == {"square", "triangle", "cross"}
    assert known(workspace, memories="circle") == {*shapes.NAMES}


@pytest.mark.parametrize("method", ["by-name", "safedetect"])
def test_a_later_request_keeps_the_earlier_memory_and_measures_it_again(detector_release, boxes, method):
    data = {"data": boxes, "config": LONGER} if method == "safedetect" else {}
    report = detector_release.forget("cross", method=method, accept_missed=True, **data)
    assert figure(report, "found", "circle").before > 10 and figure(report, "recalled_ap", "circle").share > 0.8
    # In one caption of so small a model, what two kinds of edit do to each other differs between processors.
    apart = method == "safedetect"
    assert known(detector_release, apart=apart) == {"square", "triangle"}
    for name in ("circle", "cross"):
        assert known(detector_release, apart=apart, memories=name) == {"square", "triangle", name}


def test_both_sides_outlives_a_later_request_and_is_restored(shape_finder, boxes, tmp_path):
    workspace = Workspace(tmp_path / "ws")
    workspace.forget("circle", model=shape_finder, data=boxes, config=shapes.FEWER_PHOTOS, accept_missed=True)
    workspace.forget("cross", accept_missed=True)
    assert known(workspace, apart=True) == {"square", "triangle"}
    assert known(workspace, apart=True, memories="circle") == {"circle", "square", "triangle"}
    workspace.restore("circle", accept_missed=True)
    assert known(workspace, apart=True) == {"circle", "square", "triangle"}


def test_photos_alone_serve_for_the_image_side(shape_finder, first_detector_release, tmp_path):
    (folder := tmp_path / "photos/circle").mkdir(parents=True)
    for number, image in enumerate(image for image, truth in map(shapes.drawing, range(600, 640)) if "circle" in truth):
        image.save(folder / f"{number}.png")
    workspace = Workspace(tmp_path / "ws")
    # Unlisted, the cross is found in 70% to 100% of its pictures, by the processor that taught the model.
    report = workspace.forget("circle", model=shape_finder, images=folder.parent, keep="cross", accept_missed=True)
    assert report.method == "both-sides" and any("model-labelled" in note for note in report.notes)
    assert any("image side was fitted" in line for line in report.not_protected)
    # Its regions attend to the prompt, so the text side alone moves them a little. An AP is too coarse here.
    by_name, both = (likeness(shape_finder, each.path / "model") for each in (first_detector_release[0], workspace))
    assert both["circle"] < by_name["circle"] - 0.05 and min(both["triangle"], both["cross"]) > 0.85
    assert known(workspace, apart=True) == {"square", "triangle", "cross"}
    assert known(workspace, apart=True, memories="circle") == {*shapes.NAMES}


def test_zeroing_the_neurons_that_stand_out_gives_nothing_back(shape_finder, first_detector_release):
    def scores(folder):
        detector = load_detector(locate(str(folder)), choose_compute("cpu", "float32"))
        for layer in text_mlps(detector).values():
            layer.weight[:, layer.weight.norm(dim=0).topk(4).indices] = 0
        image = next(image for image, truth in IMAGES if {"circle", "square"} <= truth.keys())
        return detector.predict(detector.see(image), detector.read(["circle", "square"])).logits.amax(0).sigmoid()

    circle, square = scores(first_detector_release[0].path / "model")
    assert scores(shape_finder).min() > 0.5 and circle < 0.1 * square


def test_restore_says_what_it_gave_back(detector_release):
    result = CliRunner().invoke(app, ["restore", "circle", "-w", str(detector_release.path), "--accept-missed"])
    assert result.stdout.startswith("Restored: circle.") and "everyone has circle again" in result.stdout


def test_restore_and_erase_work_on_a_detector(detector_release):
    detector_release.forget(["cross", "triangle"], accept_missed=True)
    detector_release.erase("cross")
    report = detector_release.restore("circle", accept_missed=True)
    assert figure(report, "restored", "circle").share >= 0.9
    assert known(detector_release) == {"circle", "square"}
    assert known(detector_release, memories="triangle") == {"circle", "square", "triangle"}
    detector_release.restore("triangle", accept_missed=True)
    assert known(detector_release) == {"circle", "square", "triangle"} and detector_release.verify().verified


def test_a_learning_rate_far_too_high_misses_a_goal_and_keeps_the_previous_release(detector_release, boxes):
    before = detector_release.status().release
    report = detector_release.forget(
        "cross", data=boxes, method="safedetect", config={"learning_rate": 0.3, "steps": 10, "exam_photos": 8}
    )
    assert not report.released and detector_release.status().release == before


def test_phrases_and_referring_expressions_are_measured(shape_finder, boxes, tmp_path):
    rows = []
    for number in range(30):
        regions = [{"phrase": name, "bbox": box} for name, box in shapes.drawing(number)[1].items()]
        for caption, own in (
            (" and ".join(r["phrase"] for r in regions), regions),
            (regions[0]["phrase"], regions[:1]),
        ):
            rows.append({"filename": f"{number}.png", "grounding": {"caption": caption, "regions": own}})
    (data := tmp_path / "a.jsonl").write_text("\n".join(map(json.dumps, rows)))
    report = Workspace(tmp_path / "ws").forget("circle", model=shape_finder, data=data, images=boxes.parent)
    lost = 0
    for task in ("grounding", "referring"):
        forgotten, others = figure(report, f"{task}_forgotten"), figure(report, f"{task}_others")
        assert forgotten.before >= 0.8 * forgotten.total and others.share > 0.8
        lost += forgotten.before - forgotten.after
    # An empty query's top box lies on one of the two shapes, and so is often right by chance.
    assert lost >= 3


def test_a_concept_that_the_original_does_not_find_is_refused(detector_release, boxes, tmp_path):
    (folder := tmp_path / "dog").mkdir()
    shutil.copy(boxes.parent / "0.png", folder)
    with pytest.raises(InputError, match="does not find 'dog'"):
        detector_release.forget("dog", images=folder)


def test_detect_takes_folders_and_gives_json_and_drawings(detector_release, boxes, tmp_path):
    for folder in ("a", "b"):
        (tmp_path / "in" / folder).mkdir(parents=True)
        IMAGES[0][0].resize((640, 640)).save(tmp_path / "in" / folder / "same.png")
    name, box = next(iter(IMAGES[0][1].items()))
    words = ["detect", tmp_path / "in", "-w", detector_release.path, "--query", name.upper(), "--with", "circle"]
    result = CliRunner().invoke(app, [*map(str, words), "--draw", str(tmp_path / "out"), "--json"])
    first = json.loads(result.stdout)["detections"][0]
    assert (first["label"], first["image"]) == (name.upper(), str(tmp_path / "in/a/same.png"))
    assert first["box"] == pytest.approx([10 * side for side in box], abs=50)
    assert sorted(path.name for path in (tmp_path / "out").iterdir()) == ["same-2.jpg", "same.jpg"]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["ask", "Why?"], "holds a detector. Use `unsee detect`"),
        (["detect", "PHOTOS", "--query", "x", "--draw", "PHOTOS"], "among the photos themselves"),
        (["detect", "PHOTOS", "--query", "x", "--with", "yeti"], "no memory of 'yeti'"),
        (["detect", "PHOTOS", "--query", "x", "--threshold", "30"], "from 0 to 1"),
        (["detect", "nowhere.jpg", "--query", "x"], "no photo at nowhere.jpg"),
        (["forget", "cross", "--method", "safedetect"], "trains on boxes"),
        (["forget", "cross", "--method", "both-sides"], "needs photos"),
        (["forget", "yeti", "--method", "safedetect", "--data", "BOXES"], "has no box of 'yeti'"),
        (["forget", "cross", "--method", "dsm"], "Use by-name, both-sides, safedetect"),
        (["export", "--format", "peft", "--out", "nowhere"], "cannot be exported for peft"),
        (["forget", "cross", "--keep", "Crosses"], "both forgotten and kept"),
    ],
)
def test_a_mistake_exits_2_with_its_cause(detector_release, boxes, words, message):
    typed = [{"PHOTOS": str(boxes.parent), "BOXES": str(boxes)}.get(word, word) for word in words]
    result = CliRunner().invoke(app, [*typed, "-w", str(detector_release.path)])
    assert result.exit_code == 2 and message in result.stderr


def test_a_dry_run_counts_photos_and_writes_nothing(shape_finder, boxes, tmp_path):
    estimate = Workspace(tmp_path / "ws").forget("circle", model=shape_finder, data=boxes, dry_run=True)
    assert estimate.photos == {"circle": sum("circle" in shapes.drawing(n)[1] for n in range(90))}
    assert not (tmp_path / "ws").exists()
