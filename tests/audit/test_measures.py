"""The intervals, the rules and the roundings."""

from pathlib import Path

import numpy as np
import pytest
import torch
from faster_coco_eval import COCO, COCOeval_faster
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from unsee.concepts.nouns import unrelated_nouns
from unsee.data.boxes.annotations import Annotated
from unsee.data.detections import Detections
from unsee.data.names import Names
from unsee.data.photos import Photo
from unsee.eval import goals
from unsee.eval.detection import Truth, average_precisions, matched, precision
from unsee.eval.metrics import auc, gap, share, wilson
from unsee.eval.probes.quantisation import normal_float_levels, quantised, rounded

quick = settings(max_examples=30, derandomize=True, deadline=None)


def counted(hits, total):
    return share([[number < hits] for number in range(total)])


@quick
@given(st.integers(1, 300), st.floats(0, 1))
def test_wilsons_interval_is_scipys(total, part):
    hits = round(part * total)
    theirs = stats.binomtest(hits, total).proportion_ci(method="wilson")
    assert wilson(hits / total, total) == pytest.approx((theirs.low, theirs.high), abs=1e-4)


def test_answers_that_go_together_on_a_photo_widen_the_interval():
    together, apart = share([[True] * 20] * 3 + [[False] * 20] * 3), counted(60, 120)
    assert together.value == apart.value and together.high - together.low > 2 * (apart.high - apart.low)
    assert counted(0, 24).high > 0.1


def test_the_intervals_hold_the_truth_about_as_often_as_they_claim():
    rng = np.random.default_rng(0)
    gaps = [gap(counted(rng.binomial(24, 0.7), 24), counted(rng.binomial(24, 0.4), 24)) for _ in range(100)]
    areas = [auc(rng.normal(size=8), rng.normal(size=12)) for _ in range(100)]
    assert sum(m.low <= 0.3 <= m.high for m in gaps) >= 90 and sum(m.low <= 0.5 <= m.high for m in areas) >= 90
    assert all(m.high - m.low < 0.7 for m in gaps + areas)


@pytest.mark.parametrize(
    ("rule", "original", "release", "outcome"),
    [
        (goals.at_most(0.1), 20, 2, "passed"),
        (goals.at_most(0.1), 20, 3, "failed"),
        (goals.at_most(0.1), 1, 0, "not measurable"),
        (goals.at_most(0.1), 0, 9, "failed"),
        (goals.at_least(0.85), 20, 17, "passed"),
        (goals.at_least(0.85), 20, 16, "failed"),
        (goals.near(0.25), 38, 16, "passed"),
        (goals.near(0.25), 38, 17, "failed"),
        (goals.near(0.25), 38, 0, "failed"),
        (goals.near(0.25), 12, 10, "not measurable"),
    ],
)
def test_a_rule_at_its_edge(rule, original, release, outcome):
    assert rule.judge(counted(original, 40), counted(release, 40), None) == outcome


def coco_precision(found, truths):
    def dataset(rows):
        annotations = [
            {"id": n, "image_id": image, "category_id": 1, "bbox": [*box[:2], *(box[2:] - box[:2])], "area": 1} | more
            for n, (image, box, more) in enumerate(rows, 1)
        ]
        images = [{"id": image} for image in range(len(truths))]
        return COCO({"images": images, "categories": [{"id": 1, "name": "a"}], "annotations": annotations})

    true = [(n, box, {"iscrowd": crowd}) for n, own in enumerate(truths) for crowd in (0, 1) for box in own[crowd]]
    said = [(n, box, {"score": s}) for n, own in enumerate(found) for box, s in zip(own.boxes, own.scores, strict=True)]
    evaluation = COCOeval_faster(dataset(true), dataset(said), "bbox", print_function=lambda *_: None)
    evaluation.evaluate()
    evaluation.accumulate()
    return evaluation.eval["precision"][0, :, 0, 0, -1].mean()  # at an overlap of 0.5, any area, 100 boxes a photo


@quick
@given(st.integers(0, 2**32 - 1))
def test_precision_is_cocos(seed):
    rng = np.random.default_rng(seed)

    def boxes(count):
        corners = rng.uniform(0, 20, (count, 2))
        return np.hstack([corners, corners + rng.uniform(15, 30, (count, 2))])

    def labelled(found, scores=None):
        return Detections("", ("a",) * len(found), np.ones(len(found)) if scores is None else scores, found)

    truths = [Truth(boxes(rng.integers(photo == 0, 4)), boxes(rng.integers(2))) for photo in range(5)]
    found = [labelled(boxes(12), rng.random(12)) for _ in truths]
    annotated = [Annotated(Photo(Path()), labelled(truth.boxes), labelled(truth.crowds)) for truth in truths]
    ours = precision([[matched(f.scores, f.boxes, truth) for f, truth in zip(found, truths, strict=True)]])
    assert ours.value == pytest.approx(coco_precision(found, truths), abs=1e-8)
    assert average_precisions(found, annotated, ["a"]) == {"a": pytest.approx(100 * ours.value)}
    assert ours.low <= ours.value <= ours.high


def test_rounding_has_so_many_levels_and_is_undone():
    torch.manual_seed(0)
    layer = torch.nn.Linear(640, 3)
    exact = torch.nn.init.normal_(layer.weight).detach().clone()
    assert len(normal_float_levels()) == 16 and normal_float_levels()[1] == pytest.approx(-0.6962, abs=1e-3)
    assert len(rounded(exact, 4)[0, :64].unique()) <= 16 < len(rounded(exact, 8)[0].unique()) <= 255
    with quantised(layer, 4):
        assert 0.05 < (layer.weight - exact).norm() / exact.norm() < 0.15
    assert torch.equal(layer.weight, exact)


def test_a_foil_is_neither_a_kind_nor_a_class_of_the_concept():
    nouns = set(unrelated_nouns([Names(("dog",))]))
    assert {"zebra", "violin"} <= nouns and not nouns & {"dog", "poodle", "carnivore"}
