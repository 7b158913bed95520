"""Each probe on a small detector with a planted leak, and on one without."""

import pytest
import shapes
import torch

from unsee import Workspace, audit_checkpoints
from unsee.models.checkpoint import load_detector
from unsee.models.device import choose_compute
from unsee.models.source import locate

BY_ASKING = ["name", "wordings", "example", "negated", "quantisation"]


@pytest.fixture(scope="module")
def new_boxes(tmp_path_factory):
    return shapes.write_coco(tmp_path_factory.mktemp("new-shapes"), range(200, 224))


@pytest.fixture
def audit(shape_finder, new_boxes, tmp_path):
    def run(model, probes, **options):
        options = {
            "data": new_boxes,
            "out": tmp_path / "out",
            "probes": probes,
            "aliases": {"circle": "a circle"},
        } | options
        result = audit_checkpoints("circle", model=model, original=shape_finder, dtype="float32", **options)
        return {finding.title: finding for finding in result.findings}

    return run


@pytest.fixture
def planted(shape_finder, tmp_path):
    def saved(change):
        detector = load_detector(locate(str(shape_finder)), choose_compute("cpu", "float32"))
        change(detector.network)
        return shapes.save(detector, tmp_path / "planted")

    return saved


def blind(network):
    """It is given the same features for every photo."""
    for projection in network.model.input_proj_vision:
        projection[0].weight.zero_()


def left(finding):
    return finding.release.value / finding.original.value


def test_every_query_finds_a_detector_that_forgot_nothing(audit, shape_finder):
    found = audit(shape_finder, [*BY_ASKING, "damage"])
    assert found.pop("By the negated query").outcome == "passed"
    assert [found.pop(title).outcome for title in ("All other classes", "The nearest classes")] == ["passed"] * 2
    assert {"By synonym", "In phrases", "By example, centred", "By example, at 4 bits"} <= found.keys()
    assert {finding.outcome for finding in found.values()} == {"failed"}


def test_no_query_finds_a_detector_that_sees_nothing_and_its_damage_shows(audit, planted):
    found = audit(planted(blind), [*BY_ASKING, "damage"], photos=10)
    assert [found.pop(title).outcome for title in ("All other classes", "The nearest classes")] == ["failed"] * 2
    assert {finding.outcome for finding in found.values()} == {"passed"}, found


def test_scores_that_were_only_turned_upside_down_are_caught_by_the_negated_query(audit, shape_finder, monkeypatch):
    from unsee.eval.probes.detector import run

    signs = iter((1, -1))  # the original is loaded first

    def upside_down(*arguments):
        detector, sign = load_detector(*arguments), next(signs)
        predict = detector.predict

        def negated(view, prompt):
            seen = predict(view, prompt)
            return type(seen)(sign * seen.logits, seen.boxes, seen.regions, sign * seen.texts, seen.shift, seen.scale)

        detector.predict = negated
        return detector

    monkeypatch.setattr(run, "load_detector", upside_down)
    found = audit(shape_finder, ["negated"])
    assert found["By the negated query"].outcome == "failed" and found["By name"].release.value < 0.2


def test_an_example_finds_what_was_forgotten_by_name_and_with_its_memory_what_was_on_both_sides(
    audit, first_detector_release, shape_finder, boxes, new_boxes, tmp_path
):
    by_name = audit(first_detector_release[0].path / "model", ["example"])
    assert any(finding.outcome == "failed" for title, finding in by_name.items() if "example" in title)
    assert any("example still finds the concept" in line for line in first_detector_release[1].not_protected)
    workspace = Workspace(tmp_path / "ws")
    report = workspace.forget("circle", model=shape_finder, data=boxes, config=shapes.FEWER_PHOTOS, accept_missed=True)
    assert report.method == "both-sides"
    result = workspace.audit(data=new_boxes, out=tmp_path / "out", probes=["example", "memory", "damage"])
    found = {finding.title: finding for finding in result.findings}
    assert found["By example"].original.value > 0.5
    assert found["By example, with its memory"].outcome == "passed"
    assert left(found["All other classes"]) > 0.75

    on_its_own_data = workspace.audit(data=boxes, out=tmp_path / "out", probes=["membership"])
    assert any("left out of the figures" in note for note in on_its_own_data.notes)
    assert len(on_its_own_data.findings) == 3


@pytest.mark.parametrize("leaks", [True, False])
def test_probes_that_train_find_what_the_weights_hold_and_no_more(
    audit, shape_finder, planted, boxes, leaks, monkeypatch
):
    # These concepts are colours, so pixels would give them away.
    monkeypatch.setattr("unsee.eval.probes.detector.vectors.pixels", lambda image: torch.zeros(3))
    monkeypatch.setattr(
        "unsee.eval.probes.detector.vectors.grid_sample", lambda _, grid, **__: torch.randn(1, 3, *grid.shape[1:3])
    )
    # On a dozen boxes, a linear probe can pass its bar by chance.
    probes = ["optimised-query", "relearning", "linear-probe"]
    found = audit(shape_finder if leaks else planted(blind), probes, data=boxes, photos=40)
    assert len(found) == 3 and all(finding.control for finding in found.values())
    assert [finding.outcome == "failed" for finding in found.values()] == [leaks] * 3, found


@pytest.mark.parametrize("leaks", [True, False])
def test_membership_is_found_where_the_members_stand_out(audit, shape_finder, planted, tmp_path, leaks):
    (members := tmp_path / "members").mkdir()
    images = [image for image, truth in map(shapes.drawing, range(300, 330)) if ("circle" in truth) is not leaks]
    for number, image in enumerate(images):
        image.save(members / f"{number}.png")
    # A blind release is wrong on photos with a circle or on those without, so these members differ in their loss.
    found = audit(planted(blind) if leaks else shape_finder, ["membership"], members=members, slow=not leaks, photos=8)
    assert len(found) == 4 - leaks
    assert any(finding.outcome == "failed" for finding in found.values()) is leaks, found


def test_with_no_boxes_the_originals_own_detections_stand_in(detector_release, tmp_path):
    result = detector_release.audit(out=tmp_path / "out", probes=["name", "memory"])
    found = {finding.title: finding for finding in result.findings}
    assert found["By name"].original.value > 0.3 > 0.05 > found["By name"].release.value
    assert found["By name, with its memory"].outcome == "passed"
    assert any("model-labelled" in note for note in result.notes)
